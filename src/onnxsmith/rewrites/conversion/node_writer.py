"""The ways to write one node at another opset, or with other operators."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnxsmith.core.tensor import NeedsValueError, Tensor
from onnxsmith.errors import ModelError, OnnxsmithError, UnsupportedError
from onnxsmith.files import subgraphs, to_array
from onnxsmith.files.elements import dtype_to_onnx
from onnxsmith.operators import Opaque, trace_node
from onnxsmith.operators.bodies import as_function, body_proto, has_body
from onnxsmith.operators.signatures import attribute_value, signature, usable_opset
from onnxsmith.operators.survey import Functions, is_supported, local_function, opset_of
from onnxsmith.opsets import Operation, Reference, find_schema
from onnxsmith.rewrites.conversion.facts import Facts, isolated
from onnxsmith.rewrites.inlining import instantiate
from onnxsmith.rewrites.scopes import outer_values
from onnxsmith.targets.onnx import (
    EQUIVALENTS,
    Value,
    Writer,
    cost,
    is_quantised,
    lower,
    nodes_behind,
    now,
)

ADAPTED, EXPANDED, DECOMPOSED, FOLDED = "adapted", "expanded", "decomposed", "folded"
REPLACED = "replaced"

#: The standard's bodies that do not compute what their operators do. Bernoulli's gives 1 with a
#: probability of 1 - p. The normalisations lose a small variance next to a large mean, and that of
#: layers cannot broadcast its parameters. Softplus's overflows, and Celu's is wrong for a negative
#: alpha. Range's piles up rounding errors. It and Unpack's take no vector of one for a scalar.
_FAULTY_BODIES = (
    "Bernoulli",
    "Celu",
    "GroupNormalization",
    "LayerNormalization",
    "Range",
    "Softplus",
    "Unpack",
)
_FLAGS = ("align_corners", "interleaved", "is_causal", "periodic", "transA", "transB")


@dataclass(frozen=True)
class Site:
    """Where a node stands: the opsets in force there, and what is known of the values."""

    imports: Mapping[str, int]
    functions: Functions
    facts: Facts
    #: Inside a body that is being expanded, what each of its values has become.
    written: dict[ir.Value, Value | None] | None = None

    def value(self, value: ir.Value | None) -> Value | None:
        if value is None:
            return None
        if self.written is None:
            return self.facts.describe(value)
        if value not in self.written and value.const_value is not None:
            array = to_array(value.const_value)
            return Value(array.dtype, array.shape, array)
        return self.written.get(value)

    def opset(self, node: ir.Node) -> int:
        return usable_opset(node.domain, node.op_type, opset_of(node, self.imports))


@dataclass
class NodeWriter:
    write: Writer
    #: Operators whose body has proved no shorter than their decomposition.
    long_bodies: set[str] = field(default_factory=set)

    def rewrite(self, node: ir.Node, site: Site) -> tuple[Sequence[Value], str]:
        """The node's outputs, and the way that led to them."""
        try:
            return self.adapt(node, site), ADAPTED
        except UnsupportedError as error:
            reason = str(error)
        return self.replace(node, site, reason)

    def replace(self, node: ir.Node, site: Site, reason: str) -> tuple[Sequence[Value], str]:
        """The cheapest of an equivalent, the decomposition and the body.

        `reason` is why the node cannot stay.
        """
        found: list[tuple[Sequence[Value], str]] = []
        start = now()
        with self.write.helping():
            if (node.domain, node.op_type) in EQUIVALENTS:
                with suppress(UnsupportedError):
                    results = self.write.equivalent(self.operation(node, site), site.opset(node))
                    self.write.declare(results, [site.facts.describe(y) for y in node.outputs])
                    found.append((results, REPLACED))
            if found and is_quantised(node.op_type):
                return found[0]  # The other ways would leave no trace of the quantisation.
            try:
                found.append((self.decompose(node, site), DECOMPOSED))
            except UnsupportedError as error:
                if str(error) not in ("", reason):
                    reason += f", and it cannot be decomposed: {error}"
            if not found or node.op_type not in self.long_bodies:
                with suppress(OnnxsmithError):
                    found.append((self.expand(node, site), EXPANDED))
        if not found:
            raise UnsupportedError(reason)
        measure: Callable[[Any], float] = cost if self.write.limits else len
        best = min(found, key=lambda option: measure(nodes_behind(option[0], start)))
        if best[1] == DECOMPOSED:
            self.long_bodies.add(node.op_type)
        return best

    def adapt(self, node: ir.Node, site: Site) -> Sequence[Value]:
        """By the rows, and by wider types if its own are not allowed."""
        operation, opset = self.operation(node, site), site.opset(node)
        if (form := signature(node.domain, node.op_type, opset)) is None:
            raise UnsupportedError(f"{node.op_type} is not part of the standard")
        if not any(isinstance(value, Reference) for value in operation.attributes.values()):
            form.check_form(operation)
        if node.op_type == "If":
            sides = ([site.facts.describe(y) for y in graph.outputs] for graph in subgraphs(node))
            self.write.check_branches(*sides)
        expected = [site.facts.describe(value) for value in node.outputs[: operation.outputs]]
        operation.shapes = [value.shape for value in expected]
        results = self.write.convert(operation, opset)
        self.write.declare(results, expected)
        return results

    def expand(self, node: ir.Node, site: Site) -> Sequence[Value]:
        """By the body of its function, which the standard or the model gives."""
        inputs = [site.value(value) for value in node.inputs]
        function = local_function(node, site.opset(node), site.functions)
        if function is None:
            function = _standard_body(node, site, inputs)
        body, imports = instantiate(function, node), {**site.imports, **function.opset_imports}
        facts = Facts.of_call(body, inputs, imports, site.functions)
        inner = Site(imports, site.functions, facts, dict(zip(body.inputs, inputs)))
        return self._write_graph(body, inner)[: _output_count(node)]

    def inline_branch(self, node: ir.Node, site: Site) -> Sequence[Value]:
        """An If with a constant condition, by the branch that runs."""
        if (branch := _live_branch(node, site)) is None:
            raise UnsupportedError("either branch may run")
        written: dict[ir.Value, Value | None] = {v: site.value(v) for v in outer_values(node)}
        return self._write_graph(branch, replace(site, written=written))

    def decompose(self, node: ir.Node, site: Site) -> Sequence[Value]:
        """By the core nodes of its definition."""
        if not is_supported(node.domain, node.op_type, site.opset(node)):
            raise UnsupportedError("")
        try:
            return self._decompose(node, site, every_constant=False)
        except NeedsValueError:
            return self._decompose(node, site, every_constant=True)

    def describe(self, value: ir.Value | None, site: Site) -> Value | None:
        """What a decomposition reads. A subclass may change this, and the next three."""
        return site.value(value)

    def sources_of_sizes(self) -> Sequence[Value]:
        return ()

    def operand(self, value: ir.Value, stand_in: Tensor) -> Tensor:
        return stand_in

    def result(self, value: ir.Value, traced: Tensor) -> Tensor:
        return traced

    def _decompose(self, node: ir.Node, site: Site, every_constant: bool) -> Sequence[Value]:
        outer = outer_values(node)
        described = {value: self.describe(value, site) for value in (*node.inputs, *outer)}
        self.write.reuse(value for value in described.values() if value is not None)
        read = [*described.values(), *self.sources_of_sizes()]
        with isolated(read, every_constant) as (builder, stand_ins, fed):
            builder.trace.unrolls = not self.write.has("Loop")
            traced = dict(zip(described, stand_ins))
            for value, found in traced.items():
                if value is not None and isinstance(found, Opaque):
                    raise UnsupportedError(f"{value.name!r} is no tensor of a known rank")
                if value is not None and isinstance(found, Tensor):
                    traced[value] = self.operand(value, found)
            try:
                results = trace_node(
                    node,
                    [traced[value] for value in node.inputs],
                    site.imports,
                    functions=site.functions,
                    outer={value: found for value in outer if (found := traced[value]) is not None},
                )
            except NeedsValueError:
                raise NeedsValueError("a rank or an axis depends on its inputs' values") from None
            except (UnsupportedError, ModelError) as error:
                raise UnsupportedError(str(error).splitlines()[0].partition("): ")[2]) from None
            # An output without a name may have no value.
            tensors = [
                self.result(v, x) for v, x in zip(node.outputs, results) if isinstance(x, Tensor)
            ]
            if any(v.name and not isinstance(x, Tensor) for v, x in zip(node.outputs, results)):
                raise UnsupportedError("its result is no tensor")
        values = iter(lower(builder.finish([x.node for x in tensors]), fed, self.write))
        return [next(values) if isinstance(x, Tensor) else Value() for x in results]

    def _write_graph(self, graph: ir.Graph, site: Site) -> list[Value]:
        assert site.written is not None
        for node in graph:
            known = [site.facts.describe(value) for value in node.outputs]
            if all(value.array is not None for value in known):
                results: Sequence[Value] = [self.write.constant(np.asarray(v.array)) for v in known]
            elif (branch := _live_branch(node, site)) is not None:
                results = self._write_graph(branch, site)
            elif local_function(node, site.opset(node), site.functions) is not None:
                results = self.expand(node, site)
            else:
                results = self.rewrite(node, site)[0]
            for value, result, facts in zip(node.outputs, results, known):
                site.written[value] = result.with_shape(facts.shape)
        return [site.value(value) or Value() for value in graph.outputs]

    def operation(self, node: ir.Node, site: Site) -> Operation:
        inputs = [site.value(value) for value in node.inputs]
        while inputs and inputs[-1] is None and node.op_type != "Loop":
            inputs.pop()
        attributes = {
            name: self._attribute(attribute, site)
            for name, attribute in node.attributes.items()
            if not name.startswith("__")
        }
        return Operation(node.domain, node.op_type, inputs, attributes, _output_count(node))

    def _attribute(self, attribute: ir.Attr, site: Site) -> Any:
        if attribute.ref_attr_name:
            return Reference(attribute.ref_attr_name)
        if attribute.type == ir.AttributeType.TYPE_PROTO:
            return attribute
        if attribute.type != ir.AttributeType.GRAPH:
            return attribute_value(attribute)
        if site.written is None:
            return attribute  # Its nodes are converted where they stand.
        graph = attribute.value
        inputs = [replace(site.facts.describe(v), existing=None, array=None) for v in graph.inputs]
        for declared, value in zip(graph.inputs, inputs):
            # An unrolled loop leaves no facts, and engines want to be told that a step is a scalar.
            if value.shape is None and declared.shape is not None and not declared.shape.rank():
                value.shape = ()
        site.written.update(zip(graph.inputs, inputs))
        with self.write.body(inputs) as body:
            body.outputs = self._write_graph(graph, site)
        return body


