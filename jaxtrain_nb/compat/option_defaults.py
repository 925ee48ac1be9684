"""The defaults of the options of pandas and scikit-learn, which neither makes public."""

import functools
import operator
from collections.abc import Iterator
from typing import Any

from . import find


def of_pandas() -> Iterator[tuple[str, Any, Any]]:
    """Each option's name, value and default. `pandas.get_option` would warn of the deprecated ones."""
    loss = "changed options of pandas are not pointed out"
    options = find("pandas._config.config:_registered_options", loss)
    values = find("pandas._config.config:_global_config", loss)
    if options and values:
        for name, option in options.items():
            yield name, functools.reduce(operator.getitem, name.split("."), values), option.defval


def of_sklearn() -> dict[str, Any]:
    """`sklearn.set_config` changes only a thread's copy of these."""
    return find("sklearn._config:_global_config", "changed options of scikit-learn are not pointed out") or {}
