"""Builds one graph: interns nodes, folds what is known, and collects requirements."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar, Token
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnxsmith.core.composite import Composite
from onnxsmith.core.contents import derive_dims, fit_conditions, is_literal, is_small
from onnxsmith.core.dtypes import HALVES, Array, DType, is_float
from onnxsmith.core.evaluator import carried_value, stored
from onnxsmith.core.graph import (
    Graph,
    Literal,
    Node,
    Origin,
    Primitive,
    Requirement,
    TensorType,
    ancestors,
)
from onnxsmith.core.primitives import PRIMITIVES
from onnxsmith.errors import InputError, OnnxsmithError, ShapeError
from onnxsmith.shapes import MAX_SIZE, Condition, Expr, symbol, symbols_of

#: A node that is traced again and again remembers only its first few origins.
_MAX_ORIGINS = 16

_current: ContextVar[Builder] = ContextVar("builder")


def current() -> Builder:
    """The builder that new nodes go to."""
    try:
        return _current.get()
    except LookupError:
        raise OnnxsmithError("tensors can only be used while a model is traced") from None


@dataclass
class Trace:
    """What the builders of one graph and of its subgraphs share."""

    names: set[str] = field(default_factory=set)
    #: The nodes that belong to no graph in particular: constants and sizes.
    shared: dict[object, Node] = field(default_factory=dict)
    composites: dict[object, Composite] = field(default_factory=dict)
    #: The constants that Python's numbers have become.
    scalars: dict[object, Node] = field(default_factory=dict)
    binders: dict[str, Node] = field(default_factory=dict)
    origins: tuple[Origin, ...] = ()
    #: Whether a loop with a fixed number of steps is traced step by step, and leaves no node.
    unrolls: bool = False
    counter: Iterator[int] = field(default_factory=itertools.count)


class _Marking:
    """Sets the origins of a trace for a while. A generator would cost more than many a node."""

    def __init__(self, trace: Trace, origins: tuple[Origin, ...]) -> None:
        self._trace, self._origins = trace, origins

    def __enter__(self) -> None:
        self._outer, self._trace.origins = self._trace.origins, self._origins

    def __exit__(self, *error: object) -> None:
        self._trace.origins = self._outer


class Builder:
    """A graph in the making. Enter it, as often as needed, to send new nodes to it.

    A builder with a parent makes a subgraph. Values of outer graphs that it uses become its last
    inputs, and are listed in `captures`.
    """

    def __init__(self, parent: Builder | None = None, *, names: Iterable[str] = ()) -> None:
        self.parent = parent
        self.trace: Trace = parent.trace if parent else Trace(set(names))
        self.inputs: list[Node] = []
        #: A node of the parent -> the input that stands for it here.
        self.captures: dict[Node, Node] = {}
        self.requirements: dict[Requirement, None] = {}
        #: The nodes of this graph that give symbols their values.
        self.binders: dict[str, Node] = {}
        #: Results by key, for operations that make fresh symbols and so escape interning.
        self.memo: dict[object, Any] = {}
        self._nodes: dict[object, Node] = {}
        self._tokens: list[Token[Builder]] = []

    def __enter__(self) -> Builder:
        self._tokens.append(_current.set(self))
        return self

    def __exit__(self, *error: object) -> None:
        _current.reset(self._tokens.pop())

    def origin(self, *origins: Origin) -> _Marking:
        """Mark the nodes and requirements made inside as coming from these ONNX nodes."""
        return _Marking(self.trace, origins)

    def fresh_symbol(self, low: int = 0, high: int = MAX_SIZE) -> Expr:
        name = next(n for i in self.trace.counter if (n := f"n_{i}") not in self.trace.names)
        self.trace.names.add(name)
        return symbol(name, low, high)

    def input(self, type: TensorType, name: str = "") -> Node:
        """Add an input. It binds those of its symbols that nothing has bound yet."""
        symbols = symbols_of(type.shape)
        self.trace.names |= symbols
        node = self._input(type, name, tuple(sorted(s for s in symbols if not self.sees(s))))
        self.inputs.append(node)
        return node

    def emit(self, primitive: str | Primitive, *inputs: Node, **params: Any) -> Node:
        """The node for this operation: a folded one, an equal one from before, or a new one."""
        if isinstance(primitive, str):
            primitive = PRIMITIVES[primitive]
        inputs = tuple(map(self.capture, inputs))
        key = primitive, inputs, tuple(sorted(params.items())) if params else ()
        node = self._nodes.get(key) or self.trace.shared.get(key)
        if node is None:
            node = self._fold(Node(primitive, inputs, params))
            if node.static or node.op in ("sizes", "iota"):
                self.trace.shared[key] = node
            else:
                self._nodes[key] = self._adopt(node)
        if len(node.origins) < _MAX_ORIGINS and node.op != "constant":
            origins = node.origins + self.trace.origins[:_MAX_ORIGINS]
            node.origins = tuple(dict.fromkeys(origins)) if len(origins) > 1 else origins
        return node

    def constant(self, array: Array) -> Node:
        return self.emit("constant", value=Literal(array))

    def sizes(self, dims: Array, dtype: DType) -> Node:
        """A tensor whose elements are the dimensions in this object array."""
        values = tuple(dims.flat)
        if not symbols_of(values):
            return self.constant(np.array(values, dtype).reshape(dims.shape))
        return self.emit("sizes", values=values, dtype=dtype, shape=dims.shape)

    def require(self, condition: Condition, message: str) -> None:
        """Raise now if the condition cannot hold; test it at run time if it may not."""
        holds = condition.holds
        if holds is False:
            raise ShapeError(message)
        if holds is None:
            self.add_requirement(Requirement(condition, message))

    def add_requirement(self, requirement: Requirement) -> None:
        origin = requirement.origin or next(iter(self.trace.origins), None)
        self.requirements.setdefault(
            Requirement(requirement.condition, requirement.message, origin)
        )

    def capture(self, node: Node) -> Node:
        """The node that has this value in this graph."""
        if node.scope is None or node.scope is self:
            return node
        if self.parent is None:
            raise OnnxsmithError("a tensor was used outside the graph that it was traced in")
        outer = self.parent.capture(node)
        if outer not in self.captures:
            self.captures[outer] = self._input(outer.tensor_type, "", ())
        return self.captures[outer]

    def finish(self, outputs: Sequence[Node], captured: Sequence[Node] | None = None) -> Graph:
        """The graph. `captured` fixes the outer values that it takes, for branches that share."""
        results = tuple(map(self.capture, outputs))
        inputs = (*self.inputs, *map(self.capture, self.captures if captured is None else captured))
        tested = {name for item in self.requirements for name in item.condition.symbols}
        roots = [*results, *(self.binders[name] for name in tested if name in self.binders)]
        nodes = [node for node in ancestors(roots, self.binders) if node.op != "input"]
        names = frozenset(() if self.parent else self.trace.names)
        return Graph(inputs, results, (*inputs, *nodes), tuple(self.requirements), names)

    def sees(self, name: str) -> bool:
        """Whether the symbol has a value in this graph."""
        return name in self.binders or (self.parent is not None and self.parent.sees(name))

    def _input(self, type: TensorType, name: str, binds: tuple[str, ...]) -> Node:
        params = {"type": type, "name": name, "binds": binds}
        return self._adopt(Node(PRIMITIVES["input"], (), params))

    def _adopt(self, node: Node) -> Node:
        node.scope = self
        for name in node.binds:
            self.binders[name] = self.trace.binders[name] = node
        return node

    def _carried(self, value: Array, node: Node) -> Node:
        """A constant for the node. A half that would round stays a cast of its float32."""
        rounded = stored(value, node.dtype)
        if node.dtype not in HALVES or np.array_equal(rounded, value, equal_nan=True):
            return self.constant(rounded)
        if node.op == "cast" and node.inputs[0].op == "constant":
            return node
        return self.emit("cast", self.constant(value), dtype=node.dtype, carries=True)

    def _fold(self, node: Node) -> Node:
        # A broadcast costs nothing as it is, and shows rewrites that all its elements are one.
        if not node.inputs or node.op == "broadcast" or not is_small(node):
            return node
        try:
            if not node.static:
                if (dims := derive_dims(node)) is None:
                    return node
                for condition in fit_conditions(dims, node.dtype):
                    self.require(condition, "a size overflows int32")
                return self.sizes(dims, node.dtype)
            # Floats that come from weights keep their link to them, for targets that train.
            foldable = is_literal if is_float(node.dtype) else is_small
            if not all(map(foldable, node.inputs)):
                return node
            return self._carried(carried_value(node), node)
        except InputError as error:
            raise ShapeError(str(error)) from None
