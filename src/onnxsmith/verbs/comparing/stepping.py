"""Run a model with NumPy, and see or replace each of its named tensors on the way."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from onnxsmith.core.dtypes import Array
from onnxsmith.core.evaluator import Evaluator, Sizes, stored
from onnxsmith.core.graph import Node
from onnxsmith.engine.dispatch import Variants
from onnxsmith.engine.preparing import prepare
from onnxsmith.operators.cuts import needed_nodes
from onnxsmith.operators.tracing import values_by_name
from onnxsmith.rewrites.scopes import outer_values

#: Takes a tensor's name and what was computed for it. Gives what its readers get instead, if any.
Replace = Callable[[str, Array], Array | None]


def reads(node: ir.Node) -> list[ir.Value]:
    """The values of the node's graph that it reads, from its subgraphs too."""
    return [*filter(None, node.inputs), *outer_values(node)]


class Stepper:
    """Unlike any target, it rounds each narrow float between two nodes, as a device would."""

    def __init__(self, variants: Variants) -> None:
        self.model, ports = variants.source.load(), variants.first
        named = values_by_name(self.model.graph)
        self.inputs = [named[port.name] for port in ports.inputs]
        self.outputs = [named[port.name] for port in ports.outputs]
        #: The inputs and all that is computed from them, in running order.
        self.values = dict.fromkeys(self.inputs)
        for node in needed_nodes(self.model.graph, self.outputs, self.values):
            if any(value in self.values for value in reads(node)):
                is_only = len(node.outputs) == 1
                used = (y for y in node.outputs if is_only or y.uses() or y.is_graph_output())
                self.values |= dict.fromkeys(y for y in used if y.name)
        names = [value.name for value in dict.fromkeys([*self.values, *self.outputs])]
        options: dict[str, Any] = variants.engine.options.keywords() | {"outputs": names}
        self._variants = prepare(variants.source, "reference", seed=0, **options)

    def run(self, feeds: Mapping[str, Any], replace: Replace | None = None) -> dict[str, Array]:
        """Each tensor as it was computed, before any replacement."""
        variant, arrays, _ = self._variants.select(feeds)
        assert variant.graph is not None
        names: dict[Node, list[str]] = {}
        nodes = iter(variant.graph.outputs)
        for port in variant.outputs:
            parts = [next(nodes) for _ in port.parts]
            if port.kind == "tensor":
                names.setdefault(parts[0], []).append(port.name)
        watcher = _Watcher(names, replace)
        watcher.run(variant.graph, list(map(watcher.see, variant.graph.inputs, arrays)))
        return watcher.seen


class _Watcher(Evaluator):
    def __init__(self, names: Mapping[Node, Sequence[str]], replace: Replace | None) -> None:
        super().__init__(seed=0)
        self._names, self._replace = names, replace
        self.seen: dict[str, Array] = {}

    def compute(self, node: Node, operands: list[Any], sizes: Sizes) -> Any:
        return self.see(node, super().compute(node, operands, sizes))

    def see(self, node: Node, result: Any) -> Any:
        if node not in self._names:
            return result
        passed = own = stored(result, node.dtype)
        for name in self._names[node]:
            self.seen[name] = own
            other = self._replace(name, own) if self._replace else None
            if other is not None and other.size == own.size:
                passed = stored(other, node.dtype).reshape(own.shape)
        return passed
