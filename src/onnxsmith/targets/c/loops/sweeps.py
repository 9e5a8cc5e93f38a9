"""The loops within one row: a sweep for each reduction, and one that stores the result."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import reduce

from onnxsmith.core.dtypes import FLOAT32, is_narrow_float
from onnxsmith.core.primitives import identity
from onnxsmith.schedule import terms
from onnxsmith.schedule.steps import Loop
from onnxsmith.schedule.terms import Term
from onnxsmith.shapes import bounds, le, product
from onnxsmith.targets.c import scalars
from onnxsmith.targets.c.loops.formulas import Body, Function
from onnxsmith.targets.c.target import Target
from onnxsmith.targets.c.text import indented

#: The most terms that are summed in one float32. Longer sums go on in a double.
_RUN = 1024
#: The most partial results of a reduction, with which it vectorises without reordering a sum.
_PARTIALS = 32
#: Columns whose results are kept on the stack at a time: with one sweep, with more, in firmware.
_WIDE_STRIP, _STRIP, _NARROW_STRIP = 1024, 128, 16

#: The statement that uses a sweep's value, from the body and the value's name.
Action = Callable[[Body, str], list[str]]


class Sweeps:
    """With columns, each result is an array for a strip of them. Without, it is a scalar."""

    def __init__(
        self, loop: Loop, function: Function, target: Target, has_all_columns: bool
    ) -> None:
        self._loop, self._function, self._nest = loop, function, function.nest
        self._reductions = [term for term in terms.walk(loop.value) if term.op == "reduce"]
        self._settled: dict[Term, str] = {}
        self._columns = ("strip", "end") if loop.axes else ("first", "last")
        is_one_sweep = len(self._reductions) + (loop.kind != "reduce") == 1
        self._strip = _NARROW_STRIP if not target.heap else _WIDE_STRIP if is_one_sweep else _STRIP
        # Known bounds let a compiler unroll, and keep the results in registers.
        if has_all_columns:
            self._columns = "0", function.argument(self._nest.columns)
            self._strip = bounds(self._nest.columns)[1] or 1

    def write(self) -> list[str]:
        lines = [line for term in self._reductions for line in self._reduce(term)]
        lines += getattr(self, f"_{self._loop.kind}_result")()
        if not (self._loop.axes and self._nest.has_columns):
            return lines
        if self._columns[0] == "0":
            return ["const int64_t strip = 0;", *lines]
        end = f"const int64_t end = size_min(strip + {self._strip}, last);"
        return _block(
            f"for (int64_t strip = first; strip < last; strip += {self._strip})", [end, *lines]
        )

    # The last sweep, for each kind of loop.

    def _store(self, body: Body, value: str) -> list[str]:
        return [body.store(self._loop.target, value)]

    def _map_result(self) -> list[str]:
        value, stored = self._loop.value, self._loop.target.buffer
        is_narrow = (
            stored is not None and stored.dtype == value.dtype and is_narrow_float(value.dtype)
        )
        if is_narrow and value.op == "cast" and value.args[0].dtype == FLOAT32:
            (value,) = value.args  # Storing rounds.
        return self._settle_rows(value) + self._along(self._innermost(value, self._store))

    def _reduce_result(self) -> list[str]:
        return self._once(self._loop.value, self._store)

    def _scatter_result(self) -> list[str]:
        loop = self._loop

        def update(body: Body, value: str) -> list[str]:
            assert loop.target.buffer is not None
            if not loop.combine:
                return self._store(body, value)
            old = scalars.decode(body.element(loop.target), loop.target.buffer.dtype)
            combined = scalars.combine(loop.combine, loop.value.dtype, "old", value)
            type = scalars.register_type(loop.target.dtype)
            return [f"const {type} old = {old};", *self._store(body, f"({combined})")]

        return self._innermost(loop.value, update, independent=False)

    def _cumulative_result(self) -> list[str]:
        value, combine = self._loop.value, self._loop.combine
        assert combine is not None
        type = scalars.register_type(value.dtype)
        wide = "double" if self._is_long_sum(combine, value) else type
        total, lines = self._declare(wide, "total", _identity(combine, value))

        def add(body: Body, name: str) -> list[str]:
            combined = scalars.combine(combine, value.dtype, total, name)
            return [f"{total} = {combined};", *self._store(body, f"({type}){total}")]

        return lines + self._along(self._innermost(value, add, independent=self._nest.has_columns))

    # Reductions.

    def _reduce(self, term: Term) -> list[str]:
        lines = self._settle_rows(term.args[0])
        name = f"r{len(self._settled)}"
        type, is_long = scalars.register_type(term.dtype), self._is_long_sum(term.detail, term)
        if self._nest.has_columns:
            result, start = self._declare(type, name, _identity(term.detail, term))
            lines += start + self._reduce_columns(term, result, is_long)
        else:
            result, start = self._declare(
                "double" if is_long else type, name, _identity(term.detail, term)
            )
            lines += start + self._along(self._reduce_run(term, result, is_long), self._clips(term))
            result = f"(float){result}" if is_long else result
        self._settled[term] = result
        return lines

    def _reduce_columns(self, term: Term, result: str, is_long: bool) -> list[str]:
        def add(body: Body, value: str) -> list[str]:
            return [f"{result} = {scalars.combine(term.detail, term.dtype, result, value)};"]

        inner = self._innermost(term.args[0], add, self._clips(term))
        if not is_long:
            return self._along(inner, self._clips(term))
        total, start = self._declare("double", "total", "0")
        inner += [
            f"if (++count % {_RUN} == 0)",
            f"    {self._each()} {total} += {result}, {result} = 0;",
        ]
        finish = f"{self._each()} {result} = (float)({total} + {result});"
        return _block(
            "", [*start, "uint64_t count = 0;", *self._along(inner, self._clips(term)), finish]
        )

    def _reduce_run(self, term: Term, result: str, is_long: bool) -> list[str]:
        """The innermost axis, in several partial results side by side."""
        clips, j, size = self._clips(term), self._nest.innermost, self._nest.along[-1]
        body = Body(self._function, self._settled, clips)
        value = body.value(term.args[0])
        start, stop = self._range(j, "0", self._function.argument(size), clips)

        def combined(a: str, b: str) -> str:
            return f"{a} = {scalars.combine(term.detail, term.dtype, a, b)};"

        def each(count: int) -> str:
            return f"for (int lane = 0; lane < {count}; lane++)"

        count = _PARTIALS if not isinstance(size, int) or size >= 4 * _PARTIALS else _PARTIALS // 4
        lines = [f"int64_t done = {start};"]
        if le(count, size).holds is not False:
            head = f"while (done + {count} <= stop)"
            step = [
                f"const int64_t {j} = done + lane;",
                f"(void){j};",
                *body.inside,
                combined("partial[lane]", value),
            ]
            limit = f"size_min(done + {_RUN * count}, stop)" if is_long else "stop"
            runs = [
                f"const int64_t limit = {limit};",
                f"{scalars.register_type(term.dtype)} partial[{count}];",
                f"{each(count)} partial[lane] = {_identity(term.detail, term)};",
                f"for (; done + {count} <= limit; done += {count})",
                *indented(_block(f"SMITH_UNROLL_VECTORS {each(count)}", step)),
            ]
            while (count := count // 2) >= 4:
                runs += [f"{each(count)} {combined('partial[lane]', f'partial[lane + {count}]')}"]
            runs += [f"{each(4)} {combined(result, 'partial[lane]')}"]
            lines += _block(head, runs)
        lines += _block(
            f"for (int64_t {j} = done; {j} < stop; {j}++)", [*body.inside, combined(result, value)]
        )
        # What was hoisted out of the loop must not read from an empty operand.
        guarded = _block(
            f"if ({' && '.join([*self._invariant(clips), f'{start} < stop'])})",
            body.outside + lines,
        )
        return _block("", [f"const int64_t stop = {stop};", *guarded])

    def _is_long_sum(self, combine: str, term: Term) -> bool:
        is_sum = combine == "add" and scalars.register_type(term.dtype) == "float"
        return is_sum and le(product(self._nest.along), _RUN).holds is not True

    def _settle_rows(self, root: Term) -> list[str]:
        """For a strip, compute once what follows from its reductions and is the same all along."""
        lines = []
        for term in self._row_values(root) if self._nest.has_columns and self._settled else ():
            name, type = f"r{len(self._settled)}", scalars.register_type(term.dtype)
            place = f"{name}[i - strip]"
            lines += [f"{type} {name}[{self._strip}];"]
            lines += self._once(term, lambda body, value: [f"{place} = {value};"])  # noqa: B023
            self._settled[term] = place
        return lines

    def _row_values(self, root: Term) -> list[Term]:
        moving, derived, order = set[Term](), set(self._settled), list(self._unsettled(root))
        for term in order:
            if moving.intersection(term.args) or any(
                n[0] == "j" for n in self._function.strides(term)
            ):
                moving.add(term)
            elif derived.intersection(term.args):
                derived.add(term)
        read = {arg for term in moving for arg in term.args}
        return [term for term in order if term in derived and term in read]

    def _unsettled(self, root: Term) -> Iterator[Term]:
        """The terms that a sweep computes, operands first."""
        needed, order = {root}, terms.walk(root)
        for term in reversed(order):
            if term in needed and term not in self._settled:
                needed.update(term.args)
        return (term for term in order if term in needed and term not in self._settled)

    # Loops.

    def _declare(self, type: str, name: str, start: str) -> tuple[str, list[str]]:
        if not self._nest.has_columns:
            return name, [f"{type} {name} = {start};"]
        place = f"{name}[i - strip]"
        return place, [f"{type} {name}[{self._strip}];", f"{self._each()} {place} = {start};"]

    def _each(self) -> str:
        return "for (int64_t i = {}; i < {}; i++)".format(*self._columns)

    def _once(self, term: Term, action: Action) -> list[str]:
        """For what is the same all along a row."""
        body = Body(self._function, self._settled)
        done = action(body, body.value(term))
        if not self._nest.has_columns:
            return _block("", body.outside + done)
        return _block(
            "", [*body.outside, "SMITH_INDEPENDENT", *_block(self._each(), body.inside + done)]
        )

    def _along(self, lines: list[str], clips: Sequence[Term] = ()) -> list[str]:
        """The loops around the innermost one."""
        outer = self._nest.along if self._nest.has_columns else self._nest.along[:-1]
        for axis, size in reversed(list(enumerate(outer))):
            start, stop = self._range(j := f"j{axis}", "0", self._function.argument(size), clips)
            lines = _block(f"for (int64_t {j} = {start}; {j} < {stop}; {j}++)", lines)
        return lines

    def _innermost(
        self, root: Term, action: Action, clips: Sequence[Term] = (), independent: bool = True
    ) -> list[str]:
        """Where there are masks, the interior gets a loop that tests none."""
        name = self._nest.innermost
        ends = (
            self._columns if name == "i" else ("0", self._function.argument(self._nest.along[-1]))
        )

        def loop(
            start: str, stop: str, assumed: Sequence[Term], skip: Sequence[str] = ()
        ) -> list[str]:
            body = Body(self._function, self._settled, assumed)
            done = action(body, body.value(root))
            pragma = ["SMITH_INDEPENDENT"] * (independent and not skip)
            head = f"for (int64_t {name} = {start}; {name} < {stop}; {name}++)"
            return [*body.outside, *pragma, *_block(head, [*skip, *body.inside, *done])]

        tests = clips or self._as_ranges([t for t in self._unsettled(root) if t.op == "inside"])
        if not tests:
            may_be_empty = name != "i" and le(1, self._nest.along[-1]).holds is not True
            lines = loop(*ends, ())
            return (
                _block(f"if ({ends[1]} > 0)" if may_be_empty else "", lines)
                if self._loop.axes
                else lines
            )
        start, stop = self._range(name, *ends, tests)
        holds = self._invariant(tests) if clips else self._outside_loop(tests)
        lines = [f"const int64_t from = {start}, to = {stop};"]
        lines += [f"const bool has_interior = {' && '.join([*holds, 'from < to'])};"]
        interior = loop("from", "to", tests)
        if clips:
            return _block("", lines + _block("if (has_interior)", interior))
        skip = _block(
            f"if (has_interior && {name} == from)", [*interior, f"{name} = to - 1;", "continue;"]
        )
        return _block("", lines + _block(f"if ({ends[0]} < {ends[1]})", loop(*ends, (), skip)))

    # Masks as the ranges of variables.

    def _clips(self, reduction: Term) -> Sequence[Term]:
        """The tests outside which an element adds nothing, so that the loops can leave it out."""
        (value,) = reduction.args
        if value.op != "masked" or (fill := value.args[0]).op != "literal":
            return ()
        adds_nothing = fill.detail == identity(reduction.detail, value.dtype)
        return self._as_ranges(value.args[1:]) if adds_nothing else ()

    def _variable_of(self, test: Term) -> str | None:
        """The innermost that it moves with, of those that a sweep walks."""
        return next(
            (n for n in reversed(self._function.strides(test)) if n == "i" or n[0] == "j"), None
        )

    def _as_ranges(self, tests: Sequence[Term]) -> list[Term]:
        """All of these if each is a range of its variable, or else none."""
        steps = [
            self._function.strides(test).get(self._variable_of(test) or "", 1) for test in tests
        ]
        return list(tests) if all(isinstance(step, int) and step > 0 for step in steps) else []

    def _range(self, name: str, start: str, stop: str, tests: Sequence[Term]) -> tuple[str, str]:
        own = [test for test in tests if self._variable_of(test) == name]
        ranges = [self._function.where_inside(test, name) for test in own]
        start = reduce(lambda a, b: f"size_max({a}, {b[0]})", ranges, start)
        return start, reduce(lambda a, b: f"size_min({a}, {b[1]})", ranges, stop)

    def _invariant(self, tests: Sequence[Term]) -> list[str]:
        """The conditions that no loop's range takes care of."""
        return [self._function.is_inside(t) for t in tests if not self._variable_of(t)]

    def _outside_loop(self, tests: Sequence[Term]) -> list[str]:
        others = (test for test in tests if self._variable_of(test) != self._nest.innermost)
        return list(map(self._function.is_inside, others))


def _identity(combine: str, term: Term) -> str:
    return scalars.literal(identity(combine, term.dtype), term.dtype)


def _block(head: str, lines: Sequence[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *indented(lines), "}"]
