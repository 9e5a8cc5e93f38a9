"""The part of a graph between some values and others."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxsmith.core import ops
from onnxsmith.core.contents import dims_of
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import InputError
from onnxsmith.files import subgraphs
from onnxsmith.files.elements import dtype_to_onnx
from onnxsmith.operators.values import Value
from onnxsmith.shapes import substitute, symbol_name, symbols_of


class Cut(NamedTuple):
    nodes: list[ir.Node]
    #: The graph's own inputs that are still needed.
    inputs: list[ir.Value]
    #: Sizes that came from an input which is cut off. They are fixed, or the new inputs have them.
    sizes: list[ir.Value]


def needed_nodes(
    graph: ir.Graph, results: Iterable[ir.Value], given: Collection[ir.Value] = ()
) -> list[ir.Node]:
    """The nodes that these values depend on, in running order."""
    return _needed(graph, results, given)[0]


def _needed(
    graph: ir.Graph, results: Iterable[ir.Value], given: Collection[ir.Value]
) -> tuple[list[ir.Node], set[ir.Value | None]]:
    wanted: set[ir.Value | None] = set(results)
    needed = []
    for node in reversed(graph):
        if any(value in wanted and value not in given for value in node.outputs):
            needed.append(node)
            pending = [node]
            while pending:
                wanted.update((reader := pending.pop()).inputs)
                for inner in subgraphs(reader):
                    wanted.update(inner.outputs)
                    pending += inner
    return needed[::-1], wanted


def find_cut(
    graph: ir.Graph,
    traced: Mapping[ir.Value, Value],
    starts: Sequence[ir.Value],
    ends: Sequence[ir.Value],
) -> Cut:
    """An input of which only the shape is read is not needed, if the `starts` tell that shape."""
    tensors = (x for x in map(traced.get, starts) if isinstance(x, Tensor))
    readable = {symbol_name(size) for x in tensors for size in x.shape}

    def is_known(value: ir.Value) -> bool:
        sizes = dims_of(x.node) if isinstance(x := traced.get(value), Tensor) else None
        return sizes is not None and symbols_of(sizes.flat) <= readable

    measures = (node for node in graph if node.op_type in ("Shape", "Size") and not node.domain)
    measured = {node.outputs[0] for node in measures if node.inputs[0] not in starts}
    for node in graph:
        if not measured.isdisjoint(node.inputs):
            measured.update(node.outputs)
    known = set(filter(is_known, measured)).difference(starts)
    nodes, read = _needed(graph, ends, set(starts))
    fewer_nodes, fewer = _needed(graph, ends, {*starts, *known})
    sizes = []
    if any(value in read and value not in fewer for value in graph.inputs):
        nodes, read = fewer_nodes, fewer
        sizes = [y for node in graph for y in node.outputs if y in known and y in read]
    return Cut(nodes, [x for x in graph.inputs if x in read and x not in starts], sizes)


def as_inputs(
    starts: Sequence[ir.Value], traced: Mapping[ir.Value, Value]
) -> dict[ir.Value, ir.Value]:
    """For each, a value that declares its type. A formula gives way to a size of its own."""
    ports = {}
    for value in starts:
        if value.is_graph_input():
            ports[value] = value
        elif isinstance(x := traced.get(value), Tensor):
            sizes = [size if isinstance(size, int) else symbol_name(size) for size in x.shape]
            ports[value] = ir.val(value.name, ir.DataType(dtype_to_onnx(x.dtype)), sizes)
        else:
            raise InputError(f"the graph cannot start at {value.name!r}: it is no known tensor")
    return ports


def measured_again(
    sizes: Tensor, before: Mapping[ir.Value, Value], after: Mapping[ir.Value, Value]
) -> Tensor:
    """Sizes from one trace, in the symbols that the same values have in the current one."""
    renamed = {
        name: new
        for value, y in after.items()
        if isinstance(y, Tensor) and isinstance(x := before.get(value), Tensor)
        for old, new in zip(x.shape, y.shape)
        if (name := symbol_name(old))
    }
    listed = [substitute(size, renamed) for size in np.ravel(dims_of(sizes.node))]  # type: ignore[arg-type]
    return ops.from_dims(listed).reshape(sizes.shape).cast(sizes.dtype)
