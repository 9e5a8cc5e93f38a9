"""If and Loop."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnxsmith.core.dtypes import BOOL, INT64
from onnxsmith.core.graph import Node
from onnxsmith.opsets import Operation
from onnxsmith.shapes import Dim, symbols_of
from onnxsmith.targets.onnx.frame import Form, Frame
from onnxsmith.targets.onnx.pending import Value


def _if(frame: Frame, node: Node) -> Sequence[Value]:
    condition, *captured = node.inputs
    branches = {}
    for name, key in ("then_branch", "then"), ("else_branch", "otherwise"):
        graph = node.params[key]
        with frame.write.body() as branches[name]:
            inner = frame.nested(graph, [frame.compact(source) for source in captured])
            branches[name].outputs = [inner.stored(output) for output in graph.outputs]
    frame.write.check_branches(*(branch.outputs for branch in branches.values()))
    operation = Operation("", "If", [frame.whole(condition)], branches, len(node.result_types))
    return _declared(frame.write.write(operation), node)


def _loop(frame: Frame, node: Node) -> Sequence[Value]:
    write, graph, count = frame.write, node.params["body"], node.params["carried"]
    proceed, *carried = (frame.stored(source) for source in node.inputs[: 1 + count])
    captured = [frame.compact(source) for source in node.inputs[1 + count :]]
    step, *state = (Value(source.dtype, source.shape) for source in graph.inputs[: 1 + count])
    # Before opset 11 a loop had to carry something.
    ballast = [Value(INT64, ())] if not count and write.opset < 11 else []
    with write.body([step, Value(BOOL, ()), *ballast, *state]) as body:
        inner = frame.nested(graph, [step, *state, *captured])
        again, *results = (inner.stored(output) for output in graph.outputs)
        body.outputs = [again, *ballast, *results]
    trips: Dim | None = node.params["trips"]
    limit = None if trips is None else frame.sizes.scalar(trips)
    inputs = [limit, proceed, *(write.constant(np.array(0, INT64)) for _ in ballast), *carried]
    outputs = write.write(Operation("", "Loop", inputs, {"body": body}, len(body.outputs) - 1))
    values = _declared(outputs[len(ballast) :], node)
    return [*values[:count], *(_restacked(frame, node, value) for value in values[count:])]


def _restacked(frame: Frame, node: Node, value: Value) -> Value:
    """After no steps at all, an engine can only guess the sizes that are symbolic."""
    assert value.shape is not None
    symbols = symbols_of(value.shape[1:])
    if not symbols or not symbols.isdisjoint(node.binds):
        return value
    steps = frame.write("Shape", value, end=1)
    shape = frame.write("Concat", steps, frame.sizes.vector(value.shape[1:]), axis=0)
    shape.shape = (len(value.shape),)
    return frame.write("Reshape", value, shape, allowzero=1)


def _declared(values: Sequence[Value], node: Node) -> Sequence[Value]:
    for value, type in zip(values, node.result_types):
        value.dtype, value.shape = type.dtype, type.shape
    return values


FORMS: dict[str, Form] = {"if": _if, "loop": _loop}
