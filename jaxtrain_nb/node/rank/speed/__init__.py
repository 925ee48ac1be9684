"""Why a rank is slow: profiles on request, and the warning about functions that keep compiling."""
