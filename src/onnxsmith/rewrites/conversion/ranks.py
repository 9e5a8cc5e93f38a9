"""Plan how a model does without tensors of more than some rank.

Such a tensor keeps its name and the order of its elements, in a shape with fewer axes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import UnsupportedError
from onnxsmith.files import subgraphs
from onnxsmith.operators.survey import origin_of
from onnxsmith.rewrites.conversion.facts import Facts
from onnxsmith.rewrites.conversion.merging import Merger, around, merged_shapes
from onnxsmith.rewrites.conversion.node_writer import NodeWriter, Site
from onnxsmith.rewrites.conversion.pairs import PAIR
from onnxsmith.rewrites.conversion.planning import Obstacle, Plan
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import ELEMENTWISE
from onnxsmith.rewrites.scopes import editable_graphs
from onnxsmith.shapes import Shape, product, symbols_of
from onnxsmith.targets.onnx import Limits, Sizes, Value, Writer, reshape

MERGED = "axes merged"


def plan_ranks(editor: Editor, limits: Limits) -> Plan:
    """The nodes that it writes may have to be planned again, as an Einsum's steps do."""
    assert limits.max_rank is not None
    model, plan = editor.model, Plan(editor.opset, limits)
    site = Site(model.opset_imports, model.functions, Facts.of_model(editor))
    deep = _Deep(limits.max_rank, site.facts)
    for graph in editable_graphs(model.graph):
        for side, values in ("input", graph.inputs), ("output", graph.outputs):
            for value in filter(deep.holds, values):
                reason = f"it has rank {len(deep.shape(value))}; reshape it, or cut the graph there"
                plan.obstacles.append(Obstacle(f"{side} {value.name!r}", reason, None))
    anchors = [x for x in map(site.facts.describe, model.graph.inputs) if symbols_of(x.shape or ())]
    for node in () if plan.obstacles else _in_running_order(model.graph):
        if any(map(deep.holds, (*node.inputs, *node.outputs))):
            writer = _RankWriter(Writer(plan.opset, limits), deep=deep, anchors=anchors)
            try:
                plan.edit(node, writer.merge(node, site), MERGED, writer.write)
            except UnsupportedError as error:
                reason = f"its tensors cannot be brought to rank {limits.max_rank}: {error}"
                plan.obstacles.append(Obstacle(str(origin_of(node)), reason, node))
                break  # Its readers would not know in what shape to find its results.
    plan.reshaped += deep.held
    return plan


def _in_running_order(graph: ir.Graph) -> Iterator[ir.Node]:
    for node in graph:
        for inner in subgraphs(node):
            yield from _in_running_order(inner)
        yield node


@dataclass
class _Deep:
    """The values whose rank is too high."""

    limit: int
    facts: Facts
    #: The shape that each has been given.
    held: dict[ir.Value, Shape] = field(default_factory=dict)

    def shape(self, value: ir.Value | None) -> Shape:
        return () if value is None else self.facts.describe(value).shape or ()

    def holds(self, value: ir.Value | None) -> bool:
        return len(self.shape(value)) > self.limit


@dataclass(kw_only=True)
class _RankWriter(NodeWriter):
    deep: _Deep
    #: The model's inputs, from which sizes are read that merged axes no longer tell.
    anchors: Sequence[Value]

    def merge(self, node: ir.Node, site: Site) -> Sequence[Value]:
        shapes = map(self.deep.shape, (*node.inputs, *node.outputs))
        readable = symbols_of(size for x in self.anchors for size in x.shape or ())
        if not symbols_of(size for shape in shapes for size in shape) <= readable:
            raise UnsupportedError("their sizes depend on data")
        if not node.domain and node.op_type in (*ELEMENTWISE, *PAIR):
            with suppress(UnsupportedError):
                return [self._keep_operator(node, site)]
        with self.write.helping():
            return self.write.preferring_kernels(lambda: self.decompose(node, site))

    def _keep_operator(self, node: ir.Node, site: Site) -> Value:
        """An elementwise operator takes any shape, so a QDQ pair stays one."""
        operation, wanted = self.operation(node, site), self.deep.shape(node.outputs[0])
        operands = [self.describe(value, site) for value in node.inputs[: len(operation.inputs)]]
        shapes = [self.deep.shape(value) for value in node.inputs[: len(operands)]]
        varying = [product(shape) != 1 for shape in shapes]
        views: list[Shape]
        if node.op_type in PAIR and varying[1]:
            if operation.attributes.get("block_size"):
                raise UnsupportedError("its scales are in blocks")
            whole: Shape = around(wanted, operation.attributes.get("axis", 1) % len(wanted))
            views, operation.attributes["axis"] = [whole, *shapes[1:]], 1
        elif varying.count(True) == 1 and (first := operands[varying.index(True)]) is not None:
            whole = first.shape or ()
            views = [whole if varies else () for varies in varying]
        else:
            whole, views = merged_shapes(wanted, shapes)
            views = [view if varies else () for view, varies in zip(views, varying)]
        if len(whole) > self.deep.limit:
            raise UnsupportedError("its operands broadcast along too many axes")
        sizes = Sizes.of(self.write, [*filter(None, operands), *self.anchors])
        operation.inputs = [x and reshape(self.write, x, v, sizes) for x, v in zip(operands, views)]
        operation.shapes, self.deep.held[node.outputs[0]] = [whole], whole
        return self.write.convert(operation, self.write.opset)[0]

    # What differs from another decomposition.

    def describe(self, value: ir.Value | None, site: Site) -> Value | None:
        found = site.value(value)
        if found is None or not self.deep.holds(value):
            return found
        if found.is_constant:
            return self.write.constant(found.numbers().ravel())
        assert value is not None
        return replace(found, shape=self.deep.held[value], array=None, load=None, codes=None)

    def sources_of_sizes(self) -> Sequence[Value]:
        return self.anchors

    def operand(self, value: ir.Value, stand_in: Tensor) -> Tensor:
        return stand_in.reshape(self.deep.shape(value)) if self.deep.holds(value) else stand_in

    def result(self, value: ir.Value, traced: Tensor) -> Tensor:
        result = Merger(self.deep.limit).within_rank(traced)
        if self.deep.holds(value):
            self.deep.held[value] = result.shape
        return result
