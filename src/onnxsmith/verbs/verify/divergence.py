"""Finds the first node at which a target and its judge part, and cuts it out of the model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxsmith import files
from onnxsmith.engine.feeds import normalise
from onnxsmith.engine.source import Source
from onnxsmith.files.elements import dtype_to_onnx
from onnxsmith.operators.cuts import needed_nodes
from onnxsmith.operators.survey import origin_of
from onnxsmith.verbs.arrays import write_outputs
from onnxsmith.verbs.comparing.differences import (
    Difference,
    differences,
    has_floats,
    nearby_results,
)
from onnxsmith.verbs.comparing.layers import Layer, LayerComparison
from onnxsmith.verbs.comparing.pairing import relative_error
from onnxsmith.verbs.comparing.stepping import reads
from onnxsmith.verbs.export.folders import filling
from onnxsmith.verbs.verify.judging import TargetAndJudge

#: A fault of fusion needs the node's neighbours: try with this many layers before it.
_DEPTHS = 0, 1, 2, 4, 8


@dataclass(frozen=True)
class Culprit:
    node: ir.Node
    difference: Difference
    #: The inputs and the judge's values, by name.
    values: Mapping[str, Any]

    def __str__(self) -> str:
        return f"{origin_of(self.node)}: {self.difference}"


def has_nan(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(has_nan, value))
    return has_floats(value) and bool(np.isnan(value).any())


def first_nan(sides: TargetAndJudge, feeds: Mapping[str, Any]) -> str | None:
    """Where NaN first appears on the reference target; None if it does not."""
    if name := next((name for name, value in feeds.items() if has_nan(value)), None):
        return f"input {name!r}"
    if not (written := _written(_nodes(sides))):
        return None
    for name, value in zip(written, sides.reference(list(written)).run(feeds)):
        if has_nan(value):
            return f"{origin_of(written[name])}, in {name!r}"
    return None


def locate(sides: TargetAndJudge, feeds: Mapping[str, Any]) -> Culprit | None:
    nodes = _nodes(sides)
    written = _written(nodes)
    if not written:
        return None
    expected = dict(zip(written, sides.expected(feeds, list(written))))
    random = sides.random_values(feeds, list(written))
    nearby = nearby_results(lambda nudged: sides.expected(nudged, list(written)), feeds)
    places = {name: place for place, name in enumerate(written)}

    def first_problem(names: Sequence[str]) -> Difference | None:
        if not (names := [name for name in names if name in expected and name not in random]):
            return None
        got = sides.subject(names).run(feeds)
        found = differences(
            names,
            got,
            [expected[name] for name in names],
            sides.tolerance,
            nearby=lambda: [[values[places[name]] for name in names] for values in nearby()],
        )
        return next((item for item in found if item.problem), None)

    if sides.target == "reference":
        problem = first_problem(list(written))
    else:
        # Asking for every value would undo the fusion that may be at fault, so bisect the cuts.
        last_read = {x.name: index for index, node in enumerate(nodes) for x in reads(node)}
        last_read |= dict.fromkeys((x.name for x in _results(sides)), len(nodes))
        good, bad, problem = 0, len(nodes) + 1, None
        while bad - good > 1:
            cut = (good + bad) // 2
            live = [name for name in _written(nodes[:cut]) if last_read.get(name, -1) >= cut]
            if found := first_problem(live):
                bad, problem = cut, found
            else:
                good = cut
    if problem is None:
        return None
    return Culprit(written[problem.name], problem, {**_given(sides, feeds), **expected})


def between_models(
    sides: TargetAndJudge, feeds: Mapping[str, Any], layers: LayerComparison
) -> tuple[str, Culprit | None]:
    """Where two models part, in words, and the node to save."""
    if (blame := layers.blame(sides.tolerance)) is not None:
        if blame.node is None:
            return str(blame), None
        found = replace(blame.difference, name=blame.node.outputs[0].name or "")
        return str(blame), Culprit(blame.node, found, {**layers.expected, **_given(sides, feeds)})
    worst = max(layers.layers, key=lambda layer: layer.added or 0, default=None)
    if worst is None or not any(layer.error for layer in layers.layers):
        return "cannot tell, since all tensors agree on the reference target", None
    return f"no one layer, as small errors add up; {worst.node!r} adds the most", None


def layers_on_target(sides: TargetAndJudge, feeds: Mapping[str, Any]) -> list[Layer]:
    """With every tensor as an output, so that nothing is fused."""
    written = _written(_nodes(sides))
    names = list(written)
    results = zip(names, sides.subject(names).run(feeds), sides.expected(feeds, names))
    return [
        Layer(node.name or origin_of(node).output, node.op_type, name, name, relative_error(a, b))
        for name, a, b in results
        for node in [written[name]]
        if isinstance(a, np.ndarray) and isinstance(b, np.ndarray)
    ]


def _given(sides: TargetAndJudge, feeds: Mapping[str, Any]) -> dict[str, Any]:
    ports = {port.name: port for port in sides.subject().first.inputs}
    return {name: normalise(ports[name], x) for name, x in feeds.items() if name in ports}


def save(sides: TargetAndJudge, culprit: Culprit, folder: Path, force: bool) -> None:
    """Write the fewest layers that still go wrong, or else the node alone, and their inputs."""
    whole = sides.source.load()
    depths = () if isinstance(sides.judge, Source) else _DEPTHS
    pieces = (_extract(whole, culprit, depth) for depth in depths)
    wrong = next((piece for piece in pieces if _goes_wrong(sides, *piece)), None)
    model, feeds = wrong or _extract(whole, culprit, 0)
    sources = (source for source in (sides.source, sides.judge) if isinstance(source, Source))
    read = [Path(source.label) for source in sources if not source.in_memory]
    with filling(folder, read, force) as staging:
        write_outputs(staging / "inputs.npz", feeds)
        files.save(model, staging / "model.onnx")


def _goes_wrong(sides: TargetAndJudge, model: ir.Model, feeds: Mapping[str, Any]) -> bool:
    if len(feeds) < len(model.graph.inputs):
        return False
    small = replace(
        sides,
        source=Source(files.to_proto(model)),
        options=replace(sides.options, dims={}, shapes={}, values={}, outputs=None),
    )
    results = dict(zip((x.name or "" for x in model.graph.outputs), small.subject().run(feeds)))
    return any(item.problem for item in small.compare(feeds, results).values())


def _extract(model: ir.Model, culprit: Culprit, depth: int) -> tuple[ir.Model, dict[str, Any]]:
    """A model of the node and `depth` layers before it. Constants stay constants."""
    constant: set[ir.Value] = set(model.graph.initializers.values())
    for node in model.graph:
        if constant.issuperset(reads(node)):
            constant.update(node.outputs)
    inside, edge = {culprit.node}, dict[ir.Value, None]()
    layer = [culprit.node]
    while layer:
        read = [x for node in layer for x in reads(node) if x not in constant]
        layer, depth = [], depth - 1
        for value in read:
            known = isinstance(culprit.values.get(value.name or ""), np.ndarray)
            if (producer := value.producer()) is None or (known and depth < 0):
                edge[value] = None
            elif producer not in inside:
                inside.add(producer)
                layer.append(producer)
    inputs = [value for value in edge if value.producer() not in inside]
    graph = ir.convenience.extract(model.graph, inputs, [culprit.difference.name])
    for value in (*graph.inputs, *graph.outputs):
        if isinstance(array := culprit.values.get(value.name or ""), np.ndarray):
            value.type = ir.TensorType(ir.DataType(dtype_to_onnx(array.dtype)))
            value.shape = ir.Shape(array.shape)
    names = (value.name or "" for value in inputs)
    feeds = {name: culprit.values[name] for name in names if name in culprit.values}
    functions = list(model.functions.values())
    return ir.Model(graph, ir_version=max(model.ir_version, 4), functions=functions), feeds


def _results(sides: TargetAndJudge) -> list[ir.Value]:
    graph = sides.source.load().graph
    by_name = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
    return [by_name[port.name] for port in sides.subject().first.outputs]


def _nodes(sides: TargetAndJudge) -> list[ir.Node]:
    return needed_nodes(sides.source.load().graph, _results(sides))


def _written(nodes: Iterable[ir.Node]) -> dict[str, ir.Node]:
    """The values that are of use to anything, in running order, each with its node."""
    return {
        value.name: node
        for node in nodes
        for value in node.outputs
        if value.name and (value.uses() or value.is_graph_output() or len(node.outputs) == 1)
    }
