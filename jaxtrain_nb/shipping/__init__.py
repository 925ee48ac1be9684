"""Python values and code that cross between a kernel and its workers, in either direction.

`packing` walks values with pickle and `unpacking` rebuilds them. Code goes as source, so the two
sides may run different versions of Python. This package travels to the workers.
"""
