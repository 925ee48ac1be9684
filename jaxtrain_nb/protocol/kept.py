"""The blobs that a rank leaves for `job.pull()`, and how large they may be."""

from collections.abc import Mapping, Sequence

VALUES, SHARDS, FILES = "changes", "changed-shards", "written-files"

# Without --pull: for rank 0's values, and again for those of all other ranks together.
VALUE_BYTES = 64_000_000
# For each rank's files, without --pull and with it.
FILE_BYTES = 64_000_000
PULLED_FILE_BYTES = 1_000_000_000

# In a session's working folder, the variables that a worker has saved for the next.
RESCUED = "rescued"
# A link to a file in the supervisor's memory, which takes them when the disk is full.
RESCUED_IN_MEMORY = "rescued-in-memory"
# A rank's answer to a question about its variables, as JSON.
ANSWER = "answer"
# What a rank of a paused session leaves for the rank that follows it: its variables and its files.
PAUSED = "paused"
# In a session's working folder, the values that the notebook's assignments have replaced.
REPLACED = "replaced"


def differing(of_ranks: Sequence[Mapping[str, Sequence[str]]]) -> list[str]:
    """The names that the ranks do not all have, or that are known to differ between them.

    Each rank gives what `shipping.sync.comparing.digests` found there.
    """
    names = sorted({name for each in of_ranks for name in each})
    return [name for name in names if _differ([each.get(name, [""]) for each in of_ranks])]


def _differ(found: list[Sequence[str]]) -> bool:
    return len({each[0] for each in found}) > 1 or len({each[1] for each in found if len(each) > 1}) > 1