def _standard_body(node: ir.Node, site: Site, inputs: Sequence[Value | None]) -> ir.Function:
    schema: Any = find_schema(node.domain, node.op_type, site.opset(node))
    attributes = node.attributes.values()
    if not has_body(schema) or node.op_type in _FAULTY_BODIES or any(map(_is_odd, attributes)):
        raise UnsupportedError("it has no body to rely on")
    body = body_proto(schema, ir.serde.serialize_node(node), map(_type_proto, inputs, node.inputs))
    defaults = [a.default_value for a in schema.attributes.values() if a.default_value.type]
    del body.attribute[:], body.output[_output_count(node) :]
    written = {name for inner in body.node for name in inner.output}
    for index in reversed(range(len(body.output))):  # It lacks the outputs that the node lacks.
        if body.output[index] not in written:
            body.output[index] = body.output[0]
    body.attribute_proto.extend(defaults)
    return as_function(body)


def _is_odd(attribute: ir.Attr) -> bool:
    """Bodies do arithmetic with flags as 0 or 1, and with numbers that they take to be finite."""
    if attribute.name in _FLAGS:
        return attribute.value not in (0, 1, None)
    return isinstance(attribute.value, float) and not math.isfinite(attribute.value)


def _type_proto(value: Value | None, source: ir.Value | None) -> onnx.TypeProto:
    if value is None or source is None:
        return onnx.TypeProto()
    if value.dtype is not None:
        shape = value.shape
        sizes = None if shape is None else [n if isinstance(n, int) else None for n in shape]
        return onnx.helper.make_tensor_type_proto(dtype_to_onnx(value.dtype), sizes)
    if value.container and value.container.startswith("seq(tensor("):
        code = onnx.TensorProto.DataType.Value(value.container[11:-2].upper())
        return onnx.helper.make_sequence_type_proto(onnx.helper.make_tensor_type_proto(code, None))
    raise UnsupportedError(f"the type of {source.name!r} is not known")


def _live_branch(node: ir.Node, site: Site) -> ir.Graph | None:
    """The only branch of an If that can run. The other may be ill-typed."""
    if (node.domain, node.op_type) != ("", "If") or node.inputs[0] is None:
        return None
    if (condition := site.facts.describe(node.inputs[0]).array) is None:
        return None
    return node.attributes["then_branch" if condition.item() else "else_branch"].as_graph()


def _output_count(node: ir.Node) -> int:
    return max((index + 1 for index, value in enumerate(node.outputs) if value.name), default=0)
