"""Turns a prepared graph into steps, choosing each buffer's layout on the way."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from onnxsmith import shapes
from onnxsmith.core.dtypes import (
    BOOL,
    FLOAT32,
    HALVES,
    INT32,
    INT64,
    UINT32,
    UINT64,
    DType,
    is_float,
    is_signed,
    limits,
)
from onnxsmith.core.graph import Graph, Node, Requirement
from onnxsmith.core.primitives import VIEWS
from onnxsmith.passes.views import is_respelling
from onnxsmith.schedule import control, terms
from onnxsmith.schedule.block import Block, Kernel, Shared, gathers_from, storage_type
from onnxsmith.schedule.ranges import is_in_range
from onnxsmith.schedule.state import State
from onnxsmith.schedule.steps import Argsort, Call, Check, Draw, Fill, Loop, Nonzero, Read, Step
from onnxsmith.schedule.terms import Buffer, Term, View, viewed
from onnxsmith.schedule.windows import WINDOWS, slide
from onnxsmith.shapes import Dim, Expr, Layout, Shape, product, typical
from onnxsmith.shapes.axes import merged_axes


def lower_model(graph: Graph, shared: Shared[Any], state: State) -> tuple[Graph, list[Step]]:
    """The graph as calls see it, whose requirements are left to the caller, and the steps."""
    call = state.attach(graph)
    inputs = state.values(graph) | {
        node: View(Buffer(node.dtype, node.shape, "input", index), Layout.dense(node.shape)).load()
        for index, node in enumerate(call.inputs)
    }
    block = Block(shared, graph, [inputs[node] for node in graph.inputs])
    _lower_nodes(block)
    for index, node in enumerate(call.outputs, len(call.inputs)):
        block.origins = node.origins
        result = block.values[node].view if node in block.values else None
        usable = result and result.is_whole and result.buffer.dtype == node.dtype
        if not (result and usable and result.buffer.role == "temporary"):
            result = block.store(node, range(len(node.shape)), node.dtype)
        result.buffer.role, result.buffer.index = "output", index
    state.enclose(block)
    return call, block.steps


def _lower_subgraph(shared: Shared[Any], graph: Graph, inputs: Sequence[Term]) -> Block[Any]:
    block = Block(shared, graph, inputs)
    block.steps += map(Check, graph.guards.get(None, ()))
    _lower_nodes(block)
    return block


def _lower_nodes(block: Block[Any]) -> None:
    outputs = set(block.graph.outputs)
    for node in block.plan.computed:
        # Views and constants are shared by many nodes, and are no work of any of them.
        block.origins = (
            () if node.static or node.op in VIEWS or node.primitive is WINDOWS else node.origins
        )
        result = _lower(block, node)
        if isinstance(result, tuple):
            block.results[node] = result
        else:
            block.values[node] = result
            block.pending[node] = () if result.view else block.origins
        if node in block.plan.stored:
            block.store(node, range(len(node.shape)) if node in outputs else None)
        for requirement in block.graph.guards.get(node, ()):
            block.add(Check(requirement))


def _lower(block: Block[Any], node: Node) -> Term | tuple[Term, ...]:
    if node.op == "cast":
        return _cast(block.term(node.inputs[0]), node.dtype, node.params["carries"])
    if node.primitive.elementwise:
        return Term(node.op, node.dtype, tuple(map(block.term, node.inputs)))
    if isinstance(node.primitive, Kernel):
        result = node.primitive.lower(block, node)
        if isinstance(result, View):
            return result.load(node.dtype)
        return tuple(view.load(type.dtype) for view, type in zip(result, node.result_types))
    if node.op in ("if", "loop"):
        lower = control.lower_if if node.op == "if" else control.lower_loop
        return lower(block, node, _lower_subgraph)
    return _RULES[node.op](block, node)


def _cast(value: Term, dtype: DType, carries: bool) -> Term:
    if carries and value.dtype in HALVES:
        value = _retyped(value, FLOAT32)
    if not (carries and dtype in HALVES):
        return value if value.dtype == dtype else Term("cast", dtype, (value,))
    return _retyped(_cast(value, FLOAT32, False), dtype)


def _retyped(value: Term, dtype: DType) -> Term:
    """The same float32 under another type. What lies in memory as such is not copied."""
    if value.buffer is not None and value.buffer.dtype == FLOAT32:
        return replace(value, dtype=dtype)
    return Term("same", dtype, (value,))


# Sources.


def _sizes(block: Block[Any], node: Node) -> Term:
    values = node.params["values"]
    if len(set(values)) == 1:
        return Term("cast", node.dtype, (terms.number(values[0], node.shape),))
    target = block.new(node.dtype, node.shape)
    block.add(Fill(target.buffer, values))
    return target.load()


def _random(block: Block[Any], node: Node) -> Term:
    name, key = block.shared.variable("key")
    block.add(Draw(name, node.params["seed"]))
    args = terms.number(key, node.shape), terms.position(Layout.dense(node.shape))
    return Term(node.params["distribution"], node.dtype, args)


def _size(block: Block[Any], node: Node) -> Term:
    name, ends = node.binds[0], (node.params["low"], node.params["high"])
    block.add(Read(name, block.view(node.inputs[0]), ends))
    return terms.number(shapes.symbol(name, *ends))


# Views.


def _reshape(block: Block[Any], node: Node) -> Term:
    (source,) = node.inputs
    origins = block.origins
    if is_respelling(node, block.requirements):
        return viewed(block.term(source), lambda layout: replace(layout, shape=node.shape))
    if (result := terms.reshaped(block.term(source), node.shape)) is not None:
        return result
    block.origins = origins
    if source.op == "broadcast" and (repeated := _repeated(block, node)):
        return repeated.load(node.dtype)
    dense = block.dense(source)
    return View(dense.buffer, replace(Layout.dense(node.shape), offset=dense.layout.offset)).load(
        node.dtype
    )


def _repeated(block: Block[Any], node: Node) -> View | None:
    """A broadcast whose axes are merged, as in upsampling, stored in its operand's order."""
    (source,) = node.inputs
    groups, spread = merged_axes(source.shape, node.shape), block.term(source).view
    if not groups or not spread or sum(map(len, groups)) != len(source.shape):
        return None
    steps = [abs(typical(stride)) for stride in spread.layout.strides]
    strides = tuple(max((steps[axis] for axis in group), default=0) for group in groups)
    if any(stride == 0 and size != 1 for stride, size in zip(strides, node.shape)):
        return None
    order = terms.storage_order(Layout(node.shape, strides))
    stored = block.store(source, [axis for at in order for axis in groups[at]])
    return View(stored.buffer, Layout.dense(node.shape, order))


