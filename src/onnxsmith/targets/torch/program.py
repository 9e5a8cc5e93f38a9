"""A graph as a flat list of statements in groups, with its branches, loops and checks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

from onnxsmith.core import composites
from onnxsmith.core.dtypes import DType, dtype_name
from onnxsmith.core.graph import Graph, Node, Origin, Requirement, TensorType
from onnxsmith.core.tensor import SIZE_LIMIT
from onnxsmith.errors import UnsupportedError
from onnxsmith.passes.patterns import number
from onnxsmith.runtime.ports import Port
from onnxsmith.shapes import symbol_name
from onnxsmith.targets.torch import arithmetic, layers, movement  # noqa: F401  They hold the rules.
from onnxsmith.targets.torch.dtypes import bookkeeping, can_compute, can_store, main_dtype
from onnxsmith.targets.torch.lowering import TYPE_BLIND
from onnxsmith.targets.torch.names import is_generated
from onnxsmith.targets.torch.syntax import (
    Member,
    Path,
    Statement,
    Variable,
    assign,
    attribute,
    bare_tuple,
    call,
    for_loop,
    free_variables,
    infix,
    keyword,
    method,
    operands,
    prefix,
    subscript,
    writes,
)
from onnxsmith.targets.torch.translator import Shared, Translator

#: Python compiles no function with more loops inside one another.
_MAX_LOOP_DEPTH = 20


@dataclass(eq=False)
class StatementGroup:
    """The statements of one node, which stay together."""

    statements: list[Statement]
    origin: Origin | None = None
    #: The module whose `forward` it belongs in.
    scope: Path = ()

    @cached_property
    def reads(self) -> list[Variable]:
        return free_variables(self.statements)

    @cached_property
    def writes(self) -> list[Variable]:
        return list(dict.fromkeys(writes(self.statements)))

    @property
    def members(self) -> list[Member]:
        return list(dict.fromkeys(x for x in operands(self.statements) if isinstance(x, Member)))


@dataclass
class Program:
    inputs: list[Variable]
    groups: list[StatementGroup]
    result: Statement
    shared: Shared


def translate(graph: Graph, outputs: Sequence[Port], label: Callable[[Origin], str]) -> Program:
    """`label` gives the name that the model has for the result of a node, if it is a good one."""
    for node in graph.walk():
        if not node.static:
            _check_types(node)
    _check_nesting(graph, 0)
    t = Translator(graph, Shared(main_dtype(graph), bookkeeping(graph)))
    results = [Variable() if node.static else t.variable(node) for node in graph.outputs]
    copies = [_copy(t, node, result) for node, result in zip(graph.outputs, results) if node.static]
    groups = _groups(t) + copies
    written: set[Origin] = set()
    for node in reversed(graph.nodes):
        if node.origins and node.origins[0] not in written and node.op != "broadcast":
            written.add(node.origins[0])
            if node in t.variables:
                t.variables[node].label = label(node.origins[0])
    for result, part in zip(results, (part for port in outputs for part in port.parts)):
        result.label = "" if is_generated(part.name) else part.name
    flat = iter(results)
    values = [
        call("with_rank", next(flat), next(flat)) if port.has_rank_part else next(flat)
        for port in outputs
    ]
    inputs = [t.variable(node) for node in graph.inputs]
    for variable, node in zip(inputs, graph.inputs):
        variable.label, variable.is_input = node.params["name"], True
    checks = [StatementGroup(_check_input(t, node)) for node in graph.inputs]
    returned = keyword("return", bare_tuple(values) if values else ())
    return Program(inputs, checks + groups, returned, t.shared)


def _copy(t: Translator, node: Node, result: Variable) -> StatementGroup:
    """The caller may change a constant result, so it must not be the module's own tensor."""
    _check_types(node)
    return StatementGroup([assign(result, method(t.tensor(node), "clone"))])


def _check_input(t: Translator, node: Node) -> list[Statement]:
    """The code holds only for the declared type and shape: test what reading the sizes does not."""
    x, name, dtype = t.tensor(node), node.params["name"], t.dtype(node)
    checks = [call("check_float" if dtype is t.shared.dtype else "check_dtype", x, name, dtype)]
    if not len(node.binds) == len(node.shape) > 0:
        checks.append(call("check_shape", x, name, *t.sizes(node.shape)))
    return [assign([], check) for check in checks]


def _check_nesting(graph: Graph, loops: int) -> None:
    for node in graph.nodes:
        if node.op == "loop" and loops == _MAX_LOOP_DEPTH:
            place = node.origins[0] if node.origins else "a loop"
            raise UnsupportedError(f"{place}: Python cannot nest more than {loops} loops")
        for inner in node.subgraphs:
            _check_nesting(inner, loops + (node.op == "loop"))


def _groups(t: Translator) -> list[StatementGroup]:
    """Everything that the expressions so far need. The graph's inputs are left to the caller."""
    graph, groups = t.graph, []
    for node in reversed(graph.nodes[len(graph.inputs) :]):
        origin = next(iter(node.origins), None)
        guards = _guards(t, graph.guards.get(node, ()))
        if _is_needed(t, node):
            _check_types(node)  # A constant is refused only here, as a cast may have absorbed it.
            groups.append(StatementGroup(_statements(t, node) + guards, origin))
    if guards := _guards(t, graph.guards.get(None, ())):
        groups.append(StatementGroup(guards))
    return groups[::-1]


def _is_needed(t: Translator, node: Node) -> bool:
    if node.op == "item":
        return False
    results = [node] if isinstance(node.type, TensorType) else t.graph.readers[node]
    return any(x in t.variables for x in results) or any(
        name in t.shared.sizes for name in node.binds
    )


