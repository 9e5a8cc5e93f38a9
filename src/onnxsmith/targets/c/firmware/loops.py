"""Writes a `Loop` as plain nested loops: over the axes that are kept, and in those, a sweep along
the others for each reduction and for the result."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnxsmith.core.primitives import identity
from onnxsmith.schedule import terms
from onnxsmith.schedule.steps import Loop
from onnxsmith.schedule.terms import Term
from onnxsmith.shapes import le, merge_axes, product
from onnxsmith.targets.c import scalars
from onnxsmith.targets.c.firmware.functions import Axis, Formulas, Function, Scope, Value, counted

#: The most terms in one float sum. A longer one is a sum of such sums, which loses less.
_RUN = 1024


def kept_axes(loop: Loop) -> list[int]:
    """In the order in which they are walked: that of the result, unless updates may meet."""
    assert loop.target.layout is not None
    if loop.kind == "scatter":
        return list(range(len(loop.shape)))
    return [axis for axis in terms.storage_order(loop.target.layout) if axis not in loop.axes]


def write_loop(loop: Loop) -> Function:
    assert loop.target.buffer is not None
    function = Function([loop.target.buffer])
    function.pointer(loop.target.buffer, "out")
    function.body = _Nest(loop, function).write()
    return function


def merged_axes(loop: Loop, axes: Sequence[int], stem: str) -> list[Axis]:
    layouts = terms.layouts(loop.target, loop.value)
    merged = merge_axes([layout.transpose(axes) for layout in layouts])
    return [
        Axis(f"{stem}{n}", size, {old: new.strides[n] for old, new in zip(layouts, merged)})
        for n, size in enumerate(merged[0].shape)
    ]


class _Nest:
    def __init__(self, loop: Loop, function: Function) -> None:
        order = terms.preferred_order([loop.value], len(loop.shape))
        self._loop, self._function = loop, function
        self._kept = merged_axes(loop, kept_axes(loop), "i")
        self._along = merged_axes(loop, [axis for axis in order if axis in loop.axes], "j")
        self._scopes = [Scope() for _ in range(len(self._kept) + 1)]
        #: The statements for one position of the kept axes.
        self._row = self._scopes[-1].lines
        self._totals: dict[Term, Value] = {}

    def write(self) -> list[str]:
        loop = self._loop
        for term in terms.walk(loop.value):
            if term.op == "reduce":
                self._reduce(term)
        if loop.kind == "cumulative":
            self._accumulate()
        else:
            self._sweep(loop.value, self._store, [] if loop.kind == "reduce" else self._along)
        return self._nested(self._kept, self._scopes)

    def _store(self, formulas: Formulas, value: str) -> list[str]:
        target, combine = self._loop.target, self._loop.combine
        if combine is None:
            return [formulas.store(target, value)]
        assert target.buffer is not None
        old = scalars.decode(formulas.element(target), target.buffer.dtype)
        combined = scalars.combine(combine, self._loop.value.dtype, "old", value)
        type = scalars.register_type(target.dtype)
        return [f"const {type} old = {old};", formulas.store(target, f"({combined})")]

    def _reduce(self, term: Term) -> None:
        total, count = self._start(term.detail, term), product(axis.size for axis in self._along)
        is_sum = term.detail == "add" and scalars.register_type(term.dtype) == "float"
        if is_sum and not le(count, _RUN).holds:
            part, done = self._start("add", term), self._function.new_name()
            self._row.append(f"uint32_t {done} = 0;")
            carry = f"if (++{done} % {_RUN} == 0) {total} += {part}, {part} = 0;"
            self._sweep(term.args[0], lambda _, x: [f"{part} += {x};", carry], self._along)
            self._row.append(f"{total} += {part};")
        else:
            self._sweep(
                term.args[0],
                lambda _, x: [f"{total} = {scalars.combine(term.detail, term.dtype, total, x)};"],
                self._along,
            )
        self._totals[term] = Value(total, len(self._kept))

    def _accumulate(self) -> None:
        target, value, combine = self._loop.target, self._loop.value, self._loop.combine
        assert combine is not None
        total = self._start(combine, value)

        def add(formulas: Formulas, x: str) -> list[str]:
            combined = scalars.combine(combine, value.dtype, total, x)
            return [f"{total} = {combined};", formulas.store(target, total)]

        self._sweep(value, add, self._along)

    def _start(self, combine: str, term: Term) -> str:
        name, first = self._function.new_name(), identity(combine, term.dtype)
        type = scalars.register_type(term.dtype)
        self._row.append(f"{type} {name} = {scalars.literal(first, term.dtype)};")
        return name

    def _sweep(
        self, term: Term, use: Callable[[Formulas, str], list[str]], along: Sequence[Axis]
    ) -> None:
        inner = [Scope() for _ in along]
        scopes = [*self._scopes, *inner]
        formulas = Formulas(self._function, [*self._kept, *along], scopes, self._totals)
        scopes[-1].lines.extend(use(formulas, formulas.value(term).name))
        self._row.extend(self._nested(along, [Scope(), *inner]))

    def _nested(self, axes: Sequence[Axis], scopes: Sequence[Scope]) -> list[str]:
        lines = scopes[-1].lines
        for axis, outer in zip(axes[::-1], scopes[-2::-1]):
            lines = [*outer.lines, *counted(axis.index, self._function.size(axis.size), lines)]
        return lines
