"""Branches and loops.

    if(condition, *captured; then, otherwise)
        Both graphs take the captured values.
    loop(proceed, *carried, *captured; body, carried, trips)
        The body takes (step, *carried, *captured) and gives (proceed, *carried, *stacked). It runs
        while `proceed`, at most `trips` times unless that is None. The results are the last
        carried values, then each stacked value with a new first axis.

A size that differs between branches or between steps is a fresh symbol that the node binds.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

from onnxsmith import shapes
from onnxsmith.core import facts, ops
from onnxsmith.core.builder import Builder, current
from onnxsmith.core.dtypes import BOOL, INT64
from onnxsmith.core.graph import TensorType, TupleType
from onnxsmith.core.tensor import SIZE_LIMIT, Tensor, as_tensor, emit, needs_value
from onnxsmith.errors import ShapeError
from onnxsmith.shapes import Dim, Shape

#: The most steps of a loop that is traced step by step.
MOST_UNROLLED = 1024


@dataclass(frozen=True)
class Branch:
    """A traced branch: a child of the current builder, and the results."""

    builder: Builder
    results: Sequence[Tensor]


@dataclass(frozen=True)
class Iteration:
    """What one turn of a loop gives."""

    carried: Sequence[Tensor]
    stacked: Sequence[Tensor] = ()
    proceed: Tensor | bool = True


def cond(
    condition: Tensor,
    then: Callable[[], Sequence[Tensor]],
    otherwise: Callable[[], Sequence[Tensor]],
) -> list[Tensor]:
    """Run one of two functions. A branch that a constant condition rules out is not traced."""
    if condition.is_constant:
        return list((then if condition.value().item() else otherwise)())
    branches = []
    for function in then, otherwise:
        with Builder(current()) as builder:
            branches.append(Branch(builder, function()))
    return join(condition, *branches)


def join(condition: Tensor, then: Branch, otherwise: Branch) -> list[Tensor]:
    """The results of whichever traced branch the condition picks."""
    builder, condition = current(), condition.reshape([])
    if len(then.results) != len(otherwise.results):
        raise ShapeError("the branches give different numbers of results")
    local = then.builder.binders.keys() | otherwise.builder.binders.keys()
    flag = condition.node.params["values"][0] if condition.node.op == "sizes" else None
    fresh: dict[tuple[Dim, Dim], Dim] = {}

    def merge(a: Dim, b: Dim, flag: Dim | None = None) -> Dim:
        if local.isdisjoint(shapes.symbols_of([a, b])):
            if a == b:
                return a
            if flag is not None:
                return b + flag * (a - b)
        if (a, b) not in fresh:
            fresh[a, b] = builder.fresh_symbol(0, SIZE_LIMIT)
        return fresh[a, b]

    types = []
    for a, b in zip(then.results, otherwise.results):
        if a.dtype != b.dtype:
            raise ShapeError(f"the branches give {a.node.type} and {b.node.type}")
        if a.rank != b.rank:
            raise needs_value(condition.node)
        shape = tuple(merge(*pair, flag) for pair in zip(a.shape, b.shape))
        if ops.has_long_product(shape):
            shape = tuple(map(merge, a.shape, b.shape))
        types.append(TensorType(a.dtype, shape))
    outputs = [[side.builder.capture(x.node) for x in side.results] for side in (then, otherwise)]
    captured = list(then.builder.captures | otherwise.builder.captures)
    node = emit(
        "if",
        condition,
        *captured,
        then=then.builder.finish(outputs[0], captured),
        otherwise=otherwise.builder.finish(outputs[1], captured),
        type=TupleType(tuple(types)),
        binds=tuple(sorted(shapes.symbols_of(fresh.values()))),
    )
    return ops.items(node)


def loop(
    body: Callable[[Tensor, list[Tensor]], Iteration],
    carried: Sequence[Tensor],
    trips: Dim | None = None,
    proceed: Tensor | bool = True,
    changing: set[tuple[int, int]] | None = None,
) -> tuple[list[Tensor], list[Tensor]]:
    """Call `body(step, carried)` repeatedly. Returns the last carried and the stacked values.

    The body is traced again, with wider sizes, until what it carries keeps its type. `changing`
    collects the carried values and axes that had to be widened; pass it again to save those traces.
    """
    is_short = isinstance(trips, int) and 0 < trips <= MOST_UNROLLED
    if current().trace.unrolls and is_short and proceed is True:
        steps = [Iteration(carried)]
        for index in range(cast(int, trips)):
            steps.append(body(as_tensor(index, INT64), list(steps[-1].carried)))
        if all(step.proceed is True for step in steps):
            columns = zip(*(step.stacked for step in steps[1:]))
            return list(steps[-1].carried), list(map(ops.stack, columns))
    outer, start = current(), as_tensor(proceed).reshape([])
    changing = set() if changing is None else changing

    def widened() -> list[TensorType]:
        def size(index: int, axis: int, dim: Dim) -> Dim:
            return outer.fresh_symbol(0, SIZE_LIMIT) if (index, axis) in changing else dim

        return [
            TensorType(x.dtype, tuple(size(index, *item) for item in enumerate(x.shape)))
            for index, x in enumerate(carried)
        ]

    while True:
        with Builder(outer) as inner:
            counter = Tensor(inner.input(TensorType(INT64, ())))
            state = [Tensor(inner.input(type)) for type in widened()]
            step = body(counter, list(state))
            again = as_tensor(step.proceed).reshape([])
        if not (changed := _changes(state, step.carried) - changing):
            break
        changing |= changed
    if start.dtype != BOOL or again.dtype != BOOL:
        raise ShapeError("the condition of a loop must be boolean")

    types = widened()
    fresh = [types[index].shape[axis] for index, axis in changing]
    renamed: dict[Dim | None, Dim] = {}

    def outside(dim: Dim | None) -> Dim:
        """A size of a stacked value, as the outer graph knows it. None is an unknown count."""
        if dim is not None and inner.binders.keys().isdisjoint(shapes.symbols_of([dim])):
            return dim
        if dim not in renamed:
            renamed[dim] = outer.fresh_symbol(0, SIZE_LIMIT)
        return renamed[dim]

    runs_out = all(flag.is_constant and flag.value() for flag in (start, again))
    count = shapes.maximum(trips, 0) if runs_out and trips is not None else None
    types += [TensorType(x.dtype, tuple(map(outside, (count, *x.shape)))) for x in step.stacked]
    graph = inner.finish([x.node for x in (again, *step.carried, *step.stacked)])
    node = emit(
        "loop",
        start,
        *carried,
        *inner.captures,
        body=graph,
        carried=len(carried),
        trips=trips,
        type=TupleType(tuple(types)),
        binds=tuple(sorted(shapes.symbols_of([*fresh, *renamed.values()]))),
    )
    results = ops.items(node)
    final, stacked = results[: len(carried)], results[len(carried) :]
    if count is None or not changing:
        return final, stacked
    steady, ran = _steady_sizes(carried, state, step.carried), shapes.ge(count, 1)

    def known(x: Tensor, inside: Shape, unrun: Shape | None) -> Tensor:
        """The result with a formula for each size that is the same after every step."""
        shape = list(x.shape)
        for axis, size in enumerate(map(steady, inside), x.rank - len(inside)):
            if size is not None:
                shape[axis] = size if unrun is None else shapes.choose(ran, size, unrun[axis])
        return x if tuple(shape) == x.shape else emit("reshape", x, shape=tuple(shape))

    return (
        [known(x, last.shape, first.shape) for x, last, first in zip(final, step.carried, carried)],
        [known(x, row.shape, None) for x, row in zip(stacked, step.stacked)],
    )


def _steady_sizes(
    initial: Sequence[Tensor], before: Sequence[Tensor], after: Sequence[Tensor]
) -> Callable[[Dim], Dim | None]:
    """From a size in the body to its value in every step, or to None if that may change.

    A carried size may settle in the first step, as when it is broadcast.
    """
    first, following = {}, {}
    for tensors in zip(initial, before, after):
        for start, own, end in zip(*(x.shape for x in tensors)):
            if own != start and (name := shapes.symbol_name(own)):
                first[name], following[name] = start, end
    second = {name: shapes.substitute(end, first) for name, end in following.items()}
    settled = {
        name
        for name, end in following.items()
        if shapes.symbols_of([end]) & first.keys() <= {name}
        and shapes.substitute(end, second) == second[name]
        and _is_known_here(second[name])
    }

    def steady(size: Dim) -> Dim | None:
        if not shapes.symbols_of([size]) & first.keys() <= settled:
            return None
        early, late = (shapes.substitute(size, sizes) for sizes in (first, second))
        return early if early == late and _is_known_here(early) else None

    return steady


def _is_known_here(size: Dim) -> bool:
    return all(map(current().sees, shapes.symbols_of([size])))


def bounded_counter(step: Tensor, trips: Dim | None) -> Tensor:
    """In a loop's body: the step as a size, which is known to be from 0 to `trips - 1`."""
    if step.is_constant:
        return step
    high = SIZE_LIMIT if trips is None else min(max(shapes.bounds(trips)[1] - 1, 0), SIZE_LIMIT)
    counter = current().fresh_symbol(0, high)
    (name,) = counter.symbols
    emit("size", step, binds=(name,), low=0, high=high)
    if trips is not None:
        facts.assume_below(name, trips)
    return as_tensor(counter)


def _changes(before: Sequence[Tensor], after: Sequence[Tensor]) -> set[tuple[int, int]]:
    """The carried values and their axes whose size one step may change."""
    if len(before) != len(after):
        raise ShapeError(f"a loop takes {len(before)} carried values and gives {len(after)}")
    changes = set()
    for index, (old, new) in enumerate(zip(before, after)):
        if old.dtype != new.dtype or old.rank != new.rank:
            raise ShapeError(f"a loop turns a carried {old.node.type} into {new.node.type}")
        changes |= {(index, axis) for axis in range(old.rank) if old.shape[axis] != new.shape[axis]}
    return changes
