"""Decide what becomes of each node of a model, without changing it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial

import onnx_ir as ir

from onnxsmith import opsets
from onnxsmith.core.dtypes import BOOL, FLOAT32, INT32, INT64, STRING, Array
from onnxsmith.errors import ModelError, UnsupportedError
from onnxsmith.files import subgraphs, to_array
from onnxsmith.files.limits import MAX_RANK
from onnxsmith.operators.registry import DEFINITIONS
from onnxsmith.operators.survey import Survey, local_function, operator_name, origin_of
from onnxsmith.rewrites import matching
from onnxsmith.rewrites.conversion.facts import Facts
from onnxsmith.rewrites.conversion.node_writer import (
    ADAPTED,
    DECOMPOSED,
    EXPANDED,
    FOLDED,
    REPLACED,
    NodeWriter,
    Site,
)
from onnxsmith.rewrites.conversion.versions import ML, matching_ml_opset
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.inlining import instantiate
from onnxsmith.rewrites.sequences import fold_splits
from onnxsmith.targets.onnx import (
    UNEQUAL_BRANCHES_SINCE,
    Limits,
    Value,
    Writer,
    nodes_behind,
    types_lost,
)

#: Before it, a Constant held only floats, and a function has no other place for numbers.
_FUNCTIONS_SINCE = 9
#: The types of arithmetic on sizes.
_PLAIN = BOOL, FLOAT32, INT32, INT64


@dataclass(frozen=True)
class Obstacle:
    place: str
    reason: str
    #: The node, or the one in the main graph that holds or calls it.
    outermost: ir.Node | None


@dataclass(frozen=True)
class Edit:
    node: ir.Node
    results: Sequence[Value]
    way: str
    #: The opset of the node's domain that the results are written in.
    opset: int


@dataclass(frozen=True)
class Call:
    """A call that needs a converted copy of its function's body."""

    node: ir.Node
    function: ir.Function
    body: ir.Graph
    plan: Plan


@dataclass
class Plan:
    opset: int
    limits: Limits
    #: In running order, a subgraph's before those of the node that holds it.
    edits: list[Edit] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    obstacles: list[Obstacle] = field(default_factory=list)
    stepped_over: Counter[str] = field(default_factory=Counter)
    #: The nodes on sequences that were done without beforehand.
    folded: Counter[str] = field(default_factory=Counter)
    ml_opset: int | None = None
    facts: Facts | None = None
    #: Whether it holds for any values of the inputs that have defaults.
    keeps_defaults: bool = False
    #: The values that get another shape than they are declared to have.
    reshaped: list[ir.Value] = field(default_factory=list)

    @property
    def rewritten(self) -> Counter[tuple[str, str]]:
        own = Counter((edit.node.op_type, edit.way) for edit in self.edits)
        own.update({(op_type, FOLDED): count for op_type, count in self.folded.items()})
        return sum((call.plan.rewritten for call in self.calls), own)

    def edit(self, node: ir.Node, results: Sequence[Value], way: str, write: Writer) -> None:
        """Each output with a name needs a node of its own to carry that name."""
        owned: list[Value] = []
        taken: set[Value] = set()
        for output, result in zip(node.outputs, results):
            shared = result.producer is None or result.root in taken
            owned.append(write.copy(result) if output.name and shared else result)
            taken.add(result.root)
        self.edits.append(Edit(node, owned, way, self.opset))

    def absorb(self, other: Plan) -> None:
        self.edits += other.edits
        self.calls += other.calls
        self.obstacles += other.obstacles
        self.stepped_over += other.stepped_over


def make_plan(
    model: ir.Model,
    facts: Facts,
    opset: int | None,
    limits: Limits,
    nodes: Iterable[ir.Node] | None = None,
) -> Plan:
    """For the whole model, or for some nodes of its main graph.

    Without an `opset`, only what breaks the limits changes.
    """
    planner = _Planner(model, opset, limits)
    site = Site(model.opset_imports, model.functions, facts)
    if model.functions:
        Survey(model, model.graph)  # Refuses recursion.
    plan = planner.plan(model.graph if nodes is None else nodes, site, ())
    plan.facts = facts
    if nodes is None and opset and ML in model.opset_imports and not model.functions:
        _lower_ml(plan, model, site)
    return plan


def plan_copies(editor: Editor, limits: Limits) -> Plan:
    """For the Identity nodes that must stay, as from an input straight to an output."""
    plan, facts = Plan(editor.opset, limits), Facts.of_model(editor)
    for node in editor.graph.all_nodes():
        if (node.domain, node.op_type) == ("", "Identity") and node.inputs[0] is not None:
            write = Writer(plan.opset, limits)
            try:
                copy = write.copy_otherwise(facts.describe(node.inputs[0]))
                plan.edit(node, [copy], REPLACED, write)
            except UnsupportedError as error:
                plan.obstacles.append(Obstacle(str(origin_of(node)), str(error), node))
    return plan


