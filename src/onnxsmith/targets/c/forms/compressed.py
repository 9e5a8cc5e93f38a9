"""Weights that stay compressed in the weights file and in memory. See `compressed.h`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT32, INT8, UINT8, is_integer, is_signed, limits
from onnxsmith.core.graph import Node, TensorType
from onnxsmith.core.tensor import Tensor, emit, fixed
from onnxsmith.passes.compressed import Compressed as Coded
from onnxsmith.passes.compressed import as_compressed, one_of_each, run_length, side_by_side
from onnxsmith.schedule.block import Block, kernel
from onnxsmith.schedule.steps import Arguments, Call, plain_epilogue
from onnxsmith.schedule.terms import View
from onnxsmith.shapes import Dim, ceil_div, product
from onnxsmith.targets.c.target import Target

_STRIP_VECTORS = 8
_CODES_IN_WORD = {"uint4": 8, "int8": 4, "float16": 2, "bfloat16": 2}
#: Fixed point pays for its scaling only with this many inputs and outputs, in long segments.
_LEAST_FIXED_SIZE, _SHORTEST_SEGMENT, _LONGEST_SEGMENT = 256, 32, 128


def multiply(x: Tensor, matrix: Tensor, target: Target) -> Tensor | None:
    """`x @ matrix`, if the matrix is compressed, or is several side by side of which one is."""
    width = _STRIP_VECTORS * target.level.lanes
    # A sliver of a strip would be mostly padding.
    if matrix.rank != 2 or not matrix.is_constant or 8 * fixed(matrix.shape[1]) <= width:
        return None
    pieces = side_by_side(matrix.node)
    parts = [part for piece in pieces if (part := as_compressed(piece.mT.node))]
    formats = {_format(part) for part in parts}
    if not any(formats):
        return None
    if len(formats) > 1 or len(parts) < len(pieces):
        return ops.concat([x @ piece for piece in pieces], axis=-1)
    ((coding, block),) = filter(None, formats)
    (depth, columns), rows = matrix.shape, product(x.shape[:-1])
    left = _filled(x.reshape([rows, depth]), 1, _CODES_IN_WORD[coding])
    codes = ops.concat([_codes(part, coding) for part in parts])
    parameters, zero = _parameters(parts, coding, block)
    may_fix = coding == "uint4" and all(part.is_tolerant for part in parts)
    result = emit(
        compressed_product,
        left,
        _streams(_filled(codes, width, _CODES_IN_WORD[coding]), coding, width, target),
        *(_strips(_filled(values, width, 1), width) for values in parameters),
        type=TensorType(x.dtype, (rows, columns)),
        coding=coding,
        block=block or left.shape[1],
        zero=zero,
        segment=_segment(left, parameters, zero, block, target) if may_fix else 0,
    )
    return result.reshape([*x.shape[:-1], columns])


def _segment(
    left: Tensor, parameters: Sequence[Tensor], zero: float, block: int, target: Target
) -> int:
    """How many inputs share a scale in the kernel of `fixed.h`, or 0 if that is not to be used."""
    scales, *zeros = parameters
    sizes = fixed(left.shape[1]), fixed(scales.shape[0])
    segment = math.gcd(block, _LONGEST_SEGMENT)
    allowed = not target.exact and target.heap and target.level.family == "x86"
    if not allowed or min(sizes) < _LEAST_FIXED_SIZE or segment < _SHORTEST_SEGMENT:
        return 0
    are_codes = np.isin(zeros[0].value() if zeros else zero, range(16)).all()
    return segment if are_codes and np.isfinite(scales.value()).all() else 0


def _format(part: Coded) -> tuple[str, int] | None:
    """The kernel's coding and block for a [columns, depth] matrix, if it can take it."""
    if not part.is_quantised:
        return part.codes.dtype.name, 0
    coding, block = "uint4" if part.bits <= 4 else "int8", part.block(1)
    if block >= fixed(part.codes.shape[1]):
        return coding, 0
    return None if block % _CODES_IN_WORD[coding] else (coding, block)


def _shift(part: Coded, coding: str) -> int:
    """What the kernel's codes are more than the file's."""
    signed = is_signed(part.codes.dtype)
    if coding == "int8":
        return 0 if signed else -128
    return 1 << (part.bits - 1) if signed else 0


