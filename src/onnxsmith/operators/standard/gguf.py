"""DequantizePacked: the block formats of GGUF files.

Each decoder takes int32 bytes as [blocks, bytes] and gives float32 values as [blocks, ...].
"""

from __future__ import annotations

import math
import tomllib
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT16, FLOAT32, INT8, INT32, UINT16, Array
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ShapeError
from onnxsmith.files.elements import dtype_from_onnx
from onnxsmith.operators.arguments import choice
from onnxsmith.operators.registry import operator

Decoder = Callable[[Tensor], Tensor]

#: Identifier -> the elements and the bytes of one block, and its decoder.
_FORMATS: dict[str, tuple[int, int, Decoder]] = {}

_NONLINEAR = -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113
_TWICE_E2M1 = 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12


@operator("DequantizePacked")
def dequantize_packed(x: Tensor, *, format: str, shape: Sequence[int], output_dtype: int) -> Tensor:
    elements, size, decode = choice("format", format, _FORMATS)
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise ShapeError(f"the shape {list(shape)} is not made of whole blocks of {elements}")
    count, dtype = math.prod(shape) // elements, dtype_from_onnx(output_dtype)
    payload = ops.with_shape(x, [count * size], "the payload")
    if not count:
        return ops.full(shape, 0, dtype)
    return decode(payload.reshape([count, size]).cast(INT32)).reshape(shape).cast(dtype)


def _format(name: str, elements: int, size: int) -> Callable[[Decoder], Decoder]:
    def register(decode: Decoder) -> Decoder:
        _FORMATS[f"gguf:{name}"] = elements, size, decode
        return decode

    return register


# Reading fields.


def _rows(x: Tensor, width: int) -> Tensor:
    return x.reshape([x.shape[0], -1, width])


def _flat(x: Tensor) -> Tensor:
    return x.reshape([x.shape[0], -1])


def _words(data: Tensor, size: int = 2) -> Tensor:
    """Little-endian integers of `size` bytes."""
    return ops.sum(_rows(data, size) << ops.constant(range(0, 8 * size, 8), INT32), -1)


def _fields(words: Tensor, bits: int, count: int, stride: int = 1) -> Tensor:
    """The low `count` fields of each word. Each run of `stride` words gives its fields by turns."""
    shifts = ops.constant(range(0, bits * count, bits), INT32)[:, None]
    return _flat((_rows(words, stride)[:, :, None] >> shifts) & (2**bits - 1))


