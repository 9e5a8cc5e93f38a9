"""Writes a `Loop` as the body of a C function, in a form that C compilers vectorise.

Every loop is cut the same way: `rows` are walked one by one, the axes `along` are combined, and
`columns` is the innermost run. A caller may ask for any block of rows and columns, which is how
threads share a loop and how an epilogue follows its kernel.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from onnxsmith.core.primitives import identity
from onnxsmith.shapes import Dim, Layout, Shape, le, merge_axes, product
from onnxsmith.targets.c import scalars, terms
from onnxsmith.targets.c.steps import Loop
from onnxsmith.targets.c.terms import Buffer, Term
from onnxsmith.targets.c.text import indented

#: Partial results that a reduction keeps, so that it vectorises without reordering a sum.
_PARTIALS = 32
_SHORT_AXIS = 8
#: The most terms that are summed in one float32. Longer sums go on in a double.
_RUN = 1024
#: Columns whose long sums are kept on the stack at a time.
_STRIP = 256
#: Cycles for an element, roughly, where they are more than a vectorised addition's.
_COSTS = {
    "exp": 2.0,
    "tanh": 2.0,
    "erf": 2.0,
    "sigmoid": 2.5,
    "div": 0.7,
    "sqrt": 0.8,
    "index": 1,
    "normal_cdf": 1.5,
}
_LIBRARY_CALLS = {"pow", "log", "log1p", "expm1", "rem", "mod", "normal", "sinh", "cosh"} | {
    form.format(name) for name in ("sin", "cos", "tan") for form in ("{}", "a{}", "a{}h")
}


@dataclass(frozen=True)
class Address:
    buffer: Buffer
    offset: Dim


@dataclass(frozen=True)
class Context:
    """The caller's context, for reporting a bad index."""


#: What a loop's function is given: a string is the start of an error message.
Argument: TypeAlias = "Address | Dim | str | Context"


@dataclass(frozen=True)
class Code:
    """Loops that differ only in their arguments have the same `body`."""

    body: tuple[str, ...]
    arguments: tuple[Argument, ...]
    rows: Dim
    columns: Dim
    cycles: float
    #: How many elements each pair of a row and a column stands for.
    along: Dim


def write_loop(loop: Loop, *, as_epilogue: bool = False) -> Code:
    groups = _epilogue_axes(loop) if as_epilogue else _axes(loop)
    return _Writer(loop, groups).write()


def _epilogue_axes(loop: Loop) -> tuple[list[int], ...]:
    return list(range(len(loop.shape) - 1)), [], [len(loop.shape) - 1]


def _axes(loop: Loop) -> tuple[list[int], ...]:
    """The axes that are rows, those that are combined, and those that are columns."""
    assert loop.target.layout is not None
    rank = len(loop.shape)
    if loop.kind == "map":
        order = terms.storage_order(loop.target.layout)
    elif loop.kind == "scatter":
        order = list(range(rank))
    else:
        order = terms.preferred_order([loop.value], rank)
    along = [axis for axis in order if axis in loop.axes]
    moving = [axis for axis in order if loop.shape[axis] != 1]
    kept = [axis for axis in moving if axis not in along]
    if loop.kind in ("argreduce", "cumulative") or not moving or moving[-1] in along:
        return kept, along, []
    inner = _last_run(loop, kept)
    if _is_short(loop, inner) and loop.kind != "scatter":
        # Such as three colour channels: better a strided run than a very short one.
        if along:
            return kept, along, []
        outer = _last_run(loop, kept[: -len(inner)])
        inner = outer if outer and not _is_short(loop, outer) else inner
    return [axis for axis in kept if axis not in inner], along, inner


def _is_short(loop: Loop, axes: Sequence[int]) -> bool:
    return terms.typical(product(loop.shape[axis] for axis in axes)) < _SHORT_AXIS


def _last_run(loop: Loop, axes: list[int]) -> list[int]:
    """The longest tail of these axes that every operand walks as one."""
    layouts = terms.layouts(loop.target, loop.value)
    start = max(len(axes) - 1, 0)
    while start and len(_merged(layouts, axes[start - 1 :])[0].shape) == 1:
        start -= 1
    return axes[start:]


