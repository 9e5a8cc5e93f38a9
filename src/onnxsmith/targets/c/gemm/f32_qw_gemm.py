"""Packs for `f32_qw_gemm.h`: weights that stay compressed, in the weights file and in memory."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT8, UINT8, UINT16, DType, is_signed
from onnxsmith.core.tensor import Tensor, fixed
from onnxsmith.passes.compressed import (
    Compressed,
    as_compressed,
    narrowed,
    one_of_each,
    run_length,
    side_by_side,
)
from onnxsmith.targets.c.gemm.operands import Operands, Packed
from onnxsmith.targets.c.target import Target

_STRIP_VECTORS = 8
#: Fewer floats stay in the cache.
_LEAST_TO_NARROW = 1 << 17
_CODES_IN_WORD = {"uint4": 8, "int8": 4, "float16": 2, "bfloat16": 2}


def pack(operands: Operands, target: Target) -> Packed | None:
    parts, width = parts_of(operands.weights), _STRIP_VECTORS * target.level.lanes
    if not parts or _is_sliver(operands.weights, target):
        return None
    ((coding, block),) = filter(None, set(map(_format, parts)))
    each = _CODES_IN_WORD[coding]
    codes = ops.concat([_codes(part, coding) for part in parts])
    depth = math.ceil(fixed(codes.shape[1]) / each) * each
    parameters: dict[str, Tensor | float | str] = {"depth": depth, "block": block or depth}
    parameters["coding"] = f"SMITH_{coding.upper()}"
    if parts[0].is_quantised:
        scales, zeros = _parameters(parts, coding, block)
        parameters |= _stored("scale", scales, (BFLOAT16, FLOAT16), width)
        if isinstance(zeros, Tensor):
            parameters |= _stored("zero", zeros, (INT8,), width)
        else:
            parameters["zero"] = zeros
    return Packed(_streams(codes, coding, target), parameters, each)


def parts_of(matrix: Tensor) -> list[Compressed]:
    """The matrices side by side in this one, as [columns, depth], if all have one format."""
    parts = [as_compressed(piece.mT.node) for piece in _pieces(matrix)]
    formats = {part and _format(part) for part in parts}
    return list(filter(None, parts)) if len(formats) == 1 and all(formats) else []


def holds_codes(matrix: Tensor) -> bool:
    """Whether it is quantised, in a format that the microkernel takes."""
    return any(part.is_quantised for part in parts_of(matrix))


def mixed_pieces(matrix: Tensor, target: Target) -> list[Tensor]:
    """The matrices side by side in this one, if some stay compressed only when multiplied apart."""
    pieces = _pieces(matrix)
    mixed = any(map(parts_of, pieces)) and not parts_of(matrix) and not _is_sliver(matrix, target)
    return pieces if mixed else []


def without_spare_bits(matrix: Tensor, target: Target) -> Tensor:
    """Widened from 16 bits if that loses nothing, as when such a checkpoint was exported."""
    pieces = _pieces(matrix)
    if not pieces or matrix.dtype != FLOAT32 or fixed(matrix.size) < _LEAST_TO_NARROW:
        return matrix
    if any(as_compressed(piece.node) for piece in pieces):
        return matrix
    dtypes = [BFLOAT16, FLOAT16] if target.level.widens_float16 else [BFLOAT16]
    halves = [narrowed(piece, dtypes) for piece in pieces]
    if all(piece.dtype == FLOAT32 for piece in halves):
        return matrix
    return ops.concat([piece.cast(FLOAT32) for piece in halves], axis=1)


def _is_sliver(matrix: Tensor, target: Target) -> bool:
    """Whether its strip would be mostly padding."""
    return 8 * fixed(matrix.shape[1]) <= _STRIP_VECTORS * target.level.lanes


def _pieces(matrix: Tensor) -> list[Tensor]:
    return side_by_side(matrix.node) if matrix.rank == 2 and matrix.is_constant else []


def _format(part: Compressed) -> tuple[str, int] | None:
    """The kernel's coding and block for a [columns, depth] matrix, if it can take it."""
    if not part.is_quantised:
        return part.codes.dtype.name, 0
    coding, block = "uint4" if part.bits <= 4 else "int8", part.block(1)
    if block >= fixed(part.codes.shape[1]):
        return coding, 0
    return None if block % _CODES_IN_WORD[coding] else (coding, block)


