"""A graph as text, one node to a line."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from onnxsmith.core.graph import Graph, Literal, Node, Weight

_HIDDEN = frozenset(["type", "shape", "dtype", "stream", "function"])
_SHOWN_ELEMENTS = 8


def format_graph(graph: Graph) -> str:
    return "\n".join(_lines(graph, "graph", "", itertools.count()))


def _lines(graph: Graph, title: str, indent: str, numbers: Iterator[int]) -> Iterator[str]:
    names: dict[Node, str] = {}
    for node in graph.inputs:
        names[node] = f"%{node.params['name'] or next(numbers)}"
    yield f"{indent}{title}({', '.join(f'{names[n]}: {n.type}' for n in graph.inputs)}):"
    indent += "  "
    yield from (f"{indent}require {item.condition}" for item in graph.guards.get(None, ()))
    for node in graph.nodes[len(graph.inputs) :]:
        if node.op == "constant" and not node.shape:
            names[node] = _format_value(node.params["value"])
            continue
        names[node] = f"%{next(numbers)}"
        arguments = [names[source] for source in node.inputs] + [
            f"{key}={_format_value(value)}"
            for key, value in node.params.items()
            if key not in _HIDDEN and not isinstance(value, Graph) and value != ()
        ]
        yield f"{indent}{names[node]}: {node.type} = {node.op}({', '.join(arguments)})"
        for key, value in node.params.items():
            if isinstance(value, Graph):
                yield from _lines(value, key, indent + "  ", numbers)
        yield from (f"{indent}require {item.condition}" for item in graph.guards.get(node, ()))
    yield f"{indent}return {', '.join(names[node] for node in graph.outputs)}"


def _format_value(value: object) -> str:
    if isinstance(value, Weight):
        return repr(value.name)
    if isinstance(value, Literal):
        if value.array.size > _SHOWN_ELEMENTS:
            return "..."
        return " ".join(np.array2string(value.array, separator=", ").split())
    if isinstance(value, tuple):
        return f"[{', '.join(map(_format_value, value))}]"
    return str(value)


def describe_nodes(nodes: Iterable[Node]) -> tuple[str, ...]:
    """The ONNX nodes that these came from."""
    computed = (node for node in nodes if node.op not in ("input", "constant", "weight"))
    return tuple(dict.fromkeys(str(origin) for node in computed for origin in node.origins))
