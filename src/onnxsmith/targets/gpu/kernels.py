"""Writes a `Loop`, or a product with its epilogue, as the body of a Triton kernel.

A row of known length is held in registers while all its reductions are made. Any other is swept
once for each level of reductions, and once more for what is stored all along it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from onnxsmith.core.dtypes import BOOL, INT32, DType
from onnxsmith.core.primitives import identity
from onnxsmith.runtime.gpu.tiles import WHOLE_ROW
from onnxsmith.schedule import terms
from onnxsmith.schedule.steps import Loop
from onnxsmith.schedule.terms import Term, View
from onnxsmith.shapes import Dim, product, typical
from onnxsmith.targets.gpu import scalars
from onnxsmith.targets.gpu.calls import Product
from onnxsmith.targets.gpu.formulas import Argument, Formulas, Value

_ROW, _BOTH = frozenset(["row"]), frozenset(["row", "column"])
#: With more terms than these, a thread takes fewer elements, so that its registers suffice.
_SHORT_FORMULA, _LONG_FORMULA = 16, 64
#: The longest run of codes that a tile of weights can hold.
_LONGEST_RUN = 512


@dataclass(frozen=True)
class Code:
    parameters: tuple[str, ...]
    body: tuple[str, ...]
    arguments: tuple[Argument, ...]
    #: A function of `runtime.gpu.tiles`, and what it is given.
    tiling: str
    sizes: tuple[Dim, ...]


def write_loop(loop: Loop) -> Code:
    everything = terms.walk(*loop.roots)
    rows, columns, side_by_side = _cut(loop, everything)
    formulas = Formulas(loop.shape, rows, columns)
    weight = sum(4 if term.op in scalars.LIBDEVICE else 1 for term in everything)
    each = 8 if weight <= _SHORT_FORMULA else 4 if weight <= _LONG_FORMULA else 2
    numbers = "tl.program_id(0).to(INDEX) * ROWS + tl.arange(0, ROWS)" + "[:, None]" * bool(columns)
    formulas.lines += [f"row = {numbers}", f"live_rows = row < {formulas.passed(formulas.rows)}"]
    if not columns:
        for target, value in loop.stores:
            formulas.store(target, formulas.value(value), _ROW)
        return _code(formulas, ["ROWS"], "flat", formulas.rows, each)
    length = formulas.columns
    whole = not side_by_side and isinstance(length, int) and 0 < length <= WHOLE_ROW
    _Rows(formulas, whole).write(loop, everything)
    tiling = "along" if whole else "across" if side_by_side else "swept"
    return _code(formulas, ["ROWS", "COLUMNS"], tiling, formulas.rows, length, each)


def _code(formulas: Formulas, fixed: list[str], tiling: str, *sizes: Dim) -> Code:
    names, arguments = zip(*formulas.arguments)
    constants = (f"{name}: tl.constexpr" for name in (*fixed, "INDEX"))
    return Code((*names, *constants), tuple(formulas.lines), arguments, tiling, sizes)


def _cut(loop: Loop, everything: list[Term]) -> tuple[list[int], list[int], bool]:
    """The axes of the rows and of the columns, and whether it is rows that lie side by side."""
    assert loop.target.layout is not None
    read = terms.preferred_order([value for _, value in loop.stores], len(loop.shape))
    written = terms.storage_order(loop.target.layout) if loop.kind != "scatter" else sorted(read)
    inner = [
        next((a for a in order[::-1] if loop.shape[a] != 1), None) for order in (read, written)
    ]
    if loop.axes:
        rows = [axis for axis in read if axis not in loop.axes]
        return rows, [axis for axis in read if axis in loop.axes], inner[0] in rows
    if inner[0] is None or inner[1] is None or inner[0] == inner[1] or loop.kind == "scatter":
        return written, [], False
    # A transposition. With a side of the tile for each, both the loads and the stores are runs.
    if typical(loop.shape[inner[0]]) <= typical(loop.shape[inner[1]]):
        return [axis for axis in written if axis != inner[0]], [inner[0]], True
    return [axis for axis in read if axis != inner[1]], [inner[1]], True


class _Rows:
    def __init__(self, formulas: Formulas, whole: bool) -> None:
        self._formulas, self._whole = formulas, whole
        self._length = formulas.size(formulas.columns)
        if whole:
            formulas.lines += self._columns("")

    def write(self, loop: Loop, everything: list[Term]) -> None:
        formulas, depths = self._formulas, dict[Term, int]()
        for term in everything:
            depths[term] = max(map(depths.__getitem__, term.args), default=0) + (
                term.op == "reduce"
            )
        for depth in range(1, max(depths.values()) + 1):
            self._reduce([t for t in everything if t.op == "reduce" and depths[t] == depth])
        along = [store for store in loop.stores if self._moves_along(store[0])]
        if loop.kind == "cumulative":
            assert loop.combine is not None
            return self._scan(loop.target, loop.value, loop.combine)
        if along:
            with self._sweep():
                for target, value in along:
                    formulas.store(target, formulas.value(value), _BOTH)
        for target, value in loop.stores:
            if (target, value) not in along:
                formulas.store(target, formulas.value(value), _ROW)
        return None

    def _moves_along(self, target: Term) -> bool:
        assert target.layout is not None
        columns = self._formulas.axes["column"]
        return self._formulas.columns == 1 or any(target.layout.strides[a] != 0 for a in columns)

    def _columns(self, start: str) -> list[str]:
        numbers = f"{start}tl.arange(0, COLUMNS).to(INDEX)[None, :]"
        return [f"column = {numbers}", f"live_columns = column < {self._length}"]

    @contextmanager
    def _sweep(self) -> Iterator[None]:
        if self._whole:
            yield
            return
        formulas = self._formulas
        formulas.sweep = self._columns("start + ")
        yield
        body = formulas.close_sweep()
        formulas.lines += [f"for start in range(0, {self._length}, COLUMNS):", *indented(body)]

    def _elements(self, term: Term, combine: str) -> str:
        """Those of the open sweep, and the identity in the spare lanes."""
        dtype = _combined_type(term.dtype)
        value = self._formulas.value(term).text + ".to(tl.int32)" * (dtype != term.dtype)
        neutral = self._formulas.value(Term("literal", dtype, detail=identity(combine, term.dtype)))
        return f"tl.where(live_columns, {value}, {neutral.text})"

    def _start(self, dtype: DType, combine: str, columns: str) -> str:
        name, neutral = self._formulas.fresh(), scalars.constant(identity(combine, dtype), dtype)
        type = scalars.register_type(_combined_type(dtype))
        self._formulas.lines.append(f"{name} = tl.full([ROWS, {columns}], {neutral}, {type})")
        return name

    def _reduce(self, reductions: list[Term]) -> None:
        formulas, partials = self._formulas, []
        with self._sweep():
            for term in reductions:
                partial = self._elements(term.args[0], term.detail)
                if not self._whole:
                    name = self._start(term.dtype, term.detail, "COLUMNS")
                    formulas.add(f"{name} = {_combiner(term.detail)}({name}, {partial})", _BOTH)
                    partial = name
                partials.append(partial)
        for term, partial in zip(reductions, partials):
            total = f"tl.reduce({partial}, 1, {_combiner(term.detail)}, keep_dims=True)"
            formulas.values[term] = formulas.assign(total + " != 0" * (term.dtype == BOOL), _ROW)

    def _scan(self, target: Term, value: Term, combine: str) -> None:
        formulas, combiner = self._formulas, _combiner(combine)
        carry = self._start(value.dtype, combine, "1")
        with self._sweep():
            piece = formulas.assign(self._elements(value, combine), _BOTH).text
            running = f"{combiner}({carry}, tl.associative_scan({piece}, 1, {combiner}))"
            running += " != 0" * (value.dtype == BOOL)
            formulas.store(target, formulas.assign(running, _BOTH), _BOTH)
            if not self._whole:
                total = f"tl.reduce({piece}, 1, {combiner}, keep_dims=True)"
                formulas.add(f"{carry} = {combiner}({carry}, {total})", _BOTH)


def _combined_type(dtype: DType) -> DType:
    return INT32 if dtype == BOOL else dtype


def _combiner(combine: str) -> str:
    return f"elements.{scalars.COMBINERS[combine]}"


def write_product(call: Product, epilogue: Loop) -> Code:
    *outer, inner = range(len(epilogue.shape))
    formulas = Formulas(epilogue.shape, outer, [inner])
    rows, columns = formulas.passed(formulas.rows), formulas.passed(formulas.columns)
    formulas.lines += [
        f"block, pieces = tl.program_id(0).to(INDEX), ({rows} - 1) // ROWS + 1",
        "row = block % pieces * ROWS + tl.arange(0, ROWS)[:, None]",
        "column = block // pieces * COLUMNS + tl.arange(0, COLUMNS)[None, :]",
        "channel = block // pieces * COLUMNS + tl.arange(0, COLUMNS)[:, None]",
        f"live_rows, live_columns = row < {rows}, column < {columns}",
    ]

    def starts(view: View | None, variable: str) -> str:
        if view is None:
            return "None"
        stride, offset = formulas.size(view.layout.strides[0]), view.layout.offset
        start = "" if offset == 0 else f" + {formulas.passed(offset)}"
        return f"{formulas.argument(view.buffer)} + ({variable} * {stride}{start})"

    left_step, right_step = (formulas.size(x.layout.strides[1]) for x in (call.left, call.right))
    depth, block = call.left.layout.shape[1], call.block or 1
    run = _LONGEST_RUN if block == depth else math.gcd(block, _LONGEST_RUN)
    operands = [
        f"{starts(call.left, 'row')}, {left_step}, live_rows,",
        f"{starts(call.right, 'channel')}, {right_step}, channel < {columns},",
        f"{starts(call.scales, 'channel')}, {starts(call.zeros, 'channel')},",
        f"{formulas.size(depth)}, TYPE=tl.{call.dtype}, PRECISION=PRECISION,",
        f"BITS={call.bits}, BLOCK={block}, RUN={run}, ZERO={call.zero}, DEPTH=DEPTH, INDEX=INDEX,",
    ]
    formulas.lines += ["sums = kernels.product(", *indented(operands), ")"]
    for stored, value in epilogue.stores:
        formulas.values |= {t: Value("sums", _BOTH) for t in terms.walk(value) if t.op == "sums"}
        formulas.store(stored, formulas.value(value), _BOTH)
    sizes = product(epilogue.shape[:-1]), epilogue.shape[-1], call.dtype.itemsize
    return _code(formulas, ["ROWS", "COLUMNS", "DEPTH", "PRECISION"], "product", *sizes)


def indented(lines: list[str] | tuple[str, ...]) -> list[str]:
    return [line and f"    {line}" for line in lines]
