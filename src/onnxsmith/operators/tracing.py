"""Trace a whole model, or one of its nodes."""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import onnx_ir as ir

from onnxsmith.core import facts
from onnxsmith.core.builder import Builder
from onnxsmith.core.graph import Graph
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import InputError, OnnxsmithError, OnnxsmithWarning
from onnxsmith.files.collector import collector_paused
from onnxsmith.files.elements import dtype_to_onnx
from onnxsmith.operators.batch_following import FollowingWalk
from onnxsmith.operators.batches import Batch, Declared, RebatchingWalk
from onnxsmith.operators.cuts import as_inputs, find_cut, measured_again, needed_nodes
from onnxsmith.operators.interface import (
    DeclaredShape,
    Inputs,
    Parting,
    check_size,
    declared_shape,
    given_value,
)
from onnxsmith.operators.ports import port_of
from onnxsmith.operators.survey import Functions, Survey
from onnxsmith.operators.values import Value
from onnxsmith.operators.walk import Frame, Walk
from onnxsmith.runtime.ports import Port
from onnxsmith.shapes import Dim, narrowed, symbol

_T = TypeVar("_T")


@dataclass(frozen=True)
class TracedModel:
    #: Takes the parts of all inputs in order, and gives those of all outputs.
    graph: Graph
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    #: The values of the main graph and its subgraphs. It lacks those of functions, of branches
    #: that cannot run, and of loops that had to be unrolled.
    values: Mapping[ir.Value, Value]
    #: Enter it to go on computing with the values.
    builder: Builder
    #: The symbols of the inputs, each with the name that the model has for it, if any.
    symbols: Mapping[str, str | None]
    #: The nodes that a lenient trace stepped over, and why.
    skipped: Mapping[ir.Node, str]
    #: The batch size that `shapes` changed, and the operands that had to follow it.
    batch: Batch | None = None

    @cached_property
    def ranges(self) -> dict[str, Dim]:
        """The symbols that the requirements bound. Substituting these shortens formulas."""
        symbols = {name: symbol(name) for name in self.symbols}
        return narrowed(symbols, (item.condition for item in self.graph.requirements))


@collector_paused()
def trace_model(
    model: ir.Model,
    *,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, DeclaredShape] | None = None,
    values: Mapping[str, Any] | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    overridden: Collection[str] = (),
    apart: bool | Parting = False,
    lenient: bool = False,
    keep_named: Collection[str] = (),
    ranks: Mapping[str, int] | None = None,
    parts_fit: bool = False,
) -> TracedModel:
    """The model in the core language.

    `dims` fixes sizes, by the model's name for them or by their symbol. `shapes` replaces the
    shapes of inputs, `values` turns inputs into constants, and `inputs` and `outputs` cut the
    graph. An input that has an initializer is a constant unless it is `overridden`. With `apart`,
    axes that share a name get a symbol each; or if it lists groups of axes, only those get one for
    each group.
    A `lenient` trace steps over what it cannot follow, and may not run.
    The initializers in `keep_named` are weights, however small. An output whose rank would vary
    is required to have the one that `ranks` gives it, if any. With `parts_fit`, Concat requires
    an empty part to have the sizes of the others, which keeps the sizes of its result plain.
    """
    graph, shapes, values = model.graph, shapes or {}, values or {}
    dims = {name: check_size(size, f"dimension {name!r}") for name, size in (dims or {}).items()}
    named = {value.name or "": value for value in graph.inputs}
    cuts = inputs is not None or outputs is not None
    by_name = values_by_name(graph) if cuts else {}
    starts = pick_values(by_name, dict.fromkeys(inputs or ()), "value")
    results = list(graph.outputs) if outputs is None else pick_values(by_name, outputs, "value")
    takers = {**named, **{value.name or "": value for value in starts}}
    pick_values(takers, [*shapes, *values, *overridden], "input")
    nodes = list(graph) if lenient and not cuts else needed_nodes(graph, results)
    #: Each input as the graph's nodes know it, and what declares its type.
    ports, sizes = {value: value for value in graph.inputs}, dict[ir.Value, Tensor]()
    if starts:
        whole = trace_model(
            model,
            dims={name: n for name, n in dims.items() if not name.startswith(tuple(inputs or ()))},
            shapes={name: shape for name, shape in shapes.items() if name in named},
            values={name: value for name, value in values.items() if name in named},
            outputs=[value.name or "" for value in (*starts, *results)],
            overridden=overridden,
            lenient=True,
        )
        cut = find_cut(graph, whole.values, starts, results)
        ports = as_inputs(starts, whole.values) | {value: value for value in cut.inputs}
        sizes = {x: y for x in cut.sizes if isinstance(y := whole.values[x], Tensor)}
        nodes = cut.nodes
    declared = {
        port: _given_shape(name, shapes[name]) if name in shapes else declared_shape(port)
        for port in ports.values()
        if (name := port.name or "") not in values
        and (port.const_value is None or name in overridden)
    }
    survey = Survey(model, nodes)
    if not lenient:
        survey.refuse_unsupported()

    # A size that only a fixed input has, or one that is cut off, is no unknown name.
    gone = (value for value in graph.inputs if value not in declared)
    spent = {n for value in gone for n in declared_shape(value) or ()}
    spent -= {n for shape in declared.values() for n in shape or ()}

    def run(walk: Walk, declared: Declared, apart: bool | Parting) -> tuple[Inputs, Frame]:
        free = {k: n for k, n in dims.items() if k not in spent}
        made, frame = Inputs(declared, free, apart, walk.lenient), Frame(model.opset_imports)
        given = dict(made.values)
        given |= {
            x: given_value(x, values[x.name or ""]) for x in ports.values() if x.name in values
        }
        given |= {value: given[port] for value, port in ports.items() if port in given}
        given |= {x: measured_again(y, whole.values, given) for x, y in sizes.items()}
        frame.values |= given
        for node in nodes:
            walk.run([node], frame)
            if starts:  # A node may stay for another of its outputs.
                frame.values |= {value: given[value] for value in node.outputs if value in given}
        return made, frame

    walk = Walk(model.functions, lenient=lenient, named=keep_named)
    if batch := Batch.find(declared):
        first = FollowingWalk(model.functions, batch)
        with Builder() as builder, suppress(OnnxsmithError):  # The real trace will say what fails.
            run(first, batch.as_symbol(declared), apart=False)
        first.warn(list(builder.requirements))
        walk = RebatchingWalk(model.functions, batch, lenient=lenient, named=keep_named)
    with Builder() as builder:
        if parts_fit:
            facts.assume_parts_fit()
        made, frame = run(walk, declared, apart)
        taken = [port_of(*item)[0] for item in made.values.items()]
        given = [port_of(x, walk.read(x, frame), (ranks or {}).get(x.name or "")) for x in results]
    if not shapes:
        _warn_of_stale_hints(nodes, frame.values)
    return TracedModel(
        builder.finish([x.node for _, tensors in given for x in tensors]),
        tuple(taken),
        tuple(port for port, _ in given),
        frame.values,
        builder,
        made.symbols,
        walk.skipped,
        batch,
    )


