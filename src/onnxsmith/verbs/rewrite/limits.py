"""The keywords `only`, `without` and `max_rank`."""

from __future__ import annotations

import difflib
import os
import re
import warnings
from collections.abc import Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any, TypeAlias, TypedDict

import onnx
import onnx_ir as ir

from onnxsmith.errors import InputError, OnnxsmithWarning
from onnxsmith.files import all_graphs
from onnxsmith.operators.registry import DEFINITIONS
from onnxsmith.options import Group, InputKeywords, check_keywords, keywords_of
from onnxsmith.options.checks import as_names, check_tables
from onnxsmith.targets.onnx import Limits

#: Names, or text with commas between them, or a file that lists them.
Operators: TypeAlias = Iterable[str] | os.PathLike[str]

_SEPARATORS = re.compile(r"[\s,]+")


class LimitKeywords(TypedDict, total=False):
    only: Operators | None
    without: Operators | None
    max_rank: int | None


def part_keywords(
    keywords: Mapping[str, Any], group: Group
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The limits, and the other keywords of a verb that takes this group."""
    check_keywords(keywords, group)
    others = dict(keywords)
    check_tables(**{key: others.get(key) for key in keywords_of(InputKeywords)})
    return {key: others.pop(key, None) for key in keywords_of(LimitKeywords)}, others


def read_limits(
    model: ir.Model,
    only: Operators | None = None,
    without: Operators | None = None,
    max_rank: int | None = None,
) -> Limits:
    is_rank = isinstance(max_rank, Integral) and not isinstance(max_rank, bool) and max_rank > 0
    if max_rank is not None and not is_rank:
        raise InputError(f"max_rank must be a whole number, 1 or more, not {max_rank!r}")
    allowed = None if only is None else _operators(model, "only", only)
    if allowed is not None and not allowed:
        raise InputError("only must list one operator or more")
    unwanted = frozenset[str]() if without is None else _operators(model, "without", without)
    return Limits(allowed, unwanted, max_rank and int(max_rank))


def _operators(model: ir.Model, keyword: str, given: Operators) -> frozenset[str]:
    known = {schema.name for schema in onnx.defs.get_all_schemas()}
    known |= {name for _, name in DEFINITIONS}
    known |= {node.op_type for graph in all_graphs(model) for node in graph}
    items = [os.fspath(given)] if isinstance(given, os.PathLike) else as_names(keyword, given)
    names: set[str] = set()
    for item in items or ():
        if item not in known and os.path.isfile(item):
            names |= _from_file(Path(item), known)
            continue
        for name in filter(None, _SEPARATORS.split(item)):
            if (op_type := name.rpartition(".")[2]) not in known:
                close = difflib.get_close_matches(name.capitalize(), known, 1)
                hint = f" (did you mean {close[0]}?)" if close else ""
                purpose = "allow" if keyword == "only" else "leave out"
                kind = "file or operator" if op_type != name or os.sep in name else "operator"
                raise InputError(f"there is no {kind} {name!r} to {purpose}{hint}")
            names.add(op_type)
    return frozenset(names)


def _from_file(path: Path, known: set[str]) -> set[str]:
    """A vendor's list may hold operators of its own."""
    try:
        text = re.sub("#.*", "", path.read_text("utf-8-sig"))
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path} cannot be read as a list of operators: {error}") from None
    names = {name.rpartition(".")[2] for name in _SEPARATORS.split(text) if name}
    if unknown := sorted(names - known):
        message = f"{path} lists operators that are not known: {', '.join(unknown)}"
        warnings.warn(message, OnnxsmithWarning, 4)
    return names & known
