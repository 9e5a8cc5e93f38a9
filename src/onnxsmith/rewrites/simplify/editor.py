"""A model under simplification: what is known of its values, and the edits that rules make."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxsmith.core.contents import dims_of
from onnxsmith.core.dtypes import Array, DType
from onnxsmith.core.tensor import Tensor
from onnxsmith.files import subgraphs, to_array
from onnxsmith.files.elements import dtype_from_onnx
from onnxsmith.operators.signatures import attribute_value
from onnxsmith.rewrites.removal import detach_subgraphs, is_used, remove_node
from onnxsmith.rewrites.scopes import own_values
from onnxsmith.rewrites.simplify.zeros import sign_sensitive_values
from onnxsmith.shapes import Dim, Shape
from onnxsmith.targets.onnx import to_tensor

#: The graphs of other operators may be run in ways that the trace does not show.
_CONTROL_FLOW = frozenset(["If", "Loop", "Scan", "SequenceMap"])


class Editor:
    """Each edit keeps the facts true: a value that changes its meaning changes its facts."""

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.opset = model.opset_imports.get("", 0)
        #: The traced tensors. A rule does not fire where one that it needs is missing.
        self.facts: dict[ir.Value, Tensor] = {}
        #: The folded tensors that are not computed until they are read.
        self.deferred: set[ir.TensorProtocol] = set()
        self.changed = False
        self._sign_sensitive: set[ir.Value | None] | None = None
        graphs = model.graph, *model.graph.subgraphs()
        self.names = Counter(value.name for graph in graphs for value in own_values(graph))
        self.node_names = Counter(node.name for graph in graphs for node in graph)

    def start_round(self) -> None:
        self.changed, self._sign_sensitive = False, None

    # Questions.

    def shows_zero_signs(self, value: ir.Value) -> bool:
        if self._sign_sensitive is None:
            self._sign_sensitive = sign_sensitive_values(self.model.graph)
        return value in self._sign_sensitive

    def shape(self, value: ir.Value | None) -> Shape | None:
        if value in self.facts:
            return self.facts[value].shape
        return None if (tensor := stored(value)) is None else tuple(tensor.shape.numpy())

    def dtype(self, value: ir.Value | None) -> DType | None:
        if value in self.facts:
            return self.facts[value].dtype
        return None if (tensor := stored(value)) is None else dtype_from_onnx(tensor.dtype.value)

    def dims(self, value: ir.Value | None) -> list[Dim] | None:
        """The elements of a small integer tensor, as formulas in the sizes."""
        if value not in self.facts:
            return None if (numbers := array_of(value)) is None else numbers.ravel().tolist()
        return None if (known := dims_of(self.facts[value].node)) is None else list(known.flat)

    def is_live(self, node: ir.Node) -> bool:
        return node.graph is not None and any(map(is_used, node.outputs))

    # Edits.

    def fresh_name(self, hint: str | None) -> str:
        numbered = (f"{hint}_{number}" for number in itertools.count(self.names[hint] or 1))
        name = next(n for n in itertools.chain([hint or "value"], numbered) if n not in self.names)
        self.names.update({hint, name})
        return name

    def constant(self, near: ir.Node, hint: str | None, array: Array) -> ir.Value:
        """A new initializer in the graph of this node."""
        return self._initializer(near, self.fresh_name(hint), to_tensor(array))

    def integers(self, near: ir.Node, role: str, numbers: Iterable[Dim]) -> ir.Value:
        array = np.array(list(numbers), np.int64)
        return self.constant(near, f"{near.outputs[0].name}_{role}", array)

    def _initializer(self, near: ir.Node, name: str, tensor: ir.TensorProtocol) -> ir.Value:
        assert near.graph is not None
        shape = ir.Shape(tensor.shape.numpy())
        value = ir.Value(name=name, type=ir.TensorType(tensor.dtype), shape=shape)
        value.const_value = tensor
        near.graph.register_initializer(value)
        return value

    def make_initializer(self, old: ir.Value, tensor: ir.TensorProtocol) -> None:
        """Let an initializer of the same name stand for a node's output."""
        node = old.producer()
        assert node is not None
        new = self._initializer(node, old.name or "", tensor)
        new.doc_string = old.doc_string
        new.metadata_props.update(old.metadata_props)
        old.replace_all_uses_with(new)
        if old in self.facts:
            self.facts[new] = self.facts.pop(old)

    def set_weight(self, node: ir.Node, position: int, role: str, array: Array) -> None:
        """Give an input new numbers. An initializer that nothing else reads keeps its name."""
        old = input_of(node, position)
        node.resize_inputs(max(len(node.inputs), position + 1))
        if old is not None and is_private(old) and stored(old) is not None:
            old.const_value, old.shape = to_tensor(array), ir.Shape(array.shape)
            self.facts.pop(old, None)
        else:
            hint = f"{node.outputs[0].name}_{role}" if old is None else old.name
            node.replace_input_with(position, self.constant(node, hint, array))
        self.changed = True

    def become(
        self, node: ir.Node, op_type: str, inputs: Sequence[ir.Value | None], **attributes: Any
    ) -> None:
        """Let a node compute the same outputs in another way. It keeps its name and metadata."""
        detach_subgraphs(node)
        node.domain, node.op_type, node.overload = "", op_type, ""
        node.attributes.clear()
        self.set_inputs(node, inputs)
        self.set_attributes(node, **attributes)

    def set_inputs(self, node: ir.Node, inputs: Sequence[ir.Value | None]) -> None:
        node.resize_inputs(len(inputs))
        for position, value in enumerate(inputs):
            node.replace_input_with(position, value)
        self.changed = True

    def set_attributes(self, node: ir.Node, **attributes: Any) -> None:
        """None removes an attribute."""
        for name, value in attributes.items():
            if value is None:
                node.attributes.pop(name, None)
            else:
                node.attributes[name] = ir.convenience.convert_attribute(name, value)
        self.changed = True

    def bypass(self, old: ir.Value, new: ir.Value) -> None:
        """Use an equal, earlier value instead. The outputs of a graph keep their names."""
        node = old.producer()
        assert node is not None
        if not old.is_graph_output():
            self.changed |= bool(old.uses())
            old.replace_all_uses_with(new)
        elif new.producer() and new.graph is node.graph and not new.is_graph_output():
            self.take_over(old, new)
        elif len(node.outputs) == 1 and (node.op_type, *node.inputs) != ("Identity", new):
            self.become(node, "Identity", [new])

    def take_over(self, old: ir.Value, new: ir.Value) -> None:
        """`new` now holds what `old` did, so it gets its name, its facts and its readers."""
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        new.name, old.name = old.name, new.name
        new.type, new.shape, new.doc_string = old.type, old.shape, old.doc_string
        new.metadata_props.update(old.metadata_props)
        self.facts.pop(new, None)
        if old in self.facts:
            self.facts[new] = self.facts.pop(old)
        self.changed = True

    def absorb(self, node: ir.Node, value: ir.Value) -> None:
        """Remove a node whose work the writer of its input `value` has taken on."""
        self.take_over(node.outputs[0], value)
        self.remove(node)

    def forget(self, value: ir.Value, hint: str) -> None:
        """The value has a new meaning, which neither its name nor its facts describe."""
        value.name, value.shape = self.fresh_name(f"{value.name}_{hint}"), None
        self.facts.pop(value, None)

    def remove(self, node: ir.Node) -> None:
        remove_node(node)
        self.changed = True

    def prune(self, graph: ir.Graph) -> None:
        """Remove the nodes and initializers that no output needs."""
        for node in reversed(graph):
            if not self.is_live(node):
                self.remove(node)
            for inner in () if node.graph is None else bodies(node):
                self.prune(inner)
        for name, value in list(graph.initializers.items()):
            if not is_used(value) and not value.is_graph_input():
                del graph.initializers[name]


