"""Cutting text into words, as the exports of scikit-learn's vectorizers do."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from onnxsmith.core import ops
from onnxsmith.core.dtypes import STRING, Array
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ModelError, ShapeError
from onnxsmith.operators.microsoft import DOMAIN
from onnxsmith.operators.regexes import as_python_regex, compile_regex
from onnxsmith.operators.registry import operator
from onnxsmith.operators.standard.strings import pad_rows, utf8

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
    if x.dtype != STRING:
        raise ShapeError(f"the input must be strings, not {x.node.type}")
    cut = _cutter(separators, tokenexp, mincharnum)

    def tokenize(texts: Array) -> list[Array]:
        utf8("".join(texts.flat))  # Refuses lone surrogates, whichever way the text is cut.
        rows = [cut(text) for text in texts.flat]
        marked = [[_START, *row, _END] for row in rows] if mark and any(rows) else rows
        return [pad_rows(marked, texts.shape, pad_value)]

    return ops.host(tokenize, [x], [(STRING, [*x.shape, None])])[0]


def _cutter(separators: Sequence[str], tokenexp: str, shortest: int) -> Callable[[str], list[str]]:
    if shortest < 1:
        raise ModelError(f"mincharnum must be at least 1, not {shortest}")
    if not separators and not tokenexp:
        raise ModelError("either separators or tokenexp must be given")
    if tuple(separators) == ("",) or (not separators and tokenexp == "."):
        if shortest > 1:
            raise ModelError(f"single characters are never {shortest} long, as mincharnum asks")
        return list
    if separators:
        return partial(_split, list(map(_splitter, separators)), shortest)
    regex = compile_regex(tokenexp, longest_match=True)
    if shortest == 1 and (plain := as_python_regex(tokenexp)):
        return plain.findall
    return partial(_find, regex, shortest)


def _splitter(separator: str) -> Callable[[str], Iterable[str]]:
    regex, plain = compile_regex(separator, longest_match=True), as_python_regex(separator)
    return plain.split if plain else partial(_between, regex)


def _split(
    splitters: Sequence[Callable[[str], Iterable[str]]], shortest: int, text: str
) -> list[str]:
    words = [text]
    for split in splitters:
        words = [piece for word in words for piece in split(word) if len(piece) >= shortest]
    return words


# Both search in bytes: given a `str`, RE2 would encode all of it again for each token.


def _find(regex: Any, shortest: int, text: str) -> list[str]:
    """A match that is too short gives up only its first character."""
    data, position, words = utf8(text), 0, []
    while position < len(data) and (match := regex.search(data, position)):
        start, position = match.span()
        if len(word := data[start:position].decode()) >= shortest:
            words.append(word)
        else:
            position = _after_character(data, start)
    return words


def _between(separator: Any, text: str) -> Iterator[str]:
    """A separator that matches nothing swallows the next character, as in onnxruntime."""
    data, position = utf8(text), 0
    while position < len(data) and (match := separator.search(data, position)):
        start, end = match.span()
        yield data[position:start].decode()
        position = end if end > start else _after_character(data, start)
    yield data[position:].decode()


def _after_character(data: bytes, position: int) -> int:
    position += 1
    while position < len(data) and data[position] & 0xC0 == 0x80:  # A continuation byte of UTF-8.
        position += 1
    return position
