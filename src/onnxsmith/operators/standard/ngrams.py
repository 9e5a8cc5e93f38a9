"""Counting n-grams."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT32, INT64, STRING, Array
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ModelError, ShapeError
from onnxsmith.operators.arguments import expect_word
from onnxsmith.operators.lookup import find, pick
from onnxsmith.operators.registry import operator


@operator("TfIdfVectorizer")
def tf_idf_vectorizer(
    x: Tensor,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Tensor:
    expect_word("mode", mode, "TF", "IDF", "TFIDF")
    if x.rank not in (1, 2):
        raise ShapeError(f"the input must have one or two axes, not {x.node.type}")
    if not 1 <= min_gram_length <= max_gram_length or max_skip_count < 0:
        raise ModelError("the lengths of n-grams or the skip count are out of range")
    pool = np.array(pool_strings, STRING) if pool_strings else np.array(pool_int64s, INT64)
    vocabulary, pool_tokens = np.unique(pool, return_inverse=True)
    rows = x[None] if x.rank == 1 else x
    tokens = find(vocabulary, rows if x.dtype == STRING else rows.cast(INT64))

    width = max(ngram_indexes, default=-1) + 1
    counts = ops.full([rows.shape[0], width + 1], 0.0)  # The last column takes what is unknown.
    for grams, columns in _by_length(pool_tokens, ngram_counts, ngram_indexes):
        if min_gram_length <= grams.shape[1] <= max_gram_length:
            found = _match(tokens, grams, len(vocabulary), max_skip_count)
            places = ops.positions(found.shape, 0), pick(np.append(columns, width), found)
            counts = ops.scatter(counts, ops.constant(1, FLOAT32), *places, combine="add")
    counts = counts[:, :width] if x.rank == 2 else counts[0, :width]
    counts = ops.minimum(counts, 1) if mode == "IDF" else counts
    if mode == "TF" or not weights:
        return counts
    if len(weights) != len(ngram_indexes):
        raise ModelError(f"there are {len(weights)} weights for {len(ngram_indexes)} n-grams")
    scale = np.zeros(width, FLOAT32)
    scale[list(ngram_indexes)] = weights
    return counts * ops.constant(scale)


def _by_length(
    pool: Array, starts: Sequence[int], columns: Sequence[int]
) -> Iterator[tuple[Array, Array]]:
    """For each length that the pool has: its n-grams, one to a row, and their output columns."""
    used = 0
    for length, (start, end) in enumerate(itertools.pairwise([*starts, len(pool)]), 1):
        count, rest = divmod(end - start, length)
        own = np.array(columns[used : used + count], INT64)
        if rest or not 0 <= start <= end <= len(pool) or len(own) < count or (own < 0).any():
            raise ModelError("ngram_counts and ngram_indexes do not fit the pool")
        if count:
            yield pool[start:end].reshape(count, length), own
        used += count


def _match(tokens: Tensor, grams: Array, unknown: int, most_skipped: int) -> Tensor:
    """[rows, skips, starts]: the n-gram that stands there, or `len(grams)` if there is none."""
    length, size = grams.shape[1], tokens.shape[1]
    skips = most_skipped + 1 if length > 1 else 1
    padded = ops.pad(tokens, [0, 0], [0, (length - 1) * skips], unknown)
    strides = ops.iota(skips)[:, None] + 1
    # Go down the trie of the n-grams a token at a time. A prefix is named by the last n-gram that
    # has it, so the code of a prefix and a token stays small however long the n-grams are.
    prefixes, found = np.zeros(len(grams), INT64), ops.constant(0, INT64)
    for step in range(length):
        codes = prefixes * (unknown + 1) + grams[:, step]
        following = ops.gather(padded, ops.iota(size) + step * strides, axis=1)
        found = find(codes, found * (unknown + 1) + following)
        last = {code: position for position, code in enumerate(codes.tolist())}
        prefixes = np.array([last[code] for code in codes.tolist()], INT64)
    return found
