"""Checks the keywords that several verbs share, before anything is read or written."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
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


def check_threads(threads: object) -> None:
    is_count = isinstance(threads, Integral) and 1 <= int(threads) <= _MAX_THREADS
    if threads is not None and not is_count:
        raise InputError(f"threads must be a number from 1 to {_MAX_THREADS}, not {threads!r}")


def check_state(state: Any) -> dict[str, str]:
    names = [*state, *state.values()] if isinstance(state, Mapping) else [None]
    if state is not None and not all(isinstance(name, str) for name in names):
        raise InputError(f"state must be a dict from outputs' names to inputs', not {state!r}")
    return dict(state or {})


def check_weights(weights: object) -> str | None:
    if weights is None or (isinstance(weights, str) and weights in ("float16", "int8", "int4")):
        return weights
    raise InputError(f'weights must be "float16", "int8" or "int4", not {weights!r}')
