"""Convolutions and matrix products with constant weights, seen alike; and embedding tables."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from onnxsmith.core.dtypes import FLOAT32, Array
from onnxsmith.files import to_array
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import attribute, input_of, is_private, stored, writer
from onnxsmith.rewrites.scopes import editable_graphs

#: A value's name, and its channel axis from the end.
Reading: TypeAlias = tuple[str, int]

FLOAT = (ir.DataType.FLOAT,)
#: A table with shorter rows would spend much of its saving on their scales.
_SHORTEST_ROW = 16
_MOVES = frozenset(
    ["Cast", "Concat", "Expand", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"]
)


@dataclass(frozen=True)
class Layer:
    """A Conv, ConvTranspose, Gemm or MatMul. It reads its node anew each time."""

    node: ir.Node

    @property
    def name(self) -> str:
        return self.node.name or ""

    @property
    def x(self) -> ir.Value:
        assert self.node.inputs[0] is not None
        return self.node.inputs[0]

    @property
    def is_matrix(self) -> bool:
        return self.node.op_type in ("Gemm", "MatMul")

    @property
    def source(self) -> ir.Value:
        """The initializer. A weight that is tied to a table comes through a Transpose."""
        source = _source_of(self.node.inputs[1])
        assert source is not None
        return source

    @property
    def is_transposed(self) -> bool:
        return self.source is not self.node.inputs[1]

    @property
    def owns_weight(self) -> bool:
        return not self.is_transposed and is_private(self.source)

    @property
    def weight(self) -> Array:
        return values_of(self.source).T if self.is_transposed else values_of(self.source)

    @property
    def channel_axis(self) -> int:
        """Of the input and of the output, from the end."""
        return -1 if self.is_matrix else 1 - self.weight.ndim

    @property
    def reading(self) -> Reading:
        """Two layers may read one value along different axes."""
        return self.x.name or "", self.channel_axis

    @property
    def output_axis(self) -> int:
        """Of the weight."""
        return int(self.node.op_type != "Conv" and not attribute(self.node, "transB"))

    def filters(self, weight: Array) -> Array:
        """An array that is laid out as the weight is, as [groups, outputs, inputs, taps]."""
        groups = attribute(self.node, "group", 1)
        grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
        return grouped.swapaxes(1, 2) if self.output_axis else grouped

    def scale_weight(self, editor: Editor, factors: Array) -> None:
        """The factors broadcast to the `filters`."""
        weight = np.array(self.weight, order="C")
        np.multiply(filters := self.filters(weight), factors, out=filters)
        editor.set_weight(self.node, 1, "weight", weight)

    def bias_site(self) -> tuple[ir.Node, int] | None:
        """The input that has a constant for each output channel, or that has room for one."""
        node, position = self.node, 2
        if node.op_type == "MatMul":
            if not is_private(result := node.outputs[0]):
                return None
            (use,) = result.uses()
            if use.node.domain or use.node.op_type != "Add":
                return None
            node, position = use.node, 1 - use.idx
        elif attribute(node, "beta", 1) != 1:
            return None
        if (bias := input_of(node, position)) is None:
            return node, position
        groups, outputs = self.filters(self.weight).shape[:2]
        shape = () if stored(bias) is None else values_of(bias).shape
        is_vector = shape == (*[1] * (len(shape) - 1), groups * outputs)
        return (node, position) if is_vector else None


def values_of(value: ir.Value | None) -> Array:
    tensor = stored(value)
    assert tensor is not None
    return to_array(tensor)


def standard_nodes(graph: ir.Graph) -> Iterator[ir.Node]:
    """Those of branches and loops too."""
    return (node for inner in editable_graphs(graph) for node in inner if not node.domain)


def find_layers(graph: ir.Graph, types: Collection[ir.DataType] = FLOAT) -> list[Layer]:
    return [Layer(node) for node in standard_nodes(graph) if _is_layer(node, types)]


def _is_layer(node: ir.Node, types: Collection[ir.DataType]) -> bool:
    if node.op_type not in ("Conv", "ConvTranspose", "Gemm", "MatMul") or attribute(node, "transA"):
        return False
    source = _source_of(node.inputs[1])
    if stored(node.inputs[0]) is not None or not _holds_weights(source, types):
        return False
    return node.op_type.startswith("Conv") or values_of(source).ndim == 2


def _source_of(weight: ir.Value | None) -> ir.Value | None:
    turn = writer(weight, "Transpose")
    return turn.inputs[0] if turn and tuple(attribute(turn, "perm", ())) == (1, 0) else weight


def _holds_weights(value: ir.Value | None, types: Collection[ir.DataType]) -> bool:
    if (tensor := stored(value)) is None or tensor.dtype not in types or not tensor.size:
        return False
    return bool(np.isfinite(to_array(tensor).astype(FLOAT32, copy=False)).all())


def find_recurrent(graph: ir.Graph) -> list[ir.Node]:
    nodes = (node for node in standard_nodes(graph) if node.op_type in ("LSTM", "GRU", "RNN"))
    return [node for node in nodes if all(_holds_weights(x, FLOAT) for x in node.inputs[1:3])]


def find_tables(graph: ir.Graph, types: Collection[ir.DataType] = FLOAT) -> list[ir.Node]:
    """The Gather nodes that look up embeddings."""
    return [node for node in standard_nodes(graph) if _is_lookup(node, types)]


def _is_lookup(node: ir.Node, types: Collection[ir.DataType]) -> bool:
    if (
        node.op_type != "Gather"
        or attribute(node, "axis", 0)
        or not _holds_weights(node.inputs[0], types)
    ):
        return False
    shape = values_of(node.inputs[0]).shape
    return len(shape) == 2 and shape[1] >= _SHORTEST_ROW and not _is_factor(node.outputs[0])


def _is_factor(value: ir.Value) -> bool:
    """Whether it multiplies activations, as rotary sines do. They are no embedding then."""
    for reader, _ in value.uses():
        if reader.op_type in ("Mul", "RotaryEmbedding"):
            if all(stored(operand) is None for operand in reader.inputs[:2]):
                return True
        elif reader.op_type in _MOVES and _is_factor(reader.outputs[0]):
            return True
    return False