def _lower_ml(plan: Plan, model: ir.Model, site: Site) -> None:
    """Follow with ai.onnx.ml as far as the rows lead, since a newer one needs a newer reader."""
    edited = {edit.node for edit in plan.edits}
    nodes = [node for node in model.graph.all_nodes() if node.domain == ML and node not in edited]
    for opset in range(matching_ml_opset(plan.opset), model.opset_imports[ML]):
        with suppress(UnsupportedError):
            changed = [n for n in nodes if not _is_same(ML, n.op_type, site.opset(n), opset)]
            writer = NodeWriter(Writer(opset))
            edits = [Edit(node, writer.adapt(node, site), ADAPTED, opset) for node in changed]
            if all(len(nodes_behind(edit.results)) == 1 for edit in edits):
                order = {node: index for index, node in enumerate(model.graph.all_nodes())}
                plan.edits = sorted([*plan.edits, *edits], key=lambda edit: order[edit.node])
                plan.ml_opset = opset
                return


@cache
def _is_same(domain: str, op_type: str, opset: int, target: int) -> bool:
    old, new = (opsets.find_schema(domain, op_type, version) for version in (opset, target))
    if old is None or new is None or (new.deprecated and not domain):
        return False
    return old.since_version == new.since_version


class _Planner:
    def __init__(self, model: ir.Model, opset: int | None, limits: Limits) -> None:
        own = model.opset_imports.get("", opset or opsets.newest_opset())
        self._model, self._opset, self._limits = model, opset or own, limits
        self._lowering = opset is not None and opset <= own
        #: The constants that come from Shape nodes.
        self._measured: set[ir.Value | None] = set()
        self._long_bodies: set[str] = set()

    def plan(self, nodes: Iterable[ir.Node], site: Site, around: tuple[ir.Node, ...]) -> Plan:
        """`around` holds the nodes that contain or call these, outermost first."""
        plan = Plan(self._opset, self._limits)
        for node in nodes:
            try:
                self._plan_node(node, site, around, plan)
            except UnsupportedError as error:
                path = (*around, node)
                place = " in ".join(str(origin_of(item)) for item in reversed(path))
                plan.obstacles.append(Obstacle(place, str(error), path[0]))
            except ModelError as error:
                if not site.facts.is_traced:
                    raise
                raise type(error)(f"{origin_of(node)}: {error}") from None
        return plan

    def _plan_node(
        self, node: ir.Node, site: Site, around: tuple[ir.Node, ...], plan: Plan
    ) -> None:
        writer = NodeWriter(Writer(self._opset, self._limits), self._long_bodies)
        attempt = writer.write.preferring_kernels
        if matching.writer(matching.input_of(node, 0), "DequantizeLinear"):
            writer.write.is_in_qdq = writer.write.has("DequantizeLinear")
        if (arrays := self._fixed_sizes(node, site)) is not None:
            return plan.edit(node, list(map(writer.write.constant, arrays)), FOLDED, writer.write)
        unwanted = not self._limits.allow(node.op_type) or self._limits.max_rank is not None
        if (function := local_function(node, site.opset(node), site.functions)) is not None:
            if not unwanted and self._opset >= _FUNCTIONS_SINCE:
                return self._plan_call(node, function, site, around, plan)
            with writer.write.helping():
                results = attempt(partial(writer.expand, node, site))
                return plan.edit(node, results, EXPANDED, writer.write)
        if node.op_type == "If" and self._opset < UNEQUAL_BRANCHES_SINCE <= site.opset(node):
            # The trace knows no shapes in a branch that cannot run, but a checker compares them.
            with suppress(UnsupportedError), writer.write.helping():
                results = attempt(partial(writer.inline_branch, node, site))
                return plan.edit(node, results, DECOMPOSED, writer.write)
        inner = Plan(self._opset, self._limits)
        for graph in subgraphs(node):
            inner.absorb(self.plan(graph, site, (*around, node)))
        if inner.obstacles:
            # They may lie in a branch that cannot run, or in a loop that the trace unrolls.
            for way in writer.inline_branch, writer.decompose:
                with suppress(UnsupportedError), writer.write.helping():
                    results = attempt(partial(way, node, site))
                    return plan.edit(node, results, DECOMPOSED, writer.write)
            plan.obstacles += inner.obstacles
            return None
        if (rewritten := attempt(partial(self._rewrite, node, site, writer, inner))) is None:
            return plan.absorb(inner)
        if rewritten[1] == ADAPTED:
            plan.absorb(inner)
        return plan.edit(node, *rewritten, writer.write)

    def _fixed_sizes(self, node: ir.Node, site: Site) -> list[Array] | None:
        """The results of a Shape whose sizes are all fixed, and of arithmetic on such."""
        measures = node.op_type in ("Shape", "Size") and not node.domain
        if not measures and (self._measured.isdisjoint(node.inputs) or subgraphs(node)):
            return None
        found = (site.facts.describe(value).array for value in node.outputs)
        arrays = [x for x in found if x is not None and x.dtype in _PLAIN and x.size <= MAX_RANK]
        if len(arrays) < len(node.outputs) or node.op_type == "Identity":
            return None
        self._measured.update(node.outputs)
        return arrays

    def _rewrite(
        self, node: ir.Node, site: Site, writer: NodeWriter, plan: Plan
    ) -> tuple[Sequence[Value], str] | None:
        """None if the node can stay as it is."""
        domain, op_type, opset = node.domain, node.op_type, site.opset(node)
        if reason := self._limits.objection(op_type):
            if op_type == "If":
                with suppress(UnsupportedError), writer.write.helping():
                    return writer.inline_branch(node, site), DECOMPOSED
            return writer.replace(node, site, reason)
        standard = opsets.find_schema(domain, op_type, opset) is not None
        if domain or not standard:
            # In the default domain, an operator that is not standard makes the model invalid.
            is_listed = self._limits.only is not None
            if _is_fused(node, site) and (not domain or (self._lowering and not is_listed)):
                return writer.replace(node, site, f"{op_type} is not part of the standard")
            if not standard:
                plan.stepped_over[operator_name(node)] += 1
            return None
        keeps_kernels = not types_lost(op_type, opset, self._opset)
        if keeps_kernels and _is_same("", op_type, opset, self._opset):
            return None
        tensor = node.attributes.get("value") if op_type == "Constant" else None
        if tensor is not None and tensor.type == ir.AttributeType.TENSOR and not tensor.is_ref():
            schema = opsets.find_schema("", op_type, self._opset)
            if schema and f"tensor({tensor.value.dtype.name.lower()})" in schema.outputs[0].types:
                return None
            return [writer.write.constant(to_array(tensor.value))], ADAPTED
        results, way = writer.rewrite(node, site)
        return None if way == ADAPTED and _is_intact(node, results) else (results, way)

    def _plan_call(
        self,
        node: ir.Node,
        function: ir.Function,
        site: Site,
        around: tuple[ir.Node, ...],
        plan: Plan,
    ) -> None:
        body, imports = instantiate(function, node), {**site.imports, **function.opset_imports}
        with Editor(self._model, body) as editor:
            folded = fold_splits(editor)
        inputs = [site.value(value) for value in node.inputs]
        facts = Facts.of_call(body, inputs, imports, site.functions)
        inner = self.plan(body, Site(imports, site.functions, facts), (*around, node))
        plan.obstacles += inner.obstacles
        plan.stepped_over += inner.stepped_over
        if inner.edits or inner.calls or folded:
            plan.calls.append(Call(node, function, body, replace(inner, folded=folded)))


def _is_fused(node: ir.Node, site: Site) -> bool:
    """Whether standard operators can do what this one does. None of them hashes or cuts text."""
    if node.domain not in ("", "com.microsoft", "com.ms.internal.nhwc"):
        return False
    is_defined = (node.domain, node.op_type) in DEFINITIONS
    return is_defined and not any(x and x.dtype == STRING for x in map(site.value, node.inputs))


def _is_intact(node: ir.Node, results: Sequence[Value]) -> bool:
    """Whether these are the results of the very same node."""
    nodes = nodes_behind(results)
    if len(nodes) != 1 or not nodes[0].principal or len(results) != len(nodes[0].results):
        return False
    operation = nodes[0].operation
    inputs = [value and (value.existing or value) for value in operation.inputs]
    return (
        operation.op_type == node.op_type
        and inputs == list(node.inputs)
        and operation.attributes.keys() == node.attributes.keys()
        and all(_is_unchanged(x, node.attributes[name]) for name, x in operation.attributes.items())
    )


def _is_unchanged(value: object, attribute: ir.Attr) -> bool:
    """Tensors, graphs and references are only ever passed on."""
    if isinstance(value, tuple):
        return value == tuple(attribute.value)
    return not isinstance(value, str | int | float) or value == attribute.value
