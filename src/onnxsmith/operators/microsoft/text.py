"""Cutting text into words, as the exports of scikit-learn's vectorizers do."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from onnxsmith.core import ops
from onnxsmith.core.dtypes import STRING, Array
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ModelError, UnsupportedError
from onnxsmith.operators.microsoft import DOMAIN
from onnxsmith.operators.re2 import compile_re2
from onnxsmith.operators.registry import operator
from onnxsmith.operators.standard.strings import pad_rows

_START, _END = "\x02", "\x03"


@operator("Tokenizer", domain=DOMAIN)
def tokenizer(
    x: Tensor,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: Sequence[str] = (),
    tokenexp: str = "",
) -> Tensor:
    if bool(separators) == bool(tokenexp):
        raise ModelError("exactly one of separators and tokenexp must be given")
    cut = _longest_match(tokenexp).findall if tokenexp else _splitter(separators)

    def tokenize(texts: Array) -> list[Array]:
        rows = [[word for word in cut(text) if len(word) >= mincharnum] for text in texts.flat]
        marked = [[_START, *row, _END] for row in rows] if mark and any(rows) else rows
        return [pad_rows(marked, texts.shape, pad_value)]

    return ops.host(tokenize, [x], [(STRING, [*x.shape, None])])[0]


def _splitter(separators: Sequence[str]) -> Callable[[str], list[str]]:
    patterns = [_longest_match(separator) for separator in separators]

    def split(text: str) -> list[str]:
        words = [text]
        for pattern in patterns:
            words = [part for word in words for part in pattern.split(word) if part]
        return words

    return split


def _longest_match(pattern: str) -> re.Pattern[str]:
    """The operator wants the longest match. Python takes the first, so it must have no choice."""
    if re.search(r"\||[*+?}]\?", re.sub(r"\\.|\[[^\]]+\]", "x", pattern)):
        raise UnsupportedError(f"{pattern!r} has alternatives or lazy repeats")
    return compile_re2(pattern)