def _view(change: Callable[..., Layout]) -> Callable[[Block[Any], Node], Term]:
    return lambda block, node: viewed(
        block.term(node.inputs[0]), lambda layout: change(layout, **node.params)
    )


# Copies.


def _assemble(block: Block[Any], node: Node, parts: Sequence[tuple[Term, Shape, Shape]]) -> Term:
    """Write each (formula, start, shape) into its place in one new buffer."""
    order = terms.preferred_order([part for part, _, _ in parts], len(node.shape))
    if node.op == "concat" and all(shape[node.params["axis"]] == 1 for _, _, shape in parts):
        _place_stacked_axis(order, node.params["axis"], node.shape)
    readers = block.graph.readers[node]
    if not readers or any(isinstance(reader.primitive, Kernel) for reader in readers):
        order.sort()
    whole = block.new(storage_type(node.dtype), node.shape, order)
    for value, start, shape in parts:
        block.write(View(whole.buffer, whole.layout.slice(start, [1] * len(shape), shape)), value)
    return whole.load(node.dtype)


def _place_stacked_axis(order: list[int], axis: int, shape: Shape) -> None:
    """The parts say nothing of it. Just outside the next axis, a reshape can merge the two."""
    following = next((at for at in range(axis + 1, len(shape)) if shape[at] != 1), None)
    if following is not None:
        order.remove(axis)
        order.insert(order.index(following), axis)


def _concat(block: Block[Any], node: Node) -> Term:
    start: list[Dim] = [0] * len(node.shape)
    parts = []
    for source in node.inputs:
        parts.append((block.term(source), tuple(start), source.shape))
        start[node.params["axis"]] += source.shape[node.params["axis"]]
        block.origins = block.origins[-16:]
    return _assemble(block, node, parts)


