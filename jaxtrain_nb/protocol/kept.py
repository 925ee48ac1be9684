"""The blobs that a rank leaves for `job.pull()`, and how large they may be."""

VALUES, SHARDS, FILES = "changes", "changed-shards", "written-files"

# Without --pull: for rank 0's values, and again for those of all other ranks together.
VALUE_BYTES = 64_000_000
# For each rank's files, without --pull and with it.
FILE_BYTES = 64_000_000
PULLED_FILE_BYTES = 1_000_000_000

# In a session's working folder, the variables that a worker has saved for the next.
RESCUED = "rescued"
# A rank's answer to a question about its variables, as JSON.
ANSWER = "answer"
# What a rank of a paused session leaves for the rank that follows it: its variables and its files.
PAUSED = "paused"
# Before the path of a file, where a session lists it among its variables.
FILE_STAMP = "file:"
