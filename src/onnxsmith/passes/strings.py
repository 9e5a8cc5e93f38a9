"""Dictionary encoding: numbers in place of strings that are only moved about and looked up.

Such a graph can tell apart only the strings that it holds as constants, its vocabulary. So a string
is its index there, all other strings are one, and the caller translates: see `runtime/strings.py`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.builder import Builder, current
from onnxsmith.core.dtypes import INT32, STRING, Array
from onnxsmith.core.evaluator import static_value
from onnxsmith.core.graph import Graph, Node, TensorType
from onnxsmith.core.primitives import VIEWS
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import UnsupportedError
from onnxsmith.operators.lookup import FindStrings, PickStrings, find, pick
from onnxsmith.operators.ml.maps import ZipMap
from onnxsmith.runtime.ports import Port
from onnxsmith.runtime.streams import Pair
from onnxsmith.runtime.strings import Labels, Tables

_MOVES = VIEWS | {"concat", "pad", "gather", "scatter", "where"}


class Encoded(NamedTuple):
    graph: Graph
    vocabulary: Sequence[str] = ()
    #: By the place of the output.
    labels: Mapping[int, Labels] = {}

    def tables(self, outputs: Sequence[Port]) -> Tables:
        names = [part.name for port in outputs for part in port.parts]
        return Tables(self.vocabulary, {names[place]: x for place, x in self.labels.items()})


def encode_strings(graph: Graph, pairs: Sequence[Pair] = ()) -> Encoded:
    """The graph without strings and maps. Raises `UnsupportedError` if it needs their text."""
    if not any(map(_has_objects, graph.nodes)):
        return Encoded(graph)
    state = {pair.input for pair in pairs}
    for place, node in enumerate(graph.inputs):
        if _has_objects(node) and (node.dtype.metadata or place in state):
            kind = "maps" if node.dtype.metadata else "a state of strings"
            raise UnsupportedError(f"input {node.params['name']!r} holds {kind}, with no form in C")
    with Builder(names=graph.names) as builder:
        encoder = _Encoder(graph)
        outputs = list(map(encoder.output, graph.outputs))
    return Encoded(
        builder.finish([node for node, _ in outputs]),
        list(encoder.codes) if any(map(_has_objects, graph.inputs)) else (),
        {place: labels for place, (_, labels) in enumerate(outputs) if labels},
    )


class _Encoder:
    """Copies a graph into the current builder."""

    def __init__(self, graph: Graph) -> None:
        #: In the order of their first use, which keeps the keys of most lookups side by side.
        self.codes: dict[str, int] = {}
        self._copies: dict[Node, Node] = {}
        #: The values that may hold strings outside the vocabulary, and an input that they are from.
        self._open: dict[Node, str] = {}
        builder = current()
        for node in graph.inputs:
            type = node.tensor_type
            if _has_objects(node):
                self._open[node] = node.params["name"]
                type = TensorType(INT32, node.shape)
            self._copies[node] = builder.input(type, node.params["name"])
        for requirement in graph.requirements:
            builder.add_requirement(requirement)
        for node in graph.nodes[len(graph.inputs) :]:
            with builder.origin(*node.origins):
                if node.static:  # It is evaluated beforehand, strings and all.
                    inputs = (self._copies[source] for source in node.inputs)
                    self._copies[node] = builder.emit(node.primitive, *inputs, **node.params)
                elif node.op != "host":
                    self._copies[node] = self._copy(node)
                elif not isinstance(node.params["function"], FindStrings | PickStrings | ZipMap):
                    raise self._refusal(node)

    def output(self, node: Node) -> tuple[Node, Labels | None]:
        if node.dtype != STRING:
            return self._copies[node], None
        if node in self._open:
            passed = f"input {self._open[node]!r} holds strings that an output passes on"
            raise UnsupportedError(f"{passed}, which has no form in C")
        function = _host_function(node)
        if isinstance(function, ZipMap):
            return self._copies[node], Labels("scores", list(function.labels))
        if isinstance(function, PickStrings):
            return self._copies[node.inputs[0].inputs[0]], Labels("index", list(function.labels))
        labels = list(dict.fromkeys(_constants_in(node)))
        with current().origin(*node.origins):
            return find(self._encode(labels), self._codes(node)).node, Labels("index", [*labels])

    def _copy(self, node: Node) -> Node:
        if function := _host_function(node):
            (source,) = node.inputs[0].inputs
            if isinstance(function, FindStrings):
                return find(self._encode(function.keys), self._codes(source)).node
            if isinstance(function, PickStrings):
                return pick(self._encode(function.labels), Tensor(self._copies[source])).node
            return self._copies[source]
        if strings := list(filter(_has_objects, node.inputs)):
            unknown = [self._open[source] for source in strings if source in self._open]
            if node.op not in _MOVES and not (node.op == "eq" and len(unknown) < 2):
                raise self._refusal(node)
            if unknown and node.dtype == STRING:
                self._open[node] = unknown[0]
        if any(_has_objects(inner) for graph in node.subgraphs for inner in graph.walk()):
            raise self._refusal(node)
        inputs = (self._codes(x).node if x in strings else self._copies[x] for x in node.inputs)
        return current().emit(node.primitive, *inputs, **node.params)

    def _codes(self, node: Node) -> Tensor:
        if isinstance(_host_function(node), ZipMap):
            raise self._refusal(node)
        if not node.static:
            return Tensor(self._copies[node])
        return ops.constant(self._encode(_strings_of(node))).reshape(node.shape)

    def _encode(self, strings: Iterable[str]) -> Array:
        return np.array([self.codes.setdefault(text, len(self.codes)) for text in strings], INT32)

    def _refusal(self, node: Node) -> UnsupportedError:
        place = node.origins[0] if node.origins else f"a value of type {node.type}"
        if inputs := [self._open[source] for source in node.inputs if source in self._open]:
            place = f"input {inputs[0]!r} holds strings, and on them {place}"
        return UnsupportedError(f"{place} has no form in C")


def _constants_in(root: Node) -> Iterable[str]:
    """All the strings that a node may hold, if it has none from an input."""
    seen, pending = {root}, [root]
    for node in pending:
        if node.static:
            yield from _strings_of(node)
        elif isinstance(function := _host_function(node), PickStrings):
            yield from function.labels
        else:
            pending += (new := [x for x in node.inputs if _has_objects(x) and x not in seen])
            seen.update(new)


def _strings_of(constant: Node) -> list[str]:
    items: list[str] = static_value(constant).ravel().tolist()
    if not all(isinstance(item, str) for item in items):
        raise UnsupportedError("a constant map has no form in C")
    return items


def _has_objects(node: Node) -> bool:
    return any(type.dtype == STRING for type in node.result_types)


def _host_function(node: Node) -> object:
    is_result = node.op == "item" and node.inputs[0].op == "host" and not node.static
    return node.inputs[0].params["function"] if is_result else None
