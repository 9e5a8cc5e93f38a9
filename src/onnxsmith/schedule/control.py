"""Lowers branches and loops. What leaves a block is copied to a buffer that outlives it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from onnxsmith import shapes
from onnxsmith.core.graph import Graph, Node, Requirement, TensorType
from onnxsmith.schedule import terms
from onnxsmith.schedule.block import Block, Shared, gathers_from, storage_type
from onnxsmith.schedule.steps import Assign, Branch, Check, Copy, Repeat
from onnxsmith.schedule.terms import Buffer, Term, View
from onnxsmith.shapes import Dim, Layout, Shape, symbol_name, typical

LowerSubgraph: TypeAlias = Callable[[Shared[Any], Graph, Sequence[Term]], Block[Any]]


def lower_if(block: Block[Any], node: Node, lower: LowerSubgraph) -> tuple[Term, ...]:
    condition = block.scalar(node.inputs[0])
    captured = [block.view(source).load(source.dtype) for source in node.inputs[1:]]
    results = [_variable(type) for type in node.result_types]
    sides = []
    for graph in node.params["then"], node.params["otherwise"]:
        side = lower(block.shared, graph, captured)
        for position, (result, output) in enumerate(zip(results, graph.outputs)):
            side.origins = node.origins
            if (sinks := block.shared.sinks.get((graph, position))) is None:
                side.add(Copy(result, side.dense(output)))
            for sink in sinks or ():
                sink(side, output)
        side.add(Assign(_bindings(node.binds, node.result_types, [x.shape for x in graph.outputs])))
        sides.append(side.steps)
    block.add(Branch(condition, *sides))
    return tuple(map(_load, results, node.result_types))


def lower_loop(block: Block[Any], node: Node, lower: LowerSubgraph) -> tuple[Term, ...]:
    graph: Graph = node.params["body"]
    count: int = node.params["carried"]
    starts, state = node.inputs[1 : 1 + count], graph.inputs[1 : 1 + count]
    state_types = [source.tensor_type for source in state]
    changing = [name for source in state for name in source.binds]
    trips = node.params["trips"]
    most = 2**63 - 1 if trips is None else min(max(shapes.bounds(trips)[1], 1), 2**63 - 1)
    counter, step = block.shared.variable("step", 0, most)
    proceed, _ = block.shared.variable("proceed")

    carried = [_variable(type) for type in state_types]
    stacks = [_variable(type) for type in node.result_types[count:]]
    turns = 1 if node.params["trips"] is None else typical(node.params["trips"])
    captured = [
        block.table(source, gathers_from(graph, inner), turns).load(source.dtype)
        for source, inner in zip(node.inputs[1 + count :], graph.inputs[1 + count :])
    ]
    for buffer, start in zip(carried, starts):
        block.add(Copy(buffer, block.dense(start)))
    for buffer in stacks:
        block.add(Copy(buffer, View(buffer, Layout.dense([0]))))
    unset = {**dict.fromkeys(node.binds, 0), proceed: block.scalar(node.inputs[0])}
    block.add(Assign(unset | _bindings(changing, state_types, [x.shape for x in starts])))

    inputs = [terms.number(step), *map(_load, carried, state_types), *captured]
    body = lower(block.shared, graph, inputs)
    body.origins = node.origins
    again = body.scalar(graph.outputs[0])
    for buffer, type, output in zip(stacks, node.result_types[count:], graph.outputs[1 + count :]):
        _stack(body, node, buffer, type, output, step)
    _carry(body, carried, state, graph.outputs[1 : 1 + count])
    ends = [output.shape for output in graph.outputs[1 : 1 + count]]
    body.add(Assign({proceed: again} | _bindings(changing, state_types, ends)))
    block.add(Repeat(counter, trips, proceed, body.steps))

    finals = [type.shape for type in state_types] + [(step,)] * len(stacks)
    block.add(Assign(_bindings(node.binds, node.result_types, finals)))
    return tuple(map(_load, carried + stacks, node.result_types))


def _stack(
    body: Block[Any], loop: Node, buffer: Buffer, type: TensorType, output: Node, step: Dim
) -> None:
    sizes = {}
    for kept, found in zip(type.shape[1:], output.shape):
        if (name := symbol_name(kept)) is not None and name in loop.binds:
            sizes[name] = found
            steady = shapes.eq(step, 0) | shapes.eq(kept, found)
            message = "a stacked output changes its shape between steps"
            body.add(Check(Requirement(steady, message, next(iter(loop.origins), None))))
    body.add(Assign(sizes))
    body.add(Copy(buffer, body.dense(output), step * output.tensor_type.size))


def _carry(
    body: Block[Any], buffers: Sequence[Buffer], state: Sequence[Node], outputs: Sequence[Node]
) -> None:
    copies = []
    for buffer, before, after in zip(buffers, state, outputs):
        if after is not before:
            source = body.dense(after)
            if source.buffer in buffers:  # It would be overwritten before it is read.
                source = body.store(after, range(len(after.shape)))
            copies.append(Copy(buffer, source))
    for copy in copies:
        body.add(copy)


def _variable(type: TensorType) -> Buffer:
    return Buffer(storage_type(type.dtype), type.shape, "variable")


def _load(buffer: Buffer, type: TensorType) -> Term:
    return View(buffer, Layout.dense(type.shape)).load(type.dtype)


def _bindings(
    names: Sequence[str], types: Sequence[TensorType], actual: Sequence[Shape]
) -> dict[str, Dim]:
    """The size found at each place where one of these symbols stands."""
    return {
        name: found
        for type, shape in zip(types, actual)
        for dim, found in zip(type.shape, shape)
        if (name := symbol_name(dim)) is not None and name in names
    }
