"""Writes loops, a product with its epilogue, or an attention, as the body of a Triton kernel.

A row of known length is held in registers while all its reductions are made. Any other is swept
once for each level of reductions, and once more for what is stored all along it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from onnxsmith.core.dtypes import BOOL, FLOAT64, INT32, DType
from onnxsmith.core.primitives import identity
from onnxsmith.runtime.gpu.tiles import LEAST_DOT, WHOLE_ROW, power_of_two
from onnxsmith.schedule import terms
from onnxsmith.schedule.steps import Loop
from onnxsmith.schedule.terms import Term, View
from onnxsmith.shapes import Dim, bounds, ceil_div, total, typical
from onnxsmith.targets.gpu import scalars
from onnxsmith.targets.gpu.calls import Attention, Product
from onnxsmith.targets.gpu.drift import Drift
from onnxsmith.targets.gpu.formulas import Argument, Formulas, Names, Value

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


def write_loop(loop: Loop, drift: Drift) -> Code:
    everything, names = terms.walk(*loop.roots), Names(drift)
    rows, columns, side_by_side = _cut(loop)
    formulas, each = Formulas(names, loop.shape, rows, columns), _elements_each(everything)
    numbers = "tl.program_id(0).to(INDEX) * ROWS + tl.arange(0, ROWS)" + "[:, None]" * bool(columns)
    formulas.lines += [f"row = {numbers}", f"live_rows = row < {formulas.passed(formulas.rows)}"]
    if not columns:
        for target, value in loop.stores:
            formulas.store(target, formulas.value(value), _ROW)
        return _code(names, formulas.lines, ["ROWS"], "flat", formulas.rows, each)
    length = formulas.columns
    whole = not side_by_side and isinstance(length, int) and 0 < length <= WHOLE_ROW
    _Rows(formulas, whole).write(loop, everything)
    tiling = "along" if whole else "across" if side_by_side else "swept"
    sizes = formulas.rows, length, each
    return _code(names, formulas.lines, ["ROWS", "COLUMNS"], tiling, *sizes)


def write_bundle(loops: Sequence[Loop], drift: Drift) -> Code:
    """Each flat loop takes the next blocks of the grid, as many as it needs."""
    names, lines, threads = Names(drift), ["block = tl.program_id(0).to(INDEX)"], []
    for loop in loops:
        formulas = Formulas(names, loop.shape, _cut(loop)[0], [])
        each, rows = _elements_each(terms.walk(*loop.roots)), formulas.passed(formulas.rows)
        height = f"(THREADS * {each})"
        lines += ["", *formulas.lines, f"blocks = ({rows} + ({height} - 1)) // {height}"]
        formulas.lines = [
            f"row = block * {height} + tl.arange(0, {height[1:-1]})",
            f"live_rows = row < {rows}",
        ]
        for target, value in loop.stores:
            formulas.store(target, formulas.value(value), _ROW)
        lines += ["if (block >= 0) & (block < blocks):", *indented(formulas.lines)]
        lines += ["block -= blocks"] * (loop is not loops[-1])
        threads.append(ceil_div(formulas.rows, each))
    return _code(names, lines, ["THREADS"], "bundle", total(threads), len(loops))


def is_flat(loop: Loop) -> bool:
    """Whether it is a map whose blocks are plain runs of elements."""
    return loop.kind == "map" and 0 not in loop.shape and not _cut(loop)[1]


def _elements_each(everything: list[Term]) -> int:
    """How many one thread takes."""
    weight = sum(4 if term.op in scalars.LIBDEVICE else 1 for term in everything)
    return 8 if weight <= _SHORT_FORMULA else 4 if weight <= _LONG_FORMULA else 2


def _code(
    names: Names,
    lines: list[str],
    fixed: list[str],
    tiling: str,
    *sizes: Dim,
    first: Sequence[str] = (),
) -> Code:
    """The runtime itself supplies the parameters that come `first`, and those that are `fixed`."""
    constants = (f"{name}: tl.constexpr" for name in (*fixed, "INDEX"))
    parameters = *first, *names.arguments, *constants
    return Code(parameters, tuple(lines), tuple(names.arguments.values()), tiling, sizes)


def _cut(loop: Loop) -> tuple[list[int], list[int], bool]:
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
        name, neutral = (
            self._formulas.names.fresh(),
            scalars.constant(identity(combine, dtype), dtype),
        )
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


def write_product(call: Product, epilogue: Loop, drift: Drift) -> Code:
    *outer, inner = range(len(epilogue.shape))
    formulas = Formulas(names := Names(drift), epilogue.shape, outer, [inner])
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
        return formulas.start(view, f"{variable} * {formulas.size(view.layout.strides[0])}")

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
    sizes = formulas.rows, formulas.columns, depth, call.dtype.itemsize, call.bits or 0
    fixed = ["ROWS", "COLUMNS", "DEPTH", "PRECISION"]
    return _code(names, formulas.lines, fixed, "product", *sizes)


def write_attention(call: Attention, drift: Drift) -> Code:
    formulas = Formulas(names := Names(drift), (), [], [])
    batch, heads, queries, width = call.query.layout.shape
    _, key_heads, keys, value_width = call.value.layout.shape
    group = heads // key_heads
    lanes = [max(power_of_two(int(bounds(n)[1])), LEAST_DOT) for n in (width, value_width)]

    def operand(view: View | None) -> str:
        if view is None:
            return "None, None,"
        steps = (0 if n == 1 else step for n, step in zip(view.layout.shape, view.layout.strides))
        return f"{formulas.start(view)}, ({', '.join(map(formulas.size, steps))}),"

    def listed(*sizes: Dim | None) -> str:
        return " ".join("None," if n is None else f"{formulas.size(n)}," for n in sizes)

    operands = [
        "out, partial_sums, partial_scales,",
        *map(operand, (call.query, call.key, call.value, call.added, call.kept)),
        listed(batch, key_heads, group, queries, keys, call.causal_offset, width, value_width),
        f"LANES={lanes[0]}, VALUE_LANES={lanes[1]}, SCALE={scalars.constant(call.scale, FLOAT64)},",
        f"TYPE=tl.{call.dtype}, ZEROED=ZEROED, PRECISION=PRECISION,",
        "ROWS=ROWS, KEYS=KEYS, INDEX=INDEX,",
    ]
    formulas.lines += ["kernels.attention(", *indented(operands), ")"]
    sizes = batch * key_heads, queries * group, keys, max(lanes), call.dtype.itemsize
    first, fixed = (
        ["out", "partial_sums", "partial_scales"],
        ["ROWS", "KEYS", "ZEROED", "PRECISION"],
    )
    return _code(names, formulas.lines, fixed, "attention", *sizes, first=first)


def indented(lines: list[str] | tuple[str, ...]) -> list[str]:
    return [line and f"    {line}" for line in lines]
