"""Operators on strings. They have no native form, and run as Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.dtypes import BOOL, INT64, STRING, Array
from onnxsmith.core.tensor import Tensor, broadcast_shape
from onnxsmith.errors import InputError, ShapeError
from onnxsmith.operators.arguments import choice
from onnxsmith.operators.regexes import compile_regex
from onnxsmith.operators.registry import operator

_CASES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}


def pad_rows(rows: Sequence[Sequence[str]], shape: tuple[int, ...], fill: str = "") -> Array:
    """Lists of unequal length as an array of this shape, with one more axis."""
    result = np.full((len(rows), max(map(len, rows), default=0)), fill, STRING)
    for slots, row in zip(result, rows):
        slots[: len(row)] = row
    return result.reshape(*shape, result.shape[1])


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"a string is not valid Unicode: {error}") from None


@operator("StringConcat")
def string_concat(x: Tensor, y: Tensor) -> Tensor:
    def join(a: Array, b: Array) -> list[Array]:
        return [np.array(a + b, STRING)]

    return ops.host(join, [x, y], [(STRING, broadcast_shape(x.shape, y.shape))])[0]


@operator("StringSplit")
def string_split(x: Tensor, *, delimiter: str = "", maxsplit: int = -1) -> list[Tensor]:
    def split(texts: Array) -> list[Array]:
        stripped = texts.flat if delimiter else (text.strip() for text in texts.flat)
        rows = [text.split(delimiter or None, maxsplit) for text in stripped]
        counts = np.array([len(row) for row in rows], INT64)
        return [pad_rows(rows, texts.shape), counts.reshape(texts.shape)]

    return ops.host(split, [x], [(STRING, [*x.shape, None]), (INT64, x.shape)])


@operator("RegexFullMatch")
def regex_full_match(x: Tensor, *, pattern: str = "") -> Tensor:
    regex = compile_regex(pattern)

    def match(texts: Array) -> list[Array]:
        flags = [regex.fullmatch(utf8(text)) is not None for text in texts.flat]
        return [np.array(flags, BOOL).reshape(texts.shape)]

    return ops.host(match, [x], [(BOOL, x.shape)])[0]


@operator("StringNormalizer")
def string_normalizer(
    x: Tensor,
    *,
    case_change_action: str,
    is_case_sensitive: int,
    stopwords: Sequence[str] = (),
    locale: str = "",  # Cases follow Unicode's default rules, the same on every machine.
) -> Tensor:
    if x.rank not in (1, 2):
        raise ShapeError(f"the input must be a vector or one row, not {x.node.type}")
    x = x if x.rank == 1 else ops.with_shape(x, [1, x.shape[1]], "the input")
    change = choice("case_change_action", case_change_action, _CASES)
    fold = _CASES["NONE" if is_case_sensitive else "LOWER"]
    dropped = set(map(fold, stopwords))

    def normalise(words: Array) -> list[Array]:
        kept = [change(word) for word in words.flat if fold(word) not in dropped]
        return [np.array(kept or [""], STRING).reshape(*words.shape[:-1], -1)]

    count = None if stopwords else shapes.maximum(x.shape[-1], 1)
    return ops.host(normalise, [x], [(STRING, [*x.shape[:-1], count])])[0]
