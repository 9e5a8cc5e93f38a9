"""A graph's `quantization_annotation`, which names the scale and zero point of a tensor."""

from __future__ import annotations

from collections import ChainMap

import onnx_ir as ir

from onnxsmith.files import subgraphs
from onnxsmith.operators.tracing import values_by_name
from onnxsmith.rewrites import wiring

#: Where onnx-ir keeps a value's annotation, as a table from each role to a name.
_KEY = "quant_parameter_tensor_names"


class QuantizationAnnotations:
    """While a graph is edited, each is a node outside it that reads the tensor and its parameters.

    So the parameters count as used and may be merged or renamed, and no rule takes the tensor for
    an intermediate that only its next node sees.
    """

    def __init__(self, graph: ir.Graph) -> None:
        self._readers: dict[ir.Value, tuple[ir.Node, dict[str, str]]] = {}
        self._take_from(graph, ChainMap())

    def _take_from(self, graph: ir.Graph, outer: ChainMap[str, ir.Value]) -> None:
        own = values_by_name(graph)
        visible = outer.new_child(own)
        for value in own.values():
            if table := value.meta.pop(_KEY, None):
                reader = ir.Node("", "Annotation", [value, *map(visible.get, table.values())])
                self._readers[value] = reader, table
        for node in graph:
            for inner in subgraphs(node):
                self._take_from(inner, visible)

    def __contains__(self, value: object) -> bool:
        return value in self._readers

    def follow(self, old: ir.Value, new: ir.Value) -> None:
        """The readers of `old` have moved to `new`."""
        if old in self._readers:
            self.drop(new)
            self._readers[new] = self._readers.pop(old)

    def drop(self, value: ir.Value) -> list[ir.Value | None]:
        """Returns the parameters, which may now be unused."""
        if value not in self._readers:
            return []
        reader, _ = self._readers.pop(value)
        parameters = list(reader.inputs[1:])
        wiring.set_inputs(reader, [])
        return parameters

    def put_back(self) -> None:
        for value, (_, table) in list(self._readers.items()):
            value.meta[_KEY] = {
                role: name if parameter is None else parameter.name
                for (role, name), parameter in zip(table.items(), self.drop(value))
            }