def _check_types(node: Node) -> None:
    dtypes: list[DType] = [type.dtype for type in node.result_types]
    if not node.static:
        dtypes += [type.dtype for source in node.inputs for type in source.result_types]
    name = node.params.get("name")
    place = f"input {name!r}" if name else node.origins[0] if node.origins else "a constant"
    for dtype in dtypes:
        if not can_store(dtype):
            raise UnsupportedError(f"{place}: torch has no type for {dtype_name(dtype)}")
        if node.inputs and node.op not in TYPE_BLIND and not can_compute(dtype):
            raise UnsupportedError(f"{place}: torch cannot compute with {dtype_name(dtype)}")
    if node.op == "host":
        raise UnsupportedError(f"{place}: torch has no form for this operator")


def _statements(t: Translator, node: Node) -> list[Statement]:
    if node.op == "size":
        return [_size(t, node)]
    if isinstance(node.type, TensorType):
        results = [t.variable(node)]
        statements = [assign(results, t.translate(node))]
    else:
        items = {item.params["index"]: t.variables.get(item) for item in t.graph.readers[node]}
        results = [items.get(at) or Variable(type=x) for at, x in enumerate(node.result_types)]
        statements = {"if": _branches, "loop": _loop}.get(node.op, _recurrent)(t, node, results)
    return statements + _bindings(t, node, results)


def _size(t: Translator, node: Node) -> Statement:
    (source,), low = node.inputs, node.params["low"]
    value = t.scalar(source) or method(t.tensor(source), "item")
    value = value if low <= -SIZE_LIMIT else call("max", value, low)
    return assign(t.shared.sizes[node.binds[0]], value)


def _bindings(t: Translator, node: Node, results: Sequence[Variable]) -> list[Statement]:
    """Read the sizes that only running the node can tell."""
    return [
        assign(t.shared.sizes[name], subscript(attribute(results[index], "shape"), [axis]))
        for name, (index, axis) in node.binding_sites().items()
        if name in t.shared.sizes
    ]


def _guards(t: Translator, requirements: Iterable[Requirement]) -> list[Statement]:
    statements = []
    for requirement in requirements:
        tests = [
            infix(t.size(r.right), "<", t.size(r.left))
            if r.op == "<=" and isinstance(r.left, int)
            else infix(t.size(r.left), {"==": "!=", "!=": "==", "<=": ">"}[r.op], t.size(r.right))
            for r in requirement.condition.alternatives
        ]
        broken = reduce(lambda a, b: infix(a, "and", b), tests)
        error = call("ValueError", f"{requirement.message} (needs {requirement.condition})")
        statements.append(keyword("if", broken, [keyword("raise", error)]))
    return statements


def _recurrent(t: Translator, node: Node, results: list[Variable]) -> list[Statement]:
    """torch's layers give their last states with an axis for the layer."""
    state = Variable("state")
    statements = [assign([results[0], state], t.translate(node))]
    for index, result in enumerate(results[1:]):
        last = subscript(state, [index]) if node.kind is composites.lstm else state
        statements.append(assign(result, subscript(last, [0])))
    return statements


def _block(inner: Translator, ending: list[Statement]) -> list[Statement]:
    body = [statement for group in _groups(inner) for statement in group.statements]
    sizes = [
        s for node in inner.graph.inputs for s in _bindings(inner, node, [inner.variable(node)])
    ]
    return sizes + body + ending


def _branches(t: Translator, node: Node, results: list[Variable]) -> list[Statement]:
    condition, *captured = node.inputs
    bodies = []
    for graph in node.params["then"], node.params["otherwise"]:
        inner = t.enter(graph, captured)
        ending = [assign(result, inner.tensor(x)) for result, x in zip(results, graph.outputs)]
        bodies.append(_block(inner, ending))
    test = t.size(condition.params["values"][0]) if condition.op == "sizes" else t.tensor(condition)
    return [keyword("if", test, bodies[0]), keyword("else", None, bodies[1])]


def _loop(t: Translator, node: Node, results: list[Variable]) -> list[Statement]:
    graph, count, trips = (node.params[key] for key in ("body", "carried", "trips"))
    inner, step = t.enter(graph, node.inputs[1 + count :]), Variable("step")
    inner.integers[graph.inputs[0]] = step
    state = results[:count]
    inner.variables |= zip(graph.inputs[1:], state)
    starts, nexts = list(node.inputs[1 : 1 + count]), list(graph.outputs[1 : 1 + count])
    opening = []
    if not (number(node.inputs[0]) and number(graph.outputs[0])):
        proceed = Variable("proceed")
        state.append(proceed)
        starts.append(node.inputs[0])
        nexts.append(graph.outputs[0])
        opening.append(keyword("if", prefix("not ", proceed), [keyword("break")]))

    before = [assign(variable, t.tensor(start)) for variable, start in zip(state, starts)]
    ending, after = [], []
    for result, output in zip(results[count:], graph.outputs[1 + count :]):
        rows = Variable("rows")
        before.append(assign(rows, []))
        ending.append(assign([], method(rows, "append", inner.tensor(output))))
        assert result.type is not None
        shape = [0 if symbol_name(size) in node.binds else size for size in result.type.shape[1:]]
        options = {"dtype": t.dtype(output), "device": t.device}
        after.append(assign(result, call("stack_steps", rows, tuple(t.sizes(shape)), **options)))
    changes = {old: new for old, x in zip(state, nexts) if (new := inner.tensor(x)) is not old}
    if changes:
        ending.append(assign(list(changes), bare_tuple(list(changes.values()))))
    body = opening + _block(inner, ending)
    turns = call("itertools.count") if trips is None else call("range", t.size(trips))
    return [*before, for_loop(step, turns, body), *after]