def _merged(layouts: Sequence[Layout], axes: Sequence[int]) -> list[Layout]:
    return merge_axes([layout.transpose(axes) for layout in layouts])


def _marking_unused(body: list[str]) -> tuple[str, ...]:
    """An index into an axis of one element is checked, and then nothing reads it."""
    uses = Counter(re.findall(r"\w+", " ".join(body)))
    declared = (re.match(r" *const \w+ (\w+) = ", line) for line in body)
    return tuple(
        f"{line} (void){name[1]};" if name and uses[name[1]] == 1 else line
        for line, name in zip(body, declared)
    )


class _Writer:
    def __init__(self, loop: Loop, groups: tuple[list[int], ...]) -> None:
        self.loop = loop
        layouts = terms.layouts(loop.target, loop.value)
        rows, along, columns = (_merged(layouts, axes) for axes in groups)
        self.rows, self.along = rows[0].shape, along[0].shape
        if loop.axes and not self.along:
            self.along = (1,)
        self.columns = product(columns[0].shape)
        self.has_columns = bool(groups[2]) or not loop.axes
        #: For each layout, the stride of each loop variable.
        self.strides = {
            layout: {f"i{n}": stride for n, stride in enumerate(row.strides)}
            | {f"j{n}": stride for n, stride in enumerate(combined.strides)}
            | dict(zip("i", column.strides))
            for layout, row, combined, column in zip(layouts, rows, along, columns)
        }
        self.inner = "i" if self.has_columns else f"j{len(self.along) - 1}"
        self.arguments: dict[Argument, str] = {}
        self.declarations: list[str] = []
        #: The statements before the innermost loop, and those in it.
        self.outside: list[str] = []
        self.inside: list[str] = []
        self.names: dict[Term, str] = {}
        self.varying: set[str] = set()
        self.known: dict[tuple[str, str], str] = {}

    def write(self) -> Code:
        loop = self.loop
        if loop.target.buffer is not None and loop.target.layout is not None:
            self.argument(Address(loop.target.buffer, loop.target.layout.offset), writable=True)
        for term in terms.walk(*loop.target.args, loop.value):
            self.names[term] = self.compute(term)
        row = [*self.row_indices(), *getattr(self, loop.kind)(self.names[loop.value])]
        unused = [] if self.has_columns else ["(void)first, (void)last;"]
        staged = any(term.op == "sums" for term in self.names)
        head = f"for (; row < row_end; row++{', sums += stride' * staged}) {{"
        body = [*self.declarations, *unused, head, *indented(row), "}"]
        cycles = sum(
            20 if term.op in _LIBRARY_CALLS else _COSTS.get(term.op, 0.15)
            for term in terms.walk(loop.target, loop.value)
        )
        arguments, rows, along = tuple(self.arguments), product(self.rows), product(self.along)
        return Code(_marking_unused(body), arguments, rows, self.columns, round(cycles, 1), along)

    def argument(self, value: Argument, writable: bool = False) -> str:
        if isinstance(value, int):
            return str(value)
        if value not in self.arguments:
            index = len(self.arguments)
            if isinstance(value, Address):
                name, element = f"p{index}", scalars.memory_type(value.buffer.dtype)
                line = f"const {element} *{name} = values[{index}].data;"
                if writable:
                    line = f"{element} *{name} = ({element} *)values[{index}].data;"
            elif isinstance(value, str | Context):
                name = f"e{index}"
                line = f"const void *{name} = values[{index}].data;"
            else:
                name = f"n{index}"
                line = f"const int64_t {name} = values[{index}].size;"
            self.arguments[value] = name
            self.declarations.append(line)
        return self.arguments[value]

    def row_indices(self) -> list[str]:
        lines, rest = [], "row"
        for axis in reversed(range(1, len(self.rows))):
            size = self.argument(self.rows[axis])
            lines.append(f"const int64_t i{axis} = {rest} % {size};")
            rest += f" / {size}"
        return [f"const int64_t i0 = {rest};", *reversed(lines)] if self.rows else []

    def address(self, term: Term) -> str:
        assert term.layout is not None
        strides = [*self.strides[term.layout].items()]
        strides += zip((self.names[arg] for arg in term.args), term.detail or ())
        parts = [
            name if stride == 1 else f"{name} * {self.argument(stride)}"
            for name, stride in strides
            if stride != 0
        ]
        if term.buffer is None and term.layout.offset != 0:
            parts.append(self.argument(term.layout.offset))
        return " + ".join(parts) or "0"

    def element(self, term: Term) -> str:
        assert term.buffer is not None and term.layout is not None
        return f"{self.argument(Address(term.buffer, term.layout.offset))}[{self.address(term)}]"

    def compute(self, term: Term) -> str:
        if term.op == "literal":
            text = scalars.literal(term.detail, term.dtype)
        elif term.buffer is not None:
            text = scalars.decode(self.element(term), term.buffer.dtype)
        elif term.op == "sums":
            text = "sums[i - first]"
        elif term.op == "position":
            text = self.address(term)
        elif term.op == "index":
            size, place = map(self.argument, term.detail)
            context = self.argument(Context())
            text = f"smith_index({context}, {self.names[term.args[0]]}, {size}, {place})"
        else:
            text = scalars.apply(term, [self.names[arg] for arg in term.args])
        type = scalars.register_type(term.dtype)
        if term.op == "literal" and type == "float" and not text.endswith(")"):
            return text
        if (type, text) not in self.known:
            self.known[type, text] = name = f"v{len(self.known)}"
            moves = term.layout is not None and self.strides[term.layout].get(self.inner, 0) != 0
            moves |= term.op == "sums"
            if moves or any(self.names[arg] in self.varying for arg in term.args):
                self.varying.add(name)
            lines = self.inside if name in self.varying else self.outside
            lines.append(f"const {type} {name} = {text};")
        return self.known[type, text]

    def assign(self, value: str) -> str:
        target = self.loop.target
        assert target.buffer is not None
        return f"{self.element(target)} = {scalars.encode(value, target.buffer.dtype)};"

    def combined(self, a: str, b: str) -> str:
        assert self.loop.combine is not None
        return scalars.combine(self.loop.combine, self.loop.value.dtype, a, b)

    def start(self) -> tuple[str, str]:
        """The type and the first value of an accumulator."""
        dtype = self.loop.value.dtype
        value = identity(self.loop.combine or "add", dtype)
        return scalars.register_type(dtype), scalars.literal(value, dtype)

    def is_long_sum(self) -> bool:
        is_sum = self.loop.combine == "add" and self.start()[0] == "float"
        return is_sum and le(product(self.along), _RUN).holds is not True

    def over_columns(self, *lines: str, independent: bool = True) -> list[str]:
        pragma = ["SMITH_INDEPENDENT"] if independent else []
        return [*pragma, "for (int64_t i = first; i < last; i++) {", *indented(lines), "}"]

    def over(self, sizes: Shape, lines: list[str]) -> list[str]:
        for axis, size in reversed(list(enumerate(sizes))):
            head = f"for (int64_t j{axis} = 0; j{axis} < {self.argument(size)}; j{axis}++) {{"
            lines = [head, *indented(lines), "}"]
        return lines

    def accumulate(self, value: str) -> list[str]:
        target = self.loop.target
        assert target.buffer is not None
        old = scalars.decode(self.element(target), target.buffer.dtype)
        type = scalars.register_type(target.dtype)
        return [f"const {type} old = {old};", self.assign(f"({self.combined('old', value)})")]

    def unless_empty(self, lines: list[str]) -> list[str]:
        """What was hoisted out of the innermost loop must not read from an empty operand."""
        size = self.along[-1]
        if not self.outside or (isinstance(size, int) and size):
            return [*self.outside, *lines]
        return [f"if ({self.argument(size)} > 0) {{", *indented([*self.outside, *lines]), "}"]

    def map(self, value: str) -> list[str]:
        return [*self.outside, *self.over_columns(*self.inside, self.assign(value))]

    def scatter(self, value: str) -> list[str]:
        store = self.accumulate(value) if self.loop.combine else [self.assign(value)]
        return [*self.outside, *self.over_columns(*self.inside, *store, independent=False)]

    def reduce(self, value: str) -> list[str]:
        type, start = self.start()
        if self.has_columns and self.is_long_sum():
            return self.long_column_sums(value)
        if self.has_columns:
            add = [*self.outside, *self.over_columns(*self.inside, *self.accumulate(value))]
            return [*self.over_columns(self.assign(start)), *self.over(self.along, add)]
        size, j = self.argument(self.along[-1]), self.inner
        add_one = [*self.inside, f"total = {self.combined('total', value)};"]
        if terms.typical(self.along[-1]) < _PARTIALS:
            head = f"for (int64_t {j} = 0; {j} < {size}; {j}++) {{"
            lines = [head, *indented(add_one), "}"]
        else:
            each = f"for (int lane = 0; lane < {_PARTIALS}; lane++)"
            end = "end" if self.is_long_sum() else size
            lines = [
                f"{type} partial[{_PARTIALS}];",
                f"{each} partial[lane] = {start};",
                f"for (; done + {_PARTIALS} <= {end}; done += {_PARTIALS})",
                f"    {each} {{",
                f"        const int64_t {j} = done + lane;",
                f"        (void){j};",
                *indented(indented(self.inside)),
                f"        partial[lane] = {self.combined('partial[lane]', value)};",
                "    }",
                *(
                    f"for (int lane = 0; lane < {half}; lane++) partial[lane] = "
                    f"{self.combined('partial[lane]', f'partial[lane + {half}]')};"
                    for half in (_PARTIALS // 2, _PARTIALS // 4, _PARTIALS // 8)
                ),
                f"for (int lane = 0; lane < {_PARTIALS // 8}; lane++)",
                f"    total = {self.combined('total', 'partial[lane]')};",
            ]
            if self.is_long_sum():
                run = f"const int64_t end = size_min(done + {_RUN * _PARTIALS}, {size});"
                lines = [f"while (done + {_PARTIALS} <= {size}) {{", *indented([run, *lines]), "}"]
            rest = f"for (int64_t {j} = done; {j} < {size}; {j}++) {{"
            lines = ["int64_t done = 0;", *lines, rest, *indented(add_one), "}"]
        lines = self.over(self.along[:-1], self.unless_empty(lines))
        total = "double" if self.is_long_sum() else type
        return [f"{total} total = {start};", *lines, self.assign(f"({type})total")]

    def long_column_sums(self, value: str) -> list[str]:
        each = "for (int64_t i = strip; i < end; i++)"
        run, total = "runs[i - strip]", "totals[i - strip]"
        add = [*self.outside, f"{each} {{", *indented([*self.inside, f"{run} += {value};"]), "}"]
        add += [f"if (++terms % {_RUN} == 0)", f"    {each} {total} += {run}, {run} = 0;"]
        lines = [
            f"const int64_t end = size_min(strip + {_STRIP}, last);",
            f"float runs[{_STRIP}];",
            f"double totals[{_STRIP}];",
            "uint64_t terms = 0;",
            f"{each} {total} = {run} = 0;",
            *self.over(self.along, add),
            f"{each} {self.assign(f'(float)({total} + {run})')}",
        ]
        return [
            f"for (int64_t strip = first; strip < last; strip += {_STRIP}) {{",
            *indented(lines),
            "}",
        ]

    def argreduce(self, value: str) -> list[str]:
        type, start = self.start()
        better = f"{value} {'>' if self.loop.combine == 'max' else '<'} best"
        if type in ("float", "double"):
            better += f" || ({value} != {value} && best == best)"
        step = [*self.inside, f"if ({better}) best = {value}, place = j0;"]
        lines = self.unless_empty(self.over(self.along, step))
        return [f"{type} best = {start};", "int64_t place = 0;", *lines, self.assign("place")]

    def cumulative(self, value: str) -> list[str]:
        type, start = self.start()
        step = [
            *self.inside,
            f"total = {self.combined('total', value)};",
            self.assign(f"({type})total"),
        ]
        type = "double" if self.is_long_sum() else type
        return [f"{type} total = {start};", *self.unless_empty(self.over(self.along, step))]
