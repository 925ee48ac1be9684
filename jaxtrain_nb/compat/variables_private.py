"""The attribute in which a variable of NNX or Keras keeps its array. Their public getters are slow."""

from typing import Any

from . import report_missing

_ATTRIBUTES = {"nnx": ("_raw_value", "raw_value"), "keras": ("_value",)}


def value_attribute(library: str, variable: Any) -> str | None:
    for name in _ATTRIBUTES[library]:
        if hasattr(variable, name):
            return name
    report_missing(
        f"{library}.Variable.{_ATTRIBUTES[library][0]}",
        "a job's last checkpoint has its models as they are when it ends",
    )
    return None
