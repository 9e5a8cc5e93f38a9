"""Checks the values of keywords, before anything is read or written."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import Any

from onnxsmith.errors import InputError

_MAX_THREADS = 1024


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


def as_some_names(keyword: str, given: Any) -> list[str]:
    if not (names := as_names(keyword, given)):
        raise InputError(f"{keyword} must list one name or more")
    return names


def as_table(keyword: str, given: Any) -> dict[str, Any]:
    """A copy, since variants are built later from what it holds now."""
    check_tables(**{keyword: given})
    return copy.deepcopy(dict(given))


def as_pairs(keyword: str, given: Any) -> dict[str, str]:
    names = [*given, *given.values()] if isinstance(given, Mapping) else [None]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{keyword} must be a dict from outputs' names to inputs', not {given!r}")
    return dict(given)


def as_threads(keyword: str, given: Any) -> int:
    if not (isinstance(given, Integral) and 1 <= int(given) <= _MAX_THREADS):
        raise InputError(f"{keyword} must be a number from 1 to {_MAX_THREADS}, not {given!r}")
    return int(given)


def as_flag(keyword: str, given: Any) -> bool:
    if isinstance(given, str | Iterable):  # "false" is true.
        raise InputError(f"{keyword} must be True or False, not {given!r}")
    return bool(given)


def as_text(keyword: str, given: Any) -> str:
    if not isinstance(given, str):
        raise InputError(f"the {keyword} must be a string, not {given!r}")
    return given


def one_of(*choices: str) -> Callable[[str, Any], str]:
    def check(keyword: str, given: Any) -> str:
        if not (isinstance(given, str) and given in choices):
            *others, last = (f'"{choice}"' for choice in choices)
            listed = f"{', '.join(others)} or {last}" if others else last
            raise InputError(f"{keyword} must be {listed}, not {given!r}")
        return str(given)

    return check
