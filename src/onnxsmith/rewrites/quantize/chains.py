"""Which values get a QDQ pair, so that an engine can go from layer to layer in integers.

An engine runs a node in integers if its inputs come from DequantizeLinear and its output goes to
QuantizeLinear. A pair costs accuracy, so a value gets one only on the way between two layers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx_ir as ir

from onnxsmith.rewrites.matching import attribute, is_private, writer
from onnxsmith.rewrites.quantize.layers import Layer

#: These give values that are on their input's grid.
_MOVES = {"Flatten", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split"}
_MOVES |= {"MaxPool", "GlobalMaxPool", "DepthToSpace", "SpaceToDepth", "Pad"}
#: The rounding of the node before does their work.
_CLAMPS = {"Relu", "Clip"}
#: These compute with all their inputs, and the others with the first.
_JOINS = {"Add", "Mul", "Concat"}
_OTHERS = {"AveragePool", "GlobalAveragePool", "ReduceMean", "Resize"}
_OTHERS |= {"LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh"}


class Chains:
    """`may_round` is asked of the values between layers, whose inputs are rounded in any case."""

    def __init__(
        self,
        graph: ir.Graph,
        layers: Sequence[Layer],
        may_round: Callable[[ir.Value], bool] = lambda value: True,
    ) -> None:
        nodes, starts = {layer.node for layer in layers}, {layer.x for layer in layers}
        # A MatMul's bias is a node of its own.
        sums = {site[0] for layer in layers if (site := layer.bias_site())} - nodes
        #: The values that integer nodes could write.
        self.reached: set[ir.Value] = set()
        for node in graph:
            if node in nodes or node in sums or self._follows(node, starts):
                outputs = node.outputs if node.op_type == "Split" else node.outputs[:1]
                self.reached.update(
                    y for y in outputs if y in starts or _is_clamped(y) or may_round(y)
                )
        # No engine has an integer convolution with a float result.
        ends = (_after_clamp(layer.node.outputs[0]) for layer in layers if not layer.is_matrix)
        wanted = starts | {y for y in ends if y in self.reached and not y.is_graph_output()}
        #: The nodes that read codes.
        self.integers = set(nodes)
        for node in reversed(graph):
            if node in nodes or node in sums:
                continue
            if any(y in wanted and y in self.reached for y in node.outputs):
                self.integers.add(node)
                wanted.update(_operands(node))
        #: In the graph's order.
        self.values = [
            value
            for value in (*graph.inputs, *(y for node in graph for y in node.outputs))
            if value in wanted and not _is_clamped(value)
        ]

    def _follows(self, node: ir.Node, starts: set[ir.Value]) -> bool:
        operands = _operands(node)
        return bool(operands) and all(x in self.reached or x in starts for x in operands)

    def groups(self) -> list[list[ir.Value]]:
        """The values that share a grid, so that moving them rounds nothing."""
        groups = {value: [value] for value in self.values}
        for y in self.values:
            if (node := y.producer()) not in self.integers or node is None:
                continue
            for x in _operands(node):
                shares = _is_move(node) or (node.op_type == "Concat" and is_private(x))
                if shares and x in groups and groups[x] is not groups[y]:
                    groups[x] += (joined := groups[y])
                    groups.update(dict.fromkeys(joined, groups[x]))
        return list({id(group): group for group in groups.values()}.values())


def _operands(node: ir.Node) -> list[ir.Value]:
    """The inputs that would be codes; none if the node has no integer form."""
    if node.domain or node.op_type not in _MOVES | _CLAMPS | _JOINS | _OTHERS:
        return []
    operands = node.inputs if node.op_type in _JOINS else node.inputs[:1]
    return [x for x in operands if x is not None]


def _is_move(node: ir.Node) -> bool:
    if node.op_type == "Resize":
        return bool(attribute(node, "mode", "nearest") == "nearest")
    return node.op_type in _MOVES


def _after_clamp(value: ir.Value) -> ir.Value:
    return _after_clamp(value.consumers()[0].outputs[0]) if _is_clamped(value) else value


def _is_clamped(value: ir.Value) -> bool:
    """Whether a node computes it only for a clamp, and so needs no pair between the two."""
    if not is_private(value) or (source := value.producer()) is None or _is_move(source):
        return False
    ((node, position),) = value.uses()
    is_clamp = position == 0 and node.graph is value.graph and writer(node.outputs[0], *_CLAMPS)
    return bool(is_clamp)