def trace_node(
    node: ir.Node,
    inputs: Sequence[Value | None],
    imports: Mapping[str, int],
    *,
    functions: Functions | None = None,
    outer: Mapping[ir.Value, Value] | None = None,
) -> list[Value]:
    """One node's outputs, traced into the current builder.

    `imports` are the opsets in force, and `outer` the values that its subgraphs read from outside.
    """
    return Walk(functions or {}).trace(node, list(inputs), Frame(imports, dict(outer or {})))


def values_by_name(graph: ir.Graph) -> dict[str, ir.Value]:
    written = (value for node in graph for value in node.outputs)
    return {v.name: v for v in (*graph.inputs, *graph.initializers.values(), *written) if v.name}


def pick_values(known: Mapping[str, _T], names: Iterable[str], what: str) -> list[_T]:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(str(name), known, 3) or list(known)[:6]
            hint = f"; it has {', '.join(map(repr, close))}" if close else ""
            raise InputError(f"the model has no {what} {name!r}{hint}")
    return [known[name] for name in names]


def _given_shape(name: str, shape: DeclaredShape) -> DeclaredShape:
    def size(n: int | str | None) -> int | str | None:
        if n is None or isinstance(n, str):
            return n
        return None if n == -1 else check_size(n, f"each size of input {name!r}")

    if isinstance(shape, str) or not isinstance(shape, Iterable):
        raise InputError(f"the shape of input {name!r} must be a list of sizes, not {shape!r}")
    return [size(n) for n in shape]


def _warn_of_stale_hints(nodes: Iterable[ir.Node], values: Mapping[ir.Value, Value]) -> None:
    stale = [
        (value, traced)
        for node in nodes
        for value in node.outputs
        if isinstance(traced := values.get(value), Tensor) and contradicts(value, traced)
    ]
    if stale:
        value, traced = stale[0]
        others = f" (and so for {len(stale) - 1} more values)" * (len(stale) > 1)
        shape = "" if value.shape is None else value.shape
        message = f"{value.name!r} is declared as {value.dtype}{shape}, but is {traced.node.type}"
        warnings.warn(f"{message}{others}; the declaration is ignored", OnnxsmithWarning, 2)


def contradicts(value: ir.Value, traced: Tensor) -> bool:
    if not isinstance(value.type, ir.TensorType):
        return False
    if value.type.dtype.value not in (0, dtype_to_onnx(traced.dtype)):
        return True
    shape = declared_shape(value)
    return shape is not None and (
        len(shape) != traced.rank
        or any(
            isinstance(a, int) and isinstance(b, int) and a != b
            for a, b in zip(shape, traced.shape)
        )
    )