def _shift(part: Compressed, coding: str) -> int:
    """What the kernel's codes are more than the file's."""
    signed = is_signed(part.codes.dtype)
    if coding == "int8":
        return 0 if signed else -128
    return 1 << (part.bits - 1) if signed else 0


def _codes(part: Compressed, coding: str) -> Tensor:
    if not part.is_quantised:
        return ops.bitcast(part.codes, UINT16)
    codes, shift = ops.bitcast(part.codes, UINT8), _shift(part, coding)
    codes = codes ^ abs(shift) if shift else codes
    return codes if part.codes.dtype in (INT8, UINT8) else codes & (2**part.bits - 1)


def _parameters(
    parts: Sequence[Compressed], coding: str, block: int
) -> tuple[Tensor, Tensor | float]:
    """The scales and the zero points, as [columns, blocks]; or one zero point for all."""
    scales = ops.concat([one_of_each(part.scale, [1, block]) for part in parts])
    if not any(run_length(part.zero.node, axis) for part in parts for axis in (0, 1)):
        found = {one_of_each(p.zero, [0, 0]).value().item() + _shift(p, coding) for p in parts}
        if len(found) == 1:
            return scales, float(found.pop())
    return scales, ops.concat([one_of_each(p.zero, [1, block]) + _shift(p, coding) for p in parts])


def _stored(
    name: str, values: Tensor, narrow: Sequence[DType], width: int
) -> dict[str, Tensor | str]:
    """[columns, blocks] as [strip, block, column], in the first type that holds them exactly."""
    strips = narrowed(_filled(values, width, 1).reshape([-1, width, values.shape[1]]).mT, narrow)
    bits = ops.bitcast(strips, np.dtype(f"u{strips.dtype.itemsize}"))
    return {f"{name}s": bits, f"{name}_coding": f"SMITH_{strips.dtype.name.upper()}"}


def _filled(x: Tensor, *units: int) -> Tensor:
    """Padded with zeros to whole units along its last axes."""
    for axis, unit in enumerate(units, -len(units)):
        x = ops.pad_to_multiple(x, axis, unit)
    return x


def paired(nibbles: Tensor) -> Tensor:
    return nibbles[..., ::2] | (nibbles[..., 1::2] << 4)


def _streams(codes: Tensor, coding: str, target: Target) -> Tensor:
    """[columns, depth] as a flat [panel in its strip, strip, depth, column, codes in a word]."""
    panel, width = target.level.panel, _STRIP_VECTORS * target.level.lanes
    codes = _filled(codes, width, _CODES_IN_WORD[coding])
    codes = paired(codes) if coding == "uint4" else codes
    together = 4 // codes.dtype.itemsize if coding in ("uint4", "bfloat16") else 1
    parted = codes.reshape([-1, width // panel, panel, codes.shape[1] // together, together])
    return parted.transpose([1, 0, 3, 2, 4]).reshape([-1])


def gather_packed(table: Tensor, index: Tensor, target: Target) -> Tensor:
    """Rows of an int8 table, from where a product with it keeps them."""
    (count, depth), panel = map(fixed, table.shape), target.level.panel
    width, each = _STRIP_VECTORS * target.level.lanes, _CODES_IN_WORD["int8"]
    strip, place = np.divmod(np.arange(count), width)
    panels = place // panel * math.ceil(count / width) + strip
    starts = panels * math.ceil(depth / each) * each * panel + place % panel
    places = ops.gather(ops.constant(starts), index)[..., None] + ops.iota(depth) * panel
    streams = _streams(ops.bitcast(table, UINT8), "int8", target)
    return ops.bitcast(ops.gather(streams, places), INT8)
