"""Tensors whose rank differs from call to call, as after a Squeeze without axes.

A node that needs to know whether a size is 1 is traced for both answers. Most often one answer
cannot run, or both give one rank, and that settles it. Until then the result is an `Either`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from onnxsmith import shapes
from onnxsmith.core import control, facts, ops
from onnxsmith.core.builder import Builder, current
from onnxsmith.core.contents import dims_of
from onnxsmith.core.dtypes import INT64
from onnxsmith.core.graph import Node, Requirement
from onnxsmith.core.tensor import Tensor, as_tensor, emit, needs_value
from onnxsmith.errors import ShapeError
from onnxsmith.operators.forms import common_form
from onnxsmith.operators.values import Case, Either, Reshaped, Value, describe
from onnxsmith.shapes import Condition, Dim, Shape

#: How many sizes one node may ask about. Each doubles its cases.
MOST_QUESTIONS = 5


@dataclass(frozen=True)
class Side:
    """What was traced for one answer, in a child of the current builder."""

    builder: Builder
    values: Sequence[Value]


def chosen(value: Value) -> Value:
    """The case that holds in the current graph. Raises `Undecided` if several may."""
    if not isinstance(value, Either):
        return value
    case: Case = value
    while isinstance(case, Either):
        case = case.if_one if facts.is_one(case.size) else case.otherwise
    return _reshaped(case.data, case.shape)


def without_ones(x: Tensor) -> Tensor | Either:
    """Where too many axes may be 1 to ask about each, it has a case for each rank instead."""
    if len({size for size in x.shape if facts.known_to_be_one(size) is None}) <= MOST_QUESTIONS:
        return x.squeeze(*(axis for axis, size in enumerate(x.shape) if facts.is_one(size)))
    sizes = ops.from_dims(x.shape)
    stays = (sizes != 1).cast(INT64)
    is_at = ops.cumulative("add", stays, 0) == ops.iota(x.rank)[:, None] + 1
    formulas = (ops.sum(ops.where(is_at, sizes - 1, 0), 1) + 1).dims(low=0)
    kept = list(map(ops.as_symbol, formulas))  # Their product would have too many terms.
    rank = ops.as_symbol(ops.sum(stays, 0).dim(0))

    def between(least: int, most: int) -> Case:
        if least == most:
            return Reshaped(x, tuple(kept[:least]))
        middle = (least + most) // 2
        is_low = shapes.indicator(shapes.ge(middle, rank))
        low, high = between(least, middle), between(middle + 1, most)
        return Either(x.dtype, size=is_low, if_one=low, otherwise=high)

    cases = between(sum(facts.known_to_be_one(size) is False for size in x.shape), x.rank)
    assert isinstance(cases, Either)
    return cases


def fork(size: Dim, trace: Callable[[], list[Value]], lenient: bool) -> list[Value]:
    """The results of `trace`, which needs to know whether this size is 1."""
    sides = []
    for answer in True, False:
        try:
            with Builder(current()) as builder:
                facts.assume_one(size, answer)
                sides.append(Side(builder, trace()))
        except ShapeError as error:
            ops.require(_is(size, not answer), str(error).splitlines()[0])
            facts.assume_one(size, not answer)
            return trace()
    one, other = sides
    if _covers(other, one, size):
        facts.assume_one(size, False)
        try:
            general = trace()
        finally:
            facts.assume_one(size, None)
        return [_on_same_data(size, *pair) for pair in zip(one.values, general)]
    # Sizes and axes that are worked out from a rank are worth more as they are than joined.
    return join(as_tensor(size) == 1, one, other, lenient, size, keep_known=not lenient)


def join(
    condition: Tensor,
    then: Side,
    otherwise: Side,
    lenient: bool = False,
    size: Dim | None = None,
    keep_known: bool = False,
) -> list[Value]:
    """The values of the side that the condition picks. It says that `size`, if given, is 1."""
    exits = _Exits(then.builder, otherwise.builder)
    asked = cache(lambda: _size_behind(condition, then, otherwise) if size is None else size)

    def plan(a: Value, b: Value) -> Callable[[], Value]:
        if isinstance(a, Tensor) and isinstance(b, Tensor) and a.rank == b.rank:
            if size is not None and not (keep_known and _is_known(a) and _is_known(b)):
                with then.builder:
                    a = _reshaped(a, _respelt(a.shape, b.shape, size))
            elif keep_known:
                return exits.either(asked(), a, b)
        elif isinstance(a, Tensor | Either) and isinstance(b, Tensor | Either):
            if a.dtype != b.dtype:
                raise ShapeError(f"one value cannot be both {describe(a)} and {describe(b)}")
            return exits.either(asked(), a, b)
        return exits.in_one_form(a, b, None if lenient else condition)

    plans = [plan(a, b) for a, b in zip(then.values, otherwise.values)]
    if exits.bypassed or size is not None:
        # The branch may end up dead, and with it the requirements that it would have tested.
        for side, answer in (then, True), (otherwise, False):
            for item in side.builder.requirements:
                if exits.local.isdisjoint(item.condition.symbols):
                    either = _is(asked(), not answer) | item.condition
                    if not either.holds:
                        current().add_requirement(replace(item, condition=either))
    exits.close(condition)
    return [finish() for finish in plans]


def merged(value: Value) -> Value:
    """A plain tensor in place of cases that all have one rank."""
    if isinstance(value, Either) and len(ranks := value.ranks) == 1:
        return with_rank(value, *ranks)
    return value


def with_rank(value: Either, rank: int) -> Tensor:
    """The tensor, with the requirement that it has this rank."""

    def trace() -> list[Value]:
        try:
            x = chosen(value)
        except facts.Undecided as question:
            return fork(question.size, trace, lenient=True)
        if isinstance(x, Tensor) and x.rank != rank:
            raise ShapeError(f"a tensor that must have rank {rank} is a {x.node.type}")
        return [x]

    (result,) = trace()
    assert isinstance(result, Tensor)
    return result


def padded(value: Either) -> list[Tensor]:
    """The tensor with leading axes of size 1 up to its greatest rank, and its true rank."""
    most = max(value.ranks)

    def pad(case: Case) -> Case:
        if isinstance(case, Either):
            return replace(case, if_one=pad(case.if_one), otherwise=pad(case.otherwise))
        return Reshaped(case.data, (*[1] * (most - len(case.shape)), *case.shape))

    def rank(case: Case) -> Dim:
        if isinstance(case, Reshaped):
            return len(case.shape)
        return shapes.choose(_is(case.size, True), rank(case.if_one), rank(case.otherwise))

    even = replace(value, if_one=pad(value.if_one), otherwise=pad(value.otherwise))
    return [with_rank(even, most), as_tensor(rank(value), INT64)]


class _Exits:
    """Collects the tensors that must leave two sides through an `if` node."""

    def __init__(self, *builders: Builder) -> None:
        self._builders = builders
        self.local = builders[0].binders.keys() | builders[1].binders.keys()
        #: Whether a value goes round the node, as it needs nothing that its side computes.
        self.bypassed = False
        self._given: tuple[list[Tensor], list[Tensor]] = [], []
        self._joined: list[Tensor] = []

    def close(self, condition: Tensor) -> None:
        if self._given[0]:
            branches = map(control.Branch, self._builders, self._given)
            self._joined = control.join(condition, *branches)

    def in_one_form(self, a: Value, b: Value, needed: Tensor | None) -> Callable[[], Value]:
        """If no form holds both, the value is opaque, or else the `needed` one is asked for."""
        form, start = common_form(a, b, self.local), len(self._given[0])
        if form.kind == "opaque" and needed is not None:
            raise needs_value(needed.node)
        for builder, given, value in zip(self._builders, self._given, (a, b)):
            with builder:
                given += form.flatten(value)
        stop = len(self._given[0])
        return lambda: form.rebuild(iter(self._joined[start:stop]))

    def either(self, size: Dim, a: Tensor | Either, b: Tensor | Either) -> Callable[[], Either]:
        first, second = self._case(0, _as_case(a)), self._case(1, _as_case(b))
        return lambda: Either(a.dtype, size=size, if_one=first(), otherwise=second())

    def _case(self, side: int, case: Case) -> Callable[[], Case]:
        if isinstance(case, Either):
            size = self._dim(side, case.size)
            first, second = self._case(side, case.if_one), self._case(side, case.otherwise)
            return lambda: replace(case, size=size(), if_one=first(), otherwise=second())
        shape = [self._dim(side, dim) for dim in case.shape]
        source = _source(case.data.node, self._builders[side])
        if source.scope is not self._builders[side] and self.local.isdisjoint(source.symbols):
            self.bypassed = True
            return lambda: Reshaped(Tensor(source), tuple(dim() for dim in shape))
        with self._builders[side]:
            data = self._leave(side, case.data.reshape([case.data.size]), [0])
        return lambda: Reshaped(data(), tuple(dim() for dim in shape))

    def _dim(self, side: int, dim: Dim) -> Callable[[], Dim]:
        if self.local.isdisjoint(shapes.symbols_of([dim])):
            return lambda: dim
        scalar = self._leave(side, as_tensor(dim), [])
        return lambda: scalar().dim(0)

    def _leave(self, side: int, x: Tensor, blank: Sequence[Dim]) -> Callable[[], Tensor]:
        index = len(self._given[0])
        self._given[side].append(x)
        self._given[1 - side].append(ops.zeros(blank, x.dtype))
        return lambda: self._joined[index]


def _covers(general: Side, one: Side, size: Dim) -> bool:
    """Whether what was traced for other sizes gives the same elements at size 1 too.

    Then no branch is needed. That is so for elementwise work and products, if the axis leads.
    """
    if general.builder.binders or one.builder.binders:
        return False
    needs = [{_at_one(item, size) for item in side.builder.requirements} for side in (one, general)]
    if needs[0] - {None} != needs[1] - {None}:
        return False

    @cache
    def same(a: Node, b: Node) -> bool:
        if not _agree(a.tensor_type.size, b.tensor_type.size, size):
            return False
        a, b = _source(a, one.builder), _source(b, general.builder)
        if a is b:
            return True
        if a.op in ("constant", "sizes") and b.op in ("constant", "sizes"):
            first, second = dims_of(a), dims_of(b)
            if first is None or second is None:
                return a.dtype == b.dtype and _bits(a) == _bits(b)
            return all(_agree(m, n, size) for m, n in zip(first.flat, second.flat))
        if "broadcast" in (a.op, b.op) and a.op != b.op:
            # One that adds no elements at size 1 is a mere reshape there.
            return same(a.inputs[0], b) if a.op == "broadcast" else same(a, b.inputs[0])
        if a.primitive is not b.primitive or a.dtype != b.dtype:
            return False
        if not (a.primitive.elementwise or a.op in ("cast", "broadcast", "matmul")):
            return False
        lined_up = a.op not in ("broadcast", "matmul") or all(
            _line_up(x.shape, y.shape, size) for x, y in zip((a, *a.inputs), (b, *b.inputs))
        )
        return lined_up and all(map(same, a.inputs, b.inputs))

    sources = [(_sole_data(a), _sole_data(b)) for a, b in zip(one.values, general.values)]
    return all(a is not None and b is not None and same(a.node, b.node) for a, b in sources)


def _on_same_data(size: Dim, one: Value, general: Value) -> Value:
    """The general result, in the shape that the other has where the size is 1."""
    assert isinstance(one, Tensor | Either) and isinstance(general, Tensor | Either)
    data = _sole_data(general)
    assert data is not None
    if isinstance(one, Tensor) and isinstance(general, Tensor) and one.rank == general.rank:
        at_one = _respelt(one.shape, general.shape, size)
        shape = (shapes.choose(_is(size, True), a, b) for a, b in zip(at_one, general.shape))
        return _reshaped(general, tuple(shape))

    def moved(case: Case) -> Case:
        if isinstance(case, Reshaped):
            return Reshaped(data, case.shape)
        return replace(case, if_one=moved(case.if_one), otherwise=moved(case.otherwise))

    return Either(data.dtype, size=size, if_one=moved(_as_case(one)), otherwise=_as_case(general))


def _size_behind(condition: Tensor, *sides: Side) -> Dim:
    """A size that is 1 where the condition is true: if possible, the one that it asks about."""
    flag = condition.cast(INT64).dim(0)
    sizes = (n for side in sides for x in side.values if isinstance(x, Tensor) for n in x.shape)
    return next((size for size in sizes if facts.one_flag(size) == flag), flag)


def _is(size: Dim, one: bool) -> Condition:
    return shapes.eq(size, 1) if one else shapes.ne(size, 1)


def _agree(a: Dim, b: Dim, size: Dim) -> bool:
    """Whether two dimensions are equal where the size is 1."""
    if (name := shapes.symbol_name(size)) is not None:
        return shapes.substitute(a, {name: 1}) == shapes.substitute(b, {name: 1})
    return shapes.exact_div(a - b, size - 1) is not None


def _line_up(a: Shape, b: Shape, size: Dim) -> bool:
    rank = max(len(a), len(b))
    a, b = ((*[1] * (rank - len(shape)), *shape) for shape in (a, b))
    return all(_agree(m, n, size) for m, n in zip(a, b))


def _respelt(at_one: Shape, general: Shape, size: Dim) -> Shape:
    return tuple(b if _agree(a, b, size) else a for a, b in zip(at_one, general))


def _at_one(requirement: Requirement, size: Dim) -> Condition | None:
    """What is left of it where the size is 1."""
    values = {name: 1} if (name := shapes.symbol_name(size)) else {}
    condition = requirement.condition.map(lambda dim: shapes.substitute(dim, values))
    proved = any(r.op == "==" and _agree(r.left, r.right, size) for r in condition.alternatives)
    return None if proved or condition.holds else condition


def _is_known(x: Tensor) -> bool:
    return dims_of(x.node) is not None


def _bits(node: Node) -> object:
    array = Tensor(node).value()
    return array.ravel().tolist() if array.dtype.hasobject else array.tobytes()


def _as_case(value: Tensor | Either) -> Case:
    return value if isinstance(value, Either) else Reshaped(value, value.shape)


def _sole_data(value: Value) -> Tensor | None:
    """The tensor of which each case is a reshape, if there is one."""
    if not isinstance(value, Either):
        return value if isinstance(value, Tensor) else None
    first, *others = (leaf.data for leaf in value.leaves())
    return first if all(x.node is first.node for x in others) else None


def _source(node: Node, builder: Builder) -> Node:
    """The node that has the elements, behind reshapes and the edge of this builder's graph."""
    while True:
        if node.op == "reshape":
            node = node.inputs[0]
        elif node.op == "input" and node.scope is builder:
            node = next(outer for outer, inner in builder.captures.items() if inner is node)
        else:
            return node


def _reshaped(x: Tensor, shape: Shape) -> Tensor:
    """The caller makes sure that the elements are as many."""
    source = x.node.inputs[0] if x.node.op == "reshape" and x.shape != shape else x.node
    return Tensor(source) if source.shape == shape else emit("reshape", source, shape=shape)
