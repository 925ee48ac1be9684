"""Warm pods, as the jobs table and the command line see them."""

from collections.abc import Mapping
from typing import Any


def rows(options: Mapping[str, Any]) -> list[dict[str, Any]]:
    return []


def stop(name: str, options: Mapping[str, Any]) -> bool:
    return False