def _codes(part: Coded, coding: str) -> Tensor:
    if not part.is_quantised:
        return part.codes
    codes, shift = ops.bitcast(part.codes, UINT8), _shift(part, coding)
    codes = codes ^ abs(shift) if shift else codes
    return codes if part.codes.dtype in (INT8, UINT8) else codes & (2**part.bits - 1)


def _parameters(parts: Sequence[Coded], coding: str, block: int) -> tuple[list[Tensor], float]:
    """The scales and then the zero points, as [columns, blocks]; or one zero point for all."""
    if not parts[0].is_quantised:
        return [], 0.0
    scales = ops.concat([one_of_each(part.scale, [1, block]) for part in parts])
    if not any(run_length(part.zero.node, axis) for part in parts for axis in (0, 1)):
        found = {one_of_each(p.zero, [0, 0]).value().item() + _shift(p, coding) for p in parts}
        if len(found) == 1:
            return [scales], found.pop()
    zeros = [one_of_each(part.zero, [1, block]) + _shift(part, coding) for part in parts]
    return [scales, ops.concat(zeros)], 0.0


def _filled(x: Tensor, *units: int) -> Tensor:
    """Padded with zeros to whole units along its last axes."""
    for axis, unit in enumerate(units, -len(units)):
        x = ops.pad_to_multiple(x, axis, unit)
    return x


def _strips(x: Tensor, width: int) -> Tensor:
    """[columns, blocks] as [strip, block, column]."""
    return x.reshape([-1, width, x.shape[1]]).mT


def _paired(nibbles: Tensor) -> Tensor:
    return nibbles[..., ::2] | (nibbles[..., 1::2] << 4)


def _streams(codes: Tensor, coding: str, width: int, target: Target) -> Tensor:
    """[columns, depth] as [panel in its strip, strip, depth, column, elements in a word]."""
    codes = _paired(codes) if coding == "uint4" else codes
    together = 4 // codes.dtype.itemsize if coding in ("uint4", "bfloat16") else 1
    panel, length = target.level.panel, codes.shape[1] // together
    return codes.reshape([-1, width // panel, panel, length, together]).transpose([1, 0, 3, 2, 4])


@dataclass(frozen=True)
class Compressed(Arguments):
    left: View
    codes: View
    zero: float
    coding: str
    rows: Dim
    depth: Dim
    columns: Dim
    left_stride: Dim
    block: Dim
    segment: int
    scratch: View | None
    scales: View | None = None
    zeros: View | None = None


@kernel
def compressed_product(block: Block[Target], node: Node) -> View:
    source, codes, *parameters = node.inputs
    left, (rows, columns), depth = block.strided(source), node.shape, source.shape[1]
    stored, views = block.dense(codes, codes.dtype), list(map(block.dense, parameters))
    out, segment, scratch = block.new(FLOAT32, node.shape), node.params["segment"], None
    if segment:
        scratch = block.new(FLOAT32, (ceil_div(depth, segment), rows, segment // 2 + 1))
    zero, coding = node.params["zero"], f"SMITH_{node.params['coding'].upper()}"
    sizes = rows, depth, columns, left.layout.strides[0], node.params["block"], segment
    arguments = Compressed(left, stored, zero, coding, *sizes, scratch, *views)
    name = "fixed_product" if segment else "compressed_product"
    block.add(Call(name, arguments, 2 * depth * rows * columns, plain_epilogue(out)))
    return out


def gather(node: Node, target: Target) -> Tensor | None:
    """A table of 4-bit integers holds two in a byte."""
    table, *indices = map(Tensor, node.inputs)
    axis = node.params["axis"]
    if not table.is_constant or not is_integer(table.dtype) or axis + len(indices) == table.rank:
        return None
    low, high = limits(table.dtype)
    if high - low != 15:
        return None
    nibbles = _filled((ops.bitcast(table, UINT8) ^ -low) & 15, 2)
    pairs = ops.gather(_paired(nibbles), *indices, axis=axis)
    taken = (pairs[..., None] >> ops.constant([0, 4], UINT8)) & 15
    taken = taken.reshape([*node.shape[:-1], nibbles.shape[-1]]).narrow(-1, 0, node.shape[-1])
    return (taken.cast(INT8) + low).cast(node.dtype)