def _codes(data: Tensor, bits: int, stride: int = 1) -> Tensor:
    return _fields(data, bits, 8 // bits, stride)


def _as_half(word: Tensor) -> Tensor:
    return ops.bitcast(word.cast(UINT16), FLOAT16).cast(FLOAT32)


def _half(block: Tensor, offset: int = 0) -> Tensor:
    return _as_half(_words(block[:, offset : offset + 2]))


def _look_up(table: Sequence[float] | Array, codes: Tensor) -> Tensor:
    return _flat(ops.gather(ops.constant(table, FLOAT32), codes))


def _scaled(scales: Tensor, values: Tensor) -> Tensor:
    """Each scale serves an equal share of its block."""
    shares = _flat(values).cast(FLOAT32).reshape([*scales.shape, -1])
    return scales[:, :, None] * shares


def _times(scale: Tensor, factors: Tensor) -> Tensor:
    return scale * factors.cast(FLOAT32)


# One scale for each block.


@_format("q4_0", 32, 18)
def _q4_0(b: Tensor) -> Tensor:
    return _times(_half(b), _codes(b[:, 2:], 4, 16) - 8)


@_format("q4_1", 32, 20)
def _q4_1(b: Tensor) -> Tensor:
    return _times(_half(b), _codes(b[:, 4:], 4, 16)) + _half(b, 2)


def _five_bits(data: Tensor) -> Tensor:
    return _codes(data[:, :4], 1) << 4 | _codes(data[:, 4:], 4, 16)


@_format("q5_0", 32, 22)
def _q5_0(b: Tensor) -> Tensor:
    return _times(_half(b), _five_bits(b[:, 2:]) - 16)


@_format("q5_1", 32, 24)
def _q5_1(b: Tensor) -> Tensor:
    return _times(_half(b), _five_bits(b[:, 4:])) + _half(b, 2)


@_format("q8_0", 32, 34)
@_format("q8_1", 32, 36)
def _q8(b: Tensor) -> Tensor:
    return _times(_half(b), b[:, -32:].cast(INT8))


@_format("q8_k", 256, 292)
def _q8_k(b: Tensor) -> Tensor:
    return _times(ops.bitcast(_words(b[:, :4], 4), FLOAT32), b[:, 4:260].cast(INT8))


@_format("q1_0", 128, 18)
def _q1_0(b: Tensor) -> Tensor:
    return _times(_half(b), 2 * _codes(b[:, 2:], 1) - 1)


@_format("q2_0", 64, 18)
def _q2_0(b: Tensor) -> Tensor:
    return _times(_half(b), _codes(b[:, 2:], 2) - 1)


@_format("tq2_0", 256, 66)
def _tq2_0(b: Tensor) -> Tensor:
    return _times(_half(b, 64), _codes(b[:, :64], 2, 32) - 1)


@_format("tq1_0", 256, 54)
def _tq1_0(b: Tensor) -> Tensor:
    def trits(data: Tensor, count: int) -> Tensor:
        """A byte is a fraction in base 3: tripling it brings the next digit to the top."""
        powers = ops.constant([[3**digit] for digit in range(count)], INT32)
        return _flat((data[:, None] * powers & 255) * 3 >> 8)

    digits = [trits(b[:, :32], 5), trits(b[:, 32:48], 5), trits(b[:, 48:52], 4)]
    return _times(_half(b, 52), ops.concat(digits, 1) - 1)


@_format("iq4_nl", 32, 18)
def _iq4_nl(b: Tensor) -> Tensor:
    return _half(b) * _look_up(_NONLINEAR, _codes(b[:, 2:], 4, 16))


@_format("mxfp4", 32, 17)
def _mxfp4(b: Tensor) -> Tensor:
    half_scales = [math.ldexp(1, exponent - 128) for exponent in range(256)]
    return _look_up(half_scales, b[:, :1]) * _look_up(_TWICE_E2M1, _codes(b[:, 1:], 4, 16))


# Blocks of groups, each with a scale of its own.


@_format("nvfp4", 64, 36)
def _nvfp4(b: Tensor) -> Tensor:
    half_scales = [math.ldexp(n % 8 + 8 * (n > 7), max(n // 8, 1) - 11) for n in range(128)] * 2
    half_scales[127] = 0
    return _scaled(_look_up(half_scales, b[:, :4]), _look_up(_TWICE_E2M1, _codes(b[:, 4:], 4, 8)))


@_format("q2_k", 256, 84)
def _q2_k(b: Tensor) -> Tensor:
    values = _scaled(_times(_half(b, 80), b[:, :16] & 15), _codes(b[:, 16:80], 2, 32))
    return values - _times(_half(b, 82), b[:, :16] >> 4)[:, :, None]


@_format("q3_k", 256, 110)
def _q3_k(b: Tensor) -> Tensor:
    scales = _codes(b[:, 104:108], 2, 4) << 4 | _codes(b[:, 96:104], 4, 8)
    codes = _codes(b[:, :32], 1, 32) << 2 | _codes(b[:, 32:96], 2, 32)
    return _scaled(_times(_half(b, 108), scales - 32), codes - 4)


def _with_scales_and_minima(b: Tensor, codes: Tensor) -> Tensor:
    def six_bits(own: Tensor, nibbles: Tensor) -> Tensor:
        return ops.concat([own & 63, own >> 6 << 4 | nibbles], 1)

    scales = _times(_half(b), six_bits(b[:, 4:8], b[:, 12:16] & 15))
    minima = _times(_half(b, 2), six_bits(b[:, 8:12], b[:, 12:16] >> 4))
    return _scaled(scales, codes) - minima[:, :, None]


@_format("q4_k", 256, 144)
def _q4_k(b: Tensor) -> Tensor:
    return _with_scales_and_minima(b, _codes(b[:, 16:], 4, 32))


@_format("q5_k", 256, 176)
def _q5_k(b: Tensor) -> Tensor:
    return _with_scales_and_minima(b, _codes(b[:, 16:48], 1, 32) << 4 | _codes(b[:, 48:], 4, 32))


@_format("q6_k", 256, 210)
def _q6_k(b: Tensor) -> Tensor:
    codes = _codes(b[:, 128:192], 2, 32) << 4 | _codes(b[:, :128], 4, 64)
    return _scaled(_times(_half(b, 208), b[:, 192:208].cast(INT8)), codes - 32)


@_format("iq4_xs", 256, 136)
def _iq4_xs(b: Tensor) -> Tensor:
    scales = _codes(b[:, 2:4], 2) << 4 | _codes(b[:, 4:8], 4)
    return _scaled(_times(_half(b), scales - 32), _look_up(_NONLINEAR, _codes(b[:, 8:], 4, 16)))


# Formats whose codes pick short vectors from a codebook.


@cache
def _codebook(name: str) -> Array:
    table = tomllib.loads(Path(__file__).with_name("gguf_codebooks.toml").read_text())[name]
    vectors = table["vectors"].split()
    return np.array([[table["levels"][int(digit)] for digit in vector] for vector in vectors])


def _signed(codebook: str, codes: Tensor, sign_bytes: Tensor) -> Tensor:
    return _times(_look_up(_codebook(codebook), codes), 1 - 2 * _codes(sign_bytes, 1))


def _with_parity(seven_bits: Tensor) -> Tensor:
    completed = [n | n.bit_count() % 2 << 7 for n in range(128)]
    return ops.gather(ops.constant(completed, INT32), seven_bits)


def _odd(b: Tensor, scales: Tensor) -> Tensor:
    return _times(_half(b), 2 * scales + 1)


@_format("iq2_xxs", 256, 66)
def _iq2_xxs(b: Tensor) -> Tensor:
    groups = _rows(b[:, 2:], 8)
    codes, words = _flat(groups[..., :4]), _words(groups[..., 4:], 4)
    values = _signed("iq2_xxs", codes, _with_parity(_fields(words, 7, 4)))
    return _scaled(_odd(b, words >> 28 & 15) / 8, values)


@_format("iq2_xs", 256, 74)
def _iq2_xs(b: Tensor) -> Tensor:
    words = _words(b[:, 2:66])
    values = _signed("iq2_xs", words & 511, _with_parity(words >> 9))
    return _scaled(_odd(b, _codes(b[:, 66:], 4)) / 8, values)


@_format("iq2_s", 256, 82)
def _iq2_s(b: Tensor) -> Tensor:
    values = _signed("iq2_s", _codes(b[:, 66:74], 2) << 8 | b[:, 2:34], b[:, 34:66])
    return _scaled(_odd(b, _codes(b[:, 74:], 4)) / 8, values)


@_format("iq3_xxs", 256, 98)
def _iq3_xxs(b: Tensor) -> Tensor:
    words = _words(b[:, 66:], 4)
    values = _signed("iq3_xxs", b[:, 2:66], _with_parity(_fields(words, 7, 4)))
    return _scaled(_odd(b, words >> 28 & 15) / 4, values)


@_format("iq3_s", 256, 110)
def _iq3_s(b: Tensor) -> Tensor:
    values = _signed("iq3_s", _codes(b[:, 66:74], 1) << 8 | b[:, 2:66], b[:, 74:106])
    return _scaled(_odd(b, _codes(b[:, 106:], 4)), values)


def _shifted_trits(codes: Tensor, downward: Tensor) -> Tensor:
    trits = _look_up(_codebook("iq1"), codes).reshape([*downward.shape, -1])
    return trits + ops.where(downward != 0, -0.125, 0.125)[:, :, None]


@_format("iq1_s", 256, 50)
def _iq1_s(b: Tensor) -> Tensor:
    words = _words(b[:, 34:])
    values = _shifted_trits(_fields(words, 3, 4) << 8 | b[:, 2:34], words >> 15)
    return _scaled(_odd(b, words >> 12 & 7), values)


@_format("iq1_m", 256, 56)
def _iq1_m(b: Tensor) -> Tensor:
    nibbles, words = _codes(b[:, 32:48], 4), _words(b[:, 48:])
    values = _shifted_trits((nibbles & 7) << 8 | b[:, :32], nibbles >> 3)
    scale = ops.sum(words >> 12 << ops.constant([0, 4, 8, 12], INT32), 1, keepdims=True)
    return _scaled(_times(_as_half(scale), 2 * _fields(words, 3, 4) + 1), values)
