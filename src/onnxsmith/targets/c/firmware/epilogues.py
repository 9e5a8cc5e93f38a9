"""Turns a tile's sums into results while they are in registers."""

from __future__ import annotations

import math
from dataclasses import replace

from onnxsmith.core.dtypes import INT8, INT32
from onnxsmith.core.tensor import fixed
from onnxsmith.schedule import terms
from onnxsmith.schedule.steps import Loop
from onnxsmith.schedule.terms import Term
from onnxsmith.targets.c.firmware.functions import (
    Axis,
    Formulas,
    Function,
    Scope,
    Value,
    block,
    counted,
    digits,
)
from onnxsmith.targets.c.firmware.layers import Depthwise, Layer
from onnxsmith.targets.c.firmware.loops import merged_axes
from onnxsmith.targets.c.firmware.tiles import HeliumTile

#: These take an instruction or two. An epilogue with any other is a loop, which spares flash.
_SHORT = {"sums", "literal", "load", "same", "cast", "widen", "flip", "add_scaled", "saturate"}
_SHORT |= {"add", "sub", "mul", "min", "max"}
_MOST_UNROLLED_TERMS = 200
_VECTOR_FORMS = {
    "add": "vaddq_s32({}, {})",
    "min": "vminq_s32({}, {})",
    "max": "vmaxq_s32({}, {})",
    "add_scaled": "vaddq_s32({}, vmulhq_s32(vshlq_s32({}, {}), {}))",
    "saturate": "smith_saturate_vector({}, {})",
}


def finish_tile(
    function: Function, epilogue: Loop, layer: Layer, row: str, column: str, width: int
) -> list[str]:
    """`row` and `column` are C for the tile's corner. The variable "column" runs up to `width`."""
    tile, places = layer.tile, _Places(function, epilogue)
    rows = math.prod(map(fixed, epilogue.shape[:-1]))
    is_vector = isinstance(tile, HeliumTile) and isinstance(layer, Depthwise)
    names = [[f"s{p}_{c}" for c in range(tile.columns)] for p in range(tile.pixels)]
    if isinstance(tile, HeliumTile) and width % 4 == 0 and places.suits_vectors():
        sums = "sums" if is_vector else f"((int32x4_t){{{', '.join(names[0])}}})"
        return places.store_vector(row, column, sums)
    if is_vector:
        names = [[f"vgetq_lane_s32(sums, {lane})" for lane in range(4)]]

    everything = terms.walk(epilogue.value)
    is_short = len(everything) * tile.pixels * tile.columns <= _MOST_UNROLLED_TERMS
    if not (is_short and all(term.op in _SHORT for term in everything)):
        listed = ", ".join(f"{{{', '.join(line)}}}" for line in names)
        scope = Scope()
        places.store(scope, f"({row} + p)", f"({column} + c)", "tile[p][c]")
        pixels = f"{tile.pixels}" + f" && {row} + p < {rows}" * (rows % tile.pixels != 0)
        columns = f"{tile.columns}" + f" && column + c < {width}" * (width % tile.columns != 0)
        return [
            f"const {tile.sum_type} tile[{tile.pixels}][{tile.columns}] = {{{listed}}};",
            *counted("p", pixels, counted("c", columns, scope.lines)),
        ]

    outer = Scope()
    for c in range(tile.columns):
        for p in range(tile.pixels):
            tests = [f"{row} + {p} < {rows}"] * (0 < rows % tile.pixels <= p)
            tests += [f"column + {c} < {width}"] * (0 < width % tile.columns <= c)
            scope = Scope(known=dict(outer.known)) if tests else outer
            places.store(scope, _plus(row, p), _plus(column, c), names[p][c])
            outer.lines += block(f"if ({' && '.join(tests)})", scope.lines) if tests else []
    return outer.lines


def _plus(start: str, offset: int) -> str:
    whole = start + f" + {offset}" * (offset > 0)
    return whole if whole.isidentifier() else f"({whole})"


class _Places:
    """The epilogue at any row and column."""

    def __init__(self, function: Function, loop: Loop) -> None:
        *outer, last = range(len(loop.shape))
        self._function, self._loop = function, loop
        self._rows, self._columns = merged_axes(loop, outer, ""), merged_axes(loop, [last], "")

    def store(self, scope: Scope, row: str, column: str, sums: str) -> None:
        given = {t: Value(sums, 0) for t in terms.walk(self._loop.value) if t.op == "sums"}
        formulas = self._formulas(scope, row, column, given)
        value = formulas.value(self._loop.value).name
        scope.lines.append(formulas.store(self._loop.target, value))

    def suits_vectors(self) -> bool:
        """Whether it is fixed-point arithmetic on int32, and then a cast to bytes."""
        value, (axis,) = self._loop.value, self._columns
        return (value.op, value.dtype) == ("cast", INT8) and all(
            term.dtype in (INT8, INT32) and axis.strides[term.view.layout] == 1
            if term.view
            else term.dtype == INT32 and term.op in ("sums", "literal", *_VECTOR_FORMS)
            for term in terms.walk(*value.args)
        )

    def store_vector(self, row: str, column: str, sums: str) -> list[str]:
        scope = Scope()
        formulas = self._formulas(scope, _plus(row, 0), _plus(column, 0), {})
        names: dict[Term, str] = {}

        def expression(term: Term) -> str:
            if term.view:
                return f"vldr{'w' if term.dtype == INT32 else 'b'}q_s32(&{formulas.element(term)})"
            if term.op in _VECTOR_FORMS:
                return _VECTOR_FORMS[term.op].format(*(names[arg] for arg in term.args))
            return sums if term.op == "sums" else f"vdupq_n_s32({term.detail})"

        (value,) = self._loop.value.args
        for term in terms.walk(value):
            names[term] = self._function.new_name()
            scope.lines.append(f"const int32x4_t {names[term]} = {expression(term)};")
        return [
            *scope.lines,
            f"vstrbq_s32(&{formulas.element(self._loop.target)}, {names[value]});",
        ]

    def _formulas(self, scope: Scope, row: str, column: str, given: dict[Term, Value]) -> Formulas:
        indices = [*digits(row, [fixed(axis.size) for axis in self._rows]), column]
        axes: list[Axis] = [
            replace(axis, index=index) for axis, index in zip(self._rows + self._columns, indices)
        ]
        return Formulas(self._function, axes, [scope] * (len(axes) + 1), given)
