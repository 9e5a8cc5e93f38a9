"""Immutable SSA nodes, and the graphs that they make."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

from onnxsmith.core.dtypes import Array, DType, dtype_name
from onnxsmith.shapes import Condition, Dim, Expr, Shape, format_shape, product, symbol_name


@dataclass(frozen=True)
class TensorType:
    dtype: DType
    shape: Shape

    @property
    def size(self) -> Dim:
        return product(self.shape)

    def __str__(self) -> str:
        return dtype_name(self.dtype) + format_shape(self.shape)


@dataclass(frozen=True)
class TupleType:
    """Several results of one node. Only `item` reads it."""

    items: tuple[TensorType, ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.items))})"


Type: TypeAlias = TensorType | TupleType
#: What rules and tables match a node by: a primitive's name, or a composite's function.
Kind: TypeAlias = str | Callable[..., Any]


@dataclass(frozen=True)
class Origin:
    """The ONNX node that a core node came from."""

    name: str
    op_type: str
    #: The name of its first output, which stands in for a missing name.
    output: str = ""

    def __str__(self) -> str:
        if self.name:
            return f"node {self.name!r} ({self.op_type})"
        return f"the {self.op_type} node that writes {self.output!r}"


@dataclass(frozen=True)
class Requirement:
    """What valid input must meet. Targets test it as soon as its symbols are known."""

    condition: Condition
    message: str = field(compare=False)
    origin: Origin | None = field(default=None, compare=False)

    def __str__(self) -> str:
        place = f"{self.origin}: " if self.origin else ""
        return f"{place}{self.message} (needs {self.condition})"


class Literal:
    """An array that compares by type and bits, so that 0.0 is not -0.0 and NaN is NaN."""

    def __init__(self, array: Array) -> None:
        self.array = array
        bits = tuple(array.flat) if array.dtype.hasobject else array.tobytes()
        self._key = array.dtype, array.shape, bits

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Literal) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


@dataclass(frozen=True, eq=False)
class Weight:
    """A named array that stays in its file until somebody needs the numbers."""

    name: str
    type: TensorType
    load: Callable[[], Array]


@dataclass(frozen=True, eq=False)
class Primitive:
    """A kind of node. Both rules take the node's inputs, then its parameters as keywords."""

    name: str
    #: Input types to result type.
    infer: Callable[..., Type]
    #: Arrays to array, with symbolic parameters already numbers. None where the evaluator has to
    #: know more than that, as for control flow.
    compute: Callable[..., Any] | None = None
    elementwise: bool = False

    @property
    def kind(self) -> Kind:
        return self.name


_serials = itertools.count()


class Node:
    """One value. Nodes are interned by their builder, so equal nodes are the same object.

    A parameter called `binds` lists the symbols that get their value from this node: those of a
    `size` node from its input, any other from the place where they stand in the node's type.
    """

    __slots__ = (
        "binds",
        "dtype",
        "inputs",
        "kind",
        "op",
        "origins",
        "params",
        "primitive",
        "scope",
        "serial",
        "shape",
        "static",
        "symbols",
        "type",
    )

    def __init__(
        self, primitive: Primitive, inputs: tuple[Node, ...], params: Mapping[str, Any]
    ) -> None:
        self.primitive, self.op, self.kind = primitive, primitive.name, primitive.kind
        self.inputs, self.params = inputs, params
        self.type: Type = primitive.infer(*[node.type for node in inputs], **params)
        if isinstance(self.type, TensorType):  # A node with several results has neither.
            self.dtype: DType = self.type.dtype
            self.shape: Shape = self.type.shape
        #: Creation order, which is also an order that can be run.
        self.serial = next(_serials)
        self.origins: tuple[Origin, ...] = ()
        #: The builder of the graph that owns it; None if any graph may use it.
        self.scope: object = None
        self.binds: tuple[str, ...] = params.get("binds", ())
        self.symbols = _free_symbols([self.type, *params.values()]).difference(self.binds)
        #: Whether the value is the same in every call.
        self.static: bool = (
            not (self.symbols or self.binds or self.op in ("input", "random"))
            and all(node.static for node in inputs)
            and not any(graph.is_random for graph in self.subgraphs)
        )

    @property
    def tensor_type(self) -> TensorType:
        assert isinstance(self.type, TensorType), f"{self.op} has several results"
        return self.type

    @property
    def result_types(self) -> tuple[TensorType, ...]:
        return self.type.items if isinstance(self.type, TupleType) else (self.type,)

    @property
    def subgraphs(self) -> list[Graph]:
        return [value for value in self.params.values() if isinstance(value, Graph)]

    def binding_sites(self) -> dict[str, tuple[int, int]]:
        """For each symbol bound by a shape, the result and the axis to read it from."""
        sites: dict[str, tuple[int, int]] = {}
        for index, result in enumerate(self.result_types if self.binds else ()):
            for axis, dim in enumerate(result.shape):
                if (name := symbol_name(dim)) is not None and name in self.binds:
                    sites.setdefault(name, (index, axis))
        return sites

    def __repr__(self) -> str:
        return f"<{self.op} {self.type}>"


