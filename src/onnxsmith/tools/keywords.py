"""Checks the keywords that several verbs share, before anything is read or written."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from onnxsmith.errors import InputError


def check_tables(**tables: object) -> None:
    """`dims`, `shapes`, `values` and the like."""
    for keyword, table in tables.items():
        if table is not None and not isinstance(table, Mapping):
            raise InputError(f"{keyword} must be a dict by name, not {type(table).__name__}")


def check_paths(**paths: object) -> None:
    for keyword, path in paths.items():
        if path is not None and not isinstance(path, str | os.PathLike):
            raise InputError(f"{keyword} must be a path, not {type(path).__name__}")


def as_names(keyword: str, given: Any) -> list[str] | None:
    """One name counts as a list of one."""
    if given is None:
        return None
    several = isinstance(given, Iterable) and not isinstance(given, str)
    names = list(given) if several else [given]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{keyword} must list names, not {given!r}")
    return names