Rule = Callable[[Editor, ir.Node], None]


def bodies(node: ir.Node) -> list[ir.Graph]:
    """The subgraphs that may be simplified."""
    return subgraphs(node) if node.op_type in _CONTROL_FLOW and not node.domain else []


def editable_graphs(graph: ir.Graph) -> Iterator[ir.Graph]:
    yield graph
    for node in graph:
        for inner in bodies(node):
            yield from editable_graphs(inner)


def is_private(value: ir.Value) -> bool:
    """Whether it is read exactly once."""
    return len(value.uses()) == 1 and not value.is_graph_output()


def input_of(node: ir.Node, position: int) -> ir.Value | None:
    return node.inputs[position] if position < len(node.inputs) else None


def writer(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The node whose first output this is, if it is one of these standard operators."""
    node = None if value is None else value.producer()
    if node is None or node.domain or node.op_type not in op_types or node.outputs[0] is not value:
        return None
    return node


def private_writer(reader: ir.Node, value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The same, where `reader` is in the same graph and is all that depends on the node."""
    node = writer(value, *op_types)
    if node is None or node.graph is not reader.graph or any(map(is_used, node.outputs[1:])):
        return None
    return node if is_private(node.outputs[0]) else None


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    return attribute_value(node.attributes[name]) if name in node.attributes else default


def stored(value: ir.Value | None) -> ir.TensorProtocol | None:
    """The tensor of an initializer that no caller can override."""
    return None if value is None or value.is_graph_input() else value.const_value


def array_of(value: ir.Value | None) -> Array | None:
    return None if (tensor := stored(value)) is None else to_array(tensor)