@dataclass(frozen=True, eq=False)
class Graph:
    """A function of tensors. It reads no value from outside, but may use outer symbols."""

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    #: The inputs, then all that the outputs and the requirements need, in running order.
    nodes: tuple[Node, ...]
    requirements: tuple[Requirement, ...]
    #: The names of every symbol of the trace, so that a rewrite can make new ones.
    names: frozenset[str] = frozenset()

    @cached_property
    def free_symbols(self) -> frozenset[str]:
        used = [node.symbols for node in self.nodes]
        used += [requirement.condition.symbols for requirement in self.requirements]
        return frozenset[str]().union(*used).difference(*(node.binds for node in self.nodes))

    @cached_property
    def is_random(self) -> bool:
        return any(node.op == "random" for node in self.walk())

    @cached_property
    def readers(self) -> dict[Node, list[Node]]:
        """The distinct nodes that take each node as an input."""
        readers: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for source in dict.fromkeys(node.inputs):
                readers[source].append(node)
        return readers

    @cached_property
    def guards(self) -> dict[Node | None, list[Requirement]]:
        """The requirements to test after each node; under None, those to test on entry."""
        binders = {name: n for n in self.nodes if n.op != "input" for name in n.binds}
        guards: dict[Node | None, list[Requirement]] = {}
        for requirement in self.requirements:
            needed = [binders[name] for name in requirement.condition.symbols if name in binders]
            last = max(needed, key=lambda node: node.serial, default=None)
            guards.setdefault(last, []).append(requirement)
        return guards

    def walk(self) -> Iterable[Node]:
        """Every node, those of branches and loop bodies too."""
        for node in self.nodes:
            yield node
            for graph in node.subgraphs:
                yield from graph.walk()


def ancestors(roots: Iterable[Node], binders: Mapping[str, Node] | None = None) -> list[Node]:
    """The roots and all that they depend on, in running order."""
    found = set(roots)
    stack = list(found)
    while stack:
        node = stack.pop()
        needed: Sequence[Node] = node.inputs
        if binders and node.symbols:
            needed = [*needed, *(binders[name] for name in node.symbols if name in binders)]
        for source in needed:
            if source not in found:
                found.add(source)
                stack.append(source)
    return sorted(found, key=lambda node: node.serial)


def _free_symbols(pending: list[object]) -> frozenset[str]:
    found: set[str] = set()
    while pending:
        if type(value := pending.pop()) is int:
            continue
        if isinstance(value, Expr):
            found |= value.symbols
        elif isinstance(value, TensorType):
            pending += value.shape
        elif isinstance(value, tuple):
            pending += value
        elif isinstance(value, TupleType):
            pending += value.items
        elif isinstance(value, Graph):
            found |= value.free_symbols
    return frozenset(found)
