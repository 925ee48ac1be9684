"""Which options belong to one job, and which to the allocation that it runs on."""

from ..options.definitions import DEFINITIONS

_OF_A_CELL = {
    *("out", "entry", "arg", "detach", "pull", "pdb", "dry_run", "view", "name", "session", "profile"),
    *("timeout", "stall_timeout", "independent", "include", "track", "sweep", "parallel", "fresh", "notify"),
}
# A session's cells share these.
OF_THE_RANKS = [name for name in DEFINITIONS if name not in _OF_A_CELL]
# The jobs of warm nodes share these. Each starts its own JAX, and has its own checkpoints.
OF_WARM_NODES = [name for name in OF_THE_RANKS if name not in ("keep_warm", "storage", "devices")]
