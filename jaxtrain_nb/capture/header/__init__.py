"""The variables that a script sets before it imports JAX. A worker has imported it already.

None of the cell runs here. A value is taken only if the cell's text settles it, and the rest are named.
"""

from .reading import COMPUTED_NAME, Header, read

__all__ = ["COMPUTED_NAME", "Header", "read"]