def _pad(block: Block[Any], node: Node) -> Term:
    source, fill = node.inputs
    before, after = node.params["before"], node.params["after"]
    if _is_read_in_loops(block, node):
        return _masked(block.view(source), block.term(fill), node)
    parts = [(block.term(source), before, source.shape)]
    for axis, size in enumerate(source.shape):
        for start, width in (0, before[axis]), (before[axis] + size, after[axis]):
            if width != 0:
                shape = (*source.shape[:axis], width, *node.shape[axis + 1 :])
                corner = (*before[:axis], start, *[0] * (len(shape) - axis - 1))
                parts.append((_spread(block.term(fill), 0, shape), corner, shape))
    return _assemble(block, node, parts)


def _is_read_in_loops(block: Block[Any], node: Node) -> bool:
    """Whether no reader needs it in memory."""
    readers = block.graph.readers[node]
    return bool(readers) and all(
        _is_read_in_loops(block, reader)
        if reader.op in ("slice", "transpose")
        else reader.primitive is WINDOWS or reader.primitive.elementwise or reader.op == "reduce"
        for reader in readers
    )


def _masked(source: View, fill: Term, node: Node) -> Term:
    """The padded tensor with no copy: a load that is made only inside the source."""
    before, rank, layout = node.params["before"], len(node.shape), source.layout
    tests = (
        Term("inside", BOOL, (), Layout(node.shape, _unit(axis, rank), -before[axis]), detail=size)
        for axis, size in enumerate(layout.shape)
        if size != node.shape[axis]
    )
    offset = layout.offset - sum(count * stride for count, stride in zip(before, layout.strides))
    args = _spread(fill, 0, node.shape), *tests
    return Term(
        "masked", node.dtype, args, Layout(node.shape, layout.strides, offset), source.buffer
    )


def _unit(axis: int, rank: int) -> Shape:
    return tuple(int(other == axis) for other in range(rank))


# Indexing.


def _spread(term: Term, axis: int, shape: Shape) -> Term:
    """The formula over a larger shape, its own axes starting at `axis`."""

    def change(layout: Layout) -> Layout:
        strides = (*[0] * axis, *layout.strides, *[0] * (len(shape) - axis - len(layout.shape)))
        return Layout(shape, strides, layout.offset)

    return viewed(term, change)


def _indexed(
    block: Block[Any], node: Node, table: View, indices: Sequence[Node], axis: int
) -> Term:
    """A load of `table[:, i, j]`."""
    end, layout, inner = axis + len(indices), table.layout, indices[0].shape
    shape = layout.shape[:axis] + inner + layout.shape[end:]
    place = f"{node.origins[0]}: " if node.origins else ""
    args = []
    for index, size in zip(indices, layout.shape[axis:]):
        term = _spread(block.term(index), axis, shape)
        # A bad index reads element 0 instead, so there has to be one.
        exists = shapes.ge(size, 1) | shapes.eq(product(inner), 0)
        if not exists.holds:
            message = "an index is out of range for a size of 0"
            block.add(Check(Requirement(exists, message, next(iter(node.origins), None))))
        if not is_in_range(index, size):
            term = Term("index", INT64, (term,), detail=(size, place))
        args.append(term)
    strides = layout.strides[:axis] + (0,) * len(inner) + layout.strides[end:]
    spread = Layout(shape, strides, layout.offset)
    return Term("load", node.dtype, tuple(args), spread, table.buffer, layout.strides[axis:end])


def _gather(block: Block[Any], node: Node) -> Term:
    source, *indices = node.inputs
    table = block.table(source, gathers_from(block.graph, source))
    return _indexed(block, node, table, indices, node.params["axis"])


def _scatter(block: Block[Any], node: Node) -> Term:
    source, updates, *indices = node.inputs
    result = block.new(storage_type(node.dtype), node.shape)
    block.write(result, block.term(source))
    target = _indexed(block, node, result, indices, 0)
    block.add(Loop("scatter", updates.shape, target, block.term(updates), node.params["combine"]))
    return result.load(node.dtype)


def _nonzero(block: Block[Any], node: Node) -> Term:
    (source,) = node.inputs
    flags = block.dense(source)
    out, found = block.new(INT64, source.shape), block.new(INT64, ())
    block.add(Call("nonzero", Nonzero(flags, out, found, source.shape[0])))
    block.add(Read(node.binds[0], found))
    return View(out.buffer, Layout.dense(node.shape)).load()


# Along axes.


