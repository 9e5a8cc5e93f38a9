"""The graph editor under every rewrite: what is known of the values, and the edits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxsmith.core.contents import dims_of
from onnxsmith.core.dtypes import Array, DType
from onnxsmith.core.tensor import Tensor
from onnxsmith.files import subgraphs
from onnxsmith.files.elements import dtype_from_onnx
from onnxsmith.operators import TracedModel, trace_model
from onnxsmith.rewrites import wiring
from onnxsmith.rewrites.defaults import overridable
from onnxsmith.rewrites.matching import array_of, input_of, is_private, stored
from onnxsmith.rewrites.quantization_annotations import QuantizationAnnotations
from onnxsmith.rewrites.scopes import editable_graphs, own_values
from onnxsmith.shapes import Dim, Shape
from onnxsmith.targets.onnx import Limits, Names, to_tensor

Size = int | str | ir.SymbolicDim | None


class Editor:
    """Edits a model's main graph or the `body` of a function, with its subgraphs, inside `with`.

    The outputs of a graph keep their names, and notes on a value follow it. Each edit keeps the
    facts true: a value that changes its meaning changes its facts. An edit may leave dead nodes
    behind, which `prune` removes.
    """

    def __init__(
        self, model: ir.Model, body: ir.Graph | None = None, limits: Limits | None = None
    ) -> None:
        self.model, self.graph = model, model.graph if body is None else body
        self.opset = {**model.opset_imports, **self.graph.opset_imports}.get("", 0)
        #: No rule brings in an operator that these forbid.
        self.limits = limits or Limits()
        #: The traced tensors. A rule does not fire where one that it needs is missing.
        self.facts: dict[ir.Value, Tensor] = {}
        #: Set by every edit.
        self.changed = False

    def __enter__(self) -> Editor:
        self._annotations = QuantizationAnnotations(self.graph)
        return self

    def __exit__(self, *error: object) -> None:
        self._annotations.put_back()

    # Questions.

    def trace(self, **options: Any) -> TracedModel:
        """Learn what holds in every call, with the options of `trace_model`.

        A call may override a default, and exporters give one name to axes that differ.
        """
        options.setdefault("overridden", overridable(self.model))
        traced = trace_model(self.model, apart=True, lenient=True, **options)
        self.facts = {value: x for value, x in traced.values.items() if isinstance(x, Tensor)}
        return traced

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

    def is_needed(self, value: ir.Value) -> bool:
        """Whether more than its own annotation uses it."""
        return wiring.reader_count(value) > (value in self._annotations) or value.is_graph_output()

    def is_annotated(self, value: ir.Value | None) -> bool:
        """Whether the file says how to quantise it, which other numbers would make false."""
        return value in self._annotations

    # Names.

    @cached_property
    def names(self) -> Names:
        return Names(name for _, name in self._name_counts)

    def has_namesake(self, item: ir.Value | ir.Node) -> bool:
        """Subgraphs may reuse each other's names."""
        return self._name_counts[isinstance(item, ir.Node), item.name] > 1

    @cached_property
    def _name_counts(self) -> Counter[tuple[bool, str | None]]:
        graphs = self.graph, *self.graph.subgraphs()
        counts = Counter((False, value.name) for graph in graphs for value in own_values(graph))
        counts.update((True, node.name) for graph in graphs for node in graph)
        return counts

    # New values and nodes.

    def constant(self, graph: ir.Graph | None, hint: str | None, array: Array) -> ir.Value:
        return self._store(graph, self.names.fresh(hint or "constant"), to_tensor(array))

    def integers(self, near: ir.Node, role: str, numbers: Iterable[Dim]) -> ir.Value:
        array = np.array(list(numbers), np.int64)
        return self.constant(near.graph, f"{near.outputs[0].name}_{role}", array)

    def _store(self, graph: ir.Graph | None, name: str, tensor: ir.TensorProtocol) -> ir.Value:
        assert graph is not None
        value = ir.Value(name=name)
        if self.graph is self.model.graph:
            value.const_value = tensor
            graph.register_initializer(value)
        else:  # A function has no initializers.
            node = ir.Node("", "Constant", [], [ir.AttrTensor("value", tensor)], outputs=[value])
            graph.insert_before(graph[0], node)
        return value

    def insert(
        self,
        before: ir.Node,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        outputs: int = 1,
        **attributes: Any,
    ) -> ir.Node:
        """A new node, named after the node that it precedes."""
        assert before.graph is not None
        name = self.names.fresh(f"{before.name or before.outputs[0].name}/{op_type}")
        results = [ir.Value(name=self.names.fresh(f"{name}_{i}")) for i in range(outputs)]
        node = ir.Node("", op_type, inputs, outputs=results, name=name)
        self.set_attributes(node, **attributes)
        before.graph.insert_before(before, node)
        return node

    def move_to_source(self, value: ir.Value, nodes: Sequence[ir.Node]) -> None:
        """Put new nodes that read a value of their own graph ahead of all its other readers."""
        if (source := value.producer()) is not None:
            source.append(nodes)
        elif (graph := nodes[0].graph) is not None and graph[0] is not nodes[0]:
            graph[0].prepend(nodes)

    # Edits of a node.

    def become(
        self, node: ir.Node, op_type: str, inputs: Sequence[ir.Value | None], **attributes: Any
    ) -> None:
        """Let a node compute the same outputs in another way. It keeps its name and metadata."""
        _detach_subgraphs(node)
        node.domain, node.op_type, node.overload = "", op_type, ""
        node.attributes.clear()
        self.set_inputs(node, inputs)
        self.set_attributes(node, **attributes)

    def set_inputs(self, node: ir.Node, inputs: Sequence[ir.Value | None]) -> None:
        wiring.set_inputs(node, inputs)
        self.changed = True

    def set_input(self, node: ir.Node, position: int, value: ir.Value | None) -> None:
        node.resize_inputs(max(len(node.inputs), position + 1))
        wiring.set_input(node, position, value)
        self.changed = True

    def set_weight(self, node: ir.Node, position: int, role: str, array: Array) -> None:
        """Give an input new numbers. An initializer that nothing else reads keeps its name."""
        old = input_of(node, position)
        if old is not None and is_private(old) and stored(old) is not None:
            old.const_value = to_tensor(array)
            old.shape = None if old.type is None else ir.Shape(array.shape)
            self.facts.pop(old, None)
            self.changed = True
        else:
            hint = f"{node.outputs[0].name}_{role}" if old is None else old.name
            self.set_input(node, position, self.constant(node.graph, hint, array))

    def set_attributes(self, node: ir.Node, **attributes: Any) -> None:
        """None removes an attribute."""
        for name, value in attributes.items():
            if value is None:
                node.attributes.pop(name, None)
            else:
                node.attributes[name] = ir.convenience.convert_attribute(name, value)
        self.changed = True

    # Edits of a value.

    def declare_shape(self, value: ir.Value, sizes: Sequence[Size]) -> None:
        """Axes keep their denotations."""
        old = value.shape
        if old is None or len(old) != len(sizes):
            value.shape = ir.Shape(sizes)
        elif old.dims != tuple(sizes):
            value.shape = ir.Shape(
                sizes, denotations=list(map(old.get_denotation, range(len(old))))
            )

    def merge(self, old: ir.Value, new: ir.Value) -> None:
        """Let the readers of `old` use an equal value, unless each has an annotation to keep."""
        if wiring.reader_count(old) and not self._both_annotated(old, new):
            self._move_readers(old, new)

    def bypass(self, old: ir.Value, new: ir.Value) -> None:
        """The same for the output of a node, which may be an output of the graph too."""
        node = old.producer()
        assert node is not None
        if not old.is_graph_output() or self._both_annotated(old, new):
            self.merge(old, new)
        elif new.producer() and new.graph is node.graph and not new.is_graph_output():
            self.take_over(old, new)
        elif len(node.outputs) == 1 and (node.op_type, *node.inputs) != ("Identity", new):
            self.become(node, "Identity", [new])

    def take_over(self, old: ir.Value, new: ir.Value) -> None:
        """`new` now holds what `old` did, so it gets its name, notes, facts and readers."""
        while old.is_graph_output():
            assert old.graph is not None
            old.graph.outputs[old.graph.outputs.index(old)] = new
        self._move_readers(old, new)
        name = old.name
        if old.is_initializer():
            assert old.graph is not None
            del old.graph.initializers[name or ""]
        old.name, new.name = new.name, name
        new.type, new.shape, new.doc_string = old.type, old.shape, old.doc_string
        new.metadata_props.update(old.metadata_props)
        new.meta.update(old.meta)
        self.facts.pop(new, None)
        if old in self.facts:
            self.facts[new] = self.facts.pop(old)

    def make_initializer(self, old: ir.Value, tensor: ir.TensorProtocol) -> None:
        """Let an initializer of the same name stand for a node's output."""
        new = self._store(old.graph, old.name or "", tensor)
        self.take_over(old, new)
        new.type, new.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())

    def rename(self, value: ir.Value, name: str) -> None:
        graph = value.graph if value.is_initializer() else None
        if graph is not None:
            del graph.initializers[value.name or ""]
        value.name = name
        if graph is not None:
            graph.register_initializer(value)

    def forget(self, value: ir.Value, hint: str) -> None:
        """The value has a new meaning, which neither its name nor its facts describe."""
        value.name, value.shape = self.names.fresh(f"{value.name}_{hint}"), None
        self.facts.pop(value, None)

    def _both_annotated(self, a: ir.Value, b: ir.Value) -> bool:
        return a in self._annotations and b in self._annotations

    def _move_readers(self, old: ir.Value, new: ir.Value) -> None:
        wiring.move_readers(old, new)
        self._annotations.follow(old, new)
        self.changed = True

    # Removal.

    def absorb(self, node: ir.Node, value: ir.Value) -> None:
        """Remove a node whose work the writer of its input `value` has taken on."""
        self.take_over(node.outputs[0], value)
        self.remove(node)

    def remove(self, node: ir.Node) -> list[ir.Value | None]:
        """Remove a node that nothing needs. Returns what it read, which may now be dead."""
        assert not any(map(self.is_needed, node.outputs))
        read = [*node.inputs, *_detach_subgraphs(node)]
        read += (parameter for y in node.outputs for parameter in self._annotations.drop(y))
        self.set_inputs(node, [])
        wiring.unlist(node)
        return read

    def prune(self, suspects: Iterable[ir.Value | None] | None = None) -> None:
        """Remove dead nodes and initializers: all, or these and whatever only they needed."""
        pending = list(self._prunable() if suspects is None else suspects)
        while pending:
            if (value := pending.pop()) is None or self.is_needed(value):
                continue
            if (node := value.producer()) is not None:
                if node.graph is not None and not any(map(self.is_needed, node.outputs)):
                    pending += self.remove(node)
            elif value.is_initializer() and not value.is_graph_input():
                assert value.graph is not None
                del value.graph.initializers[value.name or ""]
                pending += self._annotations.drop(value)

    def _prunable(self) -> Iterable[ir.Value]:
        for graph in editable_graphs(self.graph):
            yield from graph.initializers.values()
            yield from (node.outputs[0] for node in graph if node.outputs)


def _detach_subgraphs(node: ir.Node) -> list[ir.Value | None]:
    """Stop the node's subgraphs from counting as readers. Returns what they read."""
    read: list[ir.Value | None] = []
    for graph in subgraphs(node):
        for inner in graph.all_nodes():
            read += inner.inputs
            wiring.set_inputs(inner, [])
    return read
