"""MurmurHash3's 32-bit hash, which scikit-learn's FeatureHasher uses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.dtypes import INT32, INT64, STRING, UINT32, Array
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ShapeError
from onnxsmith.operators.microsoft import DOMAIN
from onnxsmith.operators.registry import operator
from onnxsmith.operators.standard.strings import utf8


@operator("MurmurHash3", domain=DOMAIN)
def murmur_hash3(x: Tensor, *, positive: int = 1, seed: int = 0) -> Tensor:
    seed %= 2**32
    if x.dtype == STRING:
        (hashes,) = ops.host(partial(_hash_strings, seed), [x], [(UINT32, x.shape)])
    elif x.dtype.itemsize == 4:
        hashes = _hash(seed, [ops.bitcast(x, UINT32)], 4)
    elif x.dtype.itemsize == 8:
        bits = ops.bitcast(x, INT64)
        hashes = _hash(seed, [bits.cast(UINT32), (bits >> 32).cast(UINT32)], 8)
    else:
        raise ShapeError(f"only strings and numbers of 32 or 64 bits are hashed, not {x.node.type}")
    return hashes if positive else ops.bitcast(hashes, INT32)


def _hash_strings(seed: int, texts: Array) -> list[Array]:
    """Those of one length are hashed together."""
    keys = [utf8(text) for text in texts.flat]
    by_length = defaultdict(list)
    for place, key in enumerate(keys):
        by_length[len(key)].append(place)
    hashes = np.empty(len(keys), UINT32)
    for length, places in by_length.items():
        padding = bytes(4 - length % 4)
        words = np.frombuffer(b"".join(keys[place] + padding for place in places), "<u4")
        hashes[places] = _hash(seed, words.reshape(len(places), -1).T, length)
    return [hashes.reshape(texts.shape)]


def _hash(seed: int, words: Iterable[Any], length: int) -> Any:
    """Of keys of `length` bytes, in words that are uint32 tensors or arrays alike."""
    state: Any = seed
    for index, word in enumerate(words):
        state = (_rotated(word * 0xCC9E2D51, 15) * 0x1B873593) ^ state
        if index < length // 4:
            state = _rotated(state, 13) * 5 + 0xE6546B64
    state = state ^ length
    state = (state ^ (state >> 16)) * 0x85EBCA6B
    state = (state ^ (state >> 13)) * 0xC2B2AE35
    return state ^ (state >> 16)


def _rotated(word: Any, bits: int) -> Any:
    return (word << bits) | (word >> (32 - bits))