def _along(block: Block[Any], node: Node) -> Term:
    (source,) = node.inputs
    value = block.term(source)
    axes = node.params["axes"] if node.op == "reduce" else (node.params["axis"],)
    order = terms.preferred_order([value], len(node.shape))
    result = block.new(storage_type(node.dtype), node.shape, order)
    target = View(result.buffer, result.layout.broadcast(source.shape)).load(node.dtype)
    combine = node.params["combine"]
    if node.op == "cumulative":
        block.add(Loop("cumulative", source.shape, target, value, combine, axes))
        return result.load(node.dtype)
    total = Term("reduce", value.dtype, (value,), detail=combine)
    if node.op == "argreduce":
        total = _first_place(value, total, source.shape, axes[0])
    block.add(Loop("reduce", source.shape, target, total, axes=axes))
    return result.load(node.dtype)


def _first_place(value: Term, best: Term, shape: Shape, axis: int) -> Term:
    """As a second reduction, since both then vectorise. If there is a NaN, it is the best."""
    dtype = INT32 if shapes.bounds(shape[axis])[1] <= limits(INT32)[1] else INT64
    found = Term("eq", BOOL, (value, best))
    if is_float(value.dtype):
        found = Term("or", BOOL, (found, Term("isnan", BOOL, (value,))))
    place = Term("cast", dtype, (terms.position(Layout(shape, _unit(axis, len(shape)))),))
    chosen = Term("where", dtype, (found, place, Term("literal", dtype, detail=limits(dtype)[1])))
    return Term("cast", INT64, (Term("reduce", dtype, (chosen,), detail="min"),))


def _argsort(block: Block[Any], node: Node) -> Term:
    (source,) = node.inputs
    value, axis = block.term(source), node.params["axis"]
    dtype = UINT64 if source.dtype.itemsize == 8 else UINT32
    if is_float(source.dtype):
        key = Term("sort_key", dtype, (value,))
    else:
        sign = Term("literal", dtype, detail=is_signed(source.dtype) << (8 * dtype.itemsize - 1))
        key = Term("xor", dtype, (Term("cast", dtype, (value,)), sign))
    order = [*(other for other in range(len(node.shape)) if other != axis), axis]
    keys = block.new(dtype, node.shape, order)
    block.write(keys, Term("not", dtype, (key,)) if node.params["descending"] else key)
    rows, columns = product(node.shape[other] for other in order[:-1]), node.shape[axis]
    count = _length_read(block, node, axis)
    out = block.new(INT64, (*node.shape[:axis], count, *node.shape[axis + 1 :]), order)
    scratch = block.new(INT64, (shapes.minimum(rows, block.target.threads), columns, 4))
    block.add(Call("argsort", Argsort(keys, out, scratch, rows, columns, count, dtype.itemsize)))
    return View(out.buffer, replace(out.layout, shape=node.shape)).load()


def _length_read(block: Block[Any], node: Node, axis: int) -> Dim:
    """How far along an axis the readers go, as TopK's slice does not to the end."""
    readers = block.graph.readers[node]
    if node in block.graph.outputs or any(reader.op != "slice" for reader in readers):
        return node.shape[axis]
    if any((x.params["starts"][axis], x.params["steps"][axis]) != (0, 1) for x in readers):
        return node.shape[axis]
    length = shapes.maximum(0, *(reader.shape[axis] for reader in readers))
    later = (
        block.plan.computed[block.plan.computed.index(node) :] if isinstance(length, Expr) else ()
    )
    unknown = {name for other in later for name in other.binds}
    return node.shape[axis] if shapes.symbols_of([length]) & unknown else length


_RULES: dict[str, Callable[[Block[Any], Node], Term]] = {
    "sizes": _sizes,
    "iota": lambda block, node: terms.position(Layout.dense(node.shape)),
    "random": _random,
    "size": _size,
    "reshape": _reshape,
    "transpose": _view(Layout.transpose),
    "broadcast": _view(Layout.broadcast),
    "slice": _view(Layout.slice),
    "windows": _view(slide),
    "concat": _concat,
    "pad": _pad,
    "gather": _gather,
    "scatter": _scatter,
    "nonzero": _nonzero,
    "reduce": _along,
    "argreduce": _along,
    "cumulative": _along,
    "argsort": _argsort,
    "item": lambda block, node: block.results[node.inputs[0]][node.params["index"]],
}
