"""What the rule for a node can ask for: its operands, sizes and types, as expressions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from onnxsmith import shapes
from onnxsmith.core.contents import is_small
from onnxsmith.core.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, DType, is_float, limits
from onnxsmith.core.evaluator import static_value
from onnxsmith.core.graph import Graph, Node, TensorType, ancestors
from onnxsmith.core.graph import Kind as NodeKind
from onnxsmith.core.primitives import VIEWS
from onnxsmith.passes.patterns import number, unbroadcast
from onnxsmith.shapes import Dim
from onnxsmith.shapes.dims import Atom
from onnxsmith.targets.torch.dtypes import can_compute, can_store, is_trainable, torch_dtype
from onnxsmith.targets.torch.names import identifier, is_table, weight_path
from onnxsmith.targets.torch.syntax import (
    Kind,
    Member,
    Operand,
    Stored,
    Variable,
    attribute,
    call,
    infix,
    literal,
    prefix,
)

Rule: TypeAlias = Callable[["Translator", Node], Operand]
#: Gives a better expression than the node's rule would, or None.
Idiom: TypeAlias = Callable[["Translator", Node], Operand | None]
RULES: dict[NodeKind, Rule] = {}
_IDIOMS: dict[NodeKind, list[Idiom]] = {}

#: A constant with a number as large as this is a mask, and nothing to train.
_MASK_MAGNITUDE = 1e4


def translates(*kinds: NodeKind) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def idiom(*kinds: NodeKind) -> Callable[[Idiom], Idiom]:
    def register(function: Idiom) -> Idiom:
        for kind in kinds:
            _IDIOMS.setdefault(kind, []).append(function)
        return function

    return register


@dataclass
class Shared:
    """What all graphs of one model have in common."""

    #: The float type that follows `.half()` and `.double()`.
    main_dtype: DType | None
    #: The nodes that keep their type all the same.
    bookkeeping: set[Node]
    dtype: Variable = field(default_factory=lambda: Variable(fallback="dtype", kind=Kind.DTYPE))
    device: Variable = field(default_factory=lambda: Variable(fallback="device", kind=Kind.DEVICE))
    #: The symbols that some expression reads.
    sizes: dict[str, Variable] = field(default_factory=dict)


class Translator:
    """Translates one graph from its outputs back, so that a rule can take in several nodes."""

    def __init__(self, graph: Graph, shared: Shared) -> None:
        self.graph, self.shared, self.device = graph, shared, shared.device
        #: The nodes that some expression reads.
        self.variables: dict[Node, Variable] = {}
        #: Nodes whose value is at hand as a Python integer: the counters of loops.
        self.integers: dict[Node, Variable] = {}
        self._captured: dict[Node, tuple[Translator, Node]] = {}
        self._outputs = set(graph.outputs)

    def translate(self, node: Node) -> Operand:
        idioms = (function(self, node) for function in _IDIOMS.get(node.kind, ()))
        return next(filter(None, idioms), None) or RULES[node.kind](self, node)

    def enter(self, graph: Graph, captured: Sequence[Node]) -> Translator:
        """The translator of a subgraph, whose last inputs stand for these nodes."""
        inner = Translator(graph, self.shared)
        for node, source in zip(reversed(graph.inputs), reversed(captured)):
            inner._captured[node] = self, source
        return inner

    def is_private(self, node: Node) -> bool:
        """Whether only one node reads it, which may therefore compute it on the way."""
        return len(self.graph.readers[node]) == 1 and node not in self._outputs

    def variable(self, node: Node) -> Variable:
        if node not in self.variables:
            type = node.type if isinstance(node.type, TensorType) else None
            self.variables[node] = Variable(type=type)
        return self.variables[node]

    def tensor(self, node: Node, role: str = "") -> Operand:
        if node in self._captured:
            outer, source = self._captured[node]
            return outer.tensor(source, role)
        if node in self.integers:
            return call("torch.tensor", self.integers[node], device=self.device)
        if node.static and (constant := self._constant(node)) is not None:
            return constant
        variable = self.variable(node)
        if node.op != "input":
            variable.role = variable.role or role
        return variable

    def _constant(self, node: Node) -> Operand | None:
        """Each reader gets a member of its own, in the module where it stands."""
        if node.op == "constant" and (value := self.scalar(node)) is not None:
            return self.full(node.shape, value, node)
        if node.op in ("constant", "weight"):
            return self._member(node)
        if any(not can_store(type.dtype) for x in node.inputs for type in x.result_types):
            return self._member(node) if can_store(node.result_types[0].dtype) else None
        return self.translate(node) if node.op in VIEWS else None

    def _member(self, node: Node) -> Member:
        name = weight_name(node)
        trained = node.op == "weight" and is_trainable(node.dtype) and not _is_table(node)
        home = weight_path(name, of_layer=False)
        return Member(
            "nn.Parameter" if trained else "nn.Buffer",
            {"shape": node.shape, "dtype": node.dtype},
            {"dtype": FLOAT32},
            {"": Stored(node)},
            home[-1] if home else _stand_in(name, trained),
            home,
        )

    def scalar(self, node: Node) -> Operand | None:
        """The node as a Python number, if all its elements are one that is known without data."""
        node = unbroadcast(node)
        if node in self.integers:
            return self.integers[node]
        if node.op == "sizes" and len(node.params["values"]) == 1 and node.dtype in (INT32, INT64):
            return self.size(node.params["values"][0])
        if node.op == "cast" and is_float(node.dtype) and node.inputs[0].op == "sizes":
            return self.scalar(node.inputs[0])
        if (value := number(node)) is None or not can_compute(node.dtype):
            return None
        if isinstance(value, float) and abs(value) == limits(node.dtype)[1]:
            return attribute(call("torch.finfo", self.dtype(node)), "max" if value > 0 else "min")
        return literal(shortest(value, node.dtype))

    def full(self, shape: Iterable[Dim], value: Operand, like: Node) -> Operand:
        sizes = tuple(self.sizes(shape))
        if not sizes and like.dtype in (BOOL, INT64) and like.static:
            return call("torch.tensor", value, device=self.device)
        return call("torch.full", sizes, value, dtype=self.dtype(like), device=self.device)

    def dtype(self, node: Node) -> Operand:
        main = self.shared.main_dtype
        follows = main is not None and node.dtype == main and node not in self.shared.bookkeeping
        return self.shared.dtype if follows else torch_dtype(node.dtype)

    def sizes(self, dims: Iterable[Dim]) -> list[Operand]:
        return [self.size(dim) for dim in dims]

    def size(self, dim: Dim) -> Operand:
        if isinstance(dim, int):
            return literal(int(dim))
        total: Operand | None = None
        for monomial, factor in sorted(dim.terms.items(), key=lambda term: term[1] < 0):
            factors: list[Any] = [abs(factor)] if abs(factor) != 1 or not monomial else []
            factors += map(self._atom, monomial)
            term = literal(reduce(lambda a, b: infix(a, "*", b), factors))
            if total is None:
                total = prefix("-", term) if factor < 0 else term
            else:
                total = infix(total, "-" if factor < 0 else "+", term)
        assert total is not None
        return total

    def _atom(self, atom: Atom) -> Operand:
        if atom.kind == "symbol":
            fresh = Variable(identifier(atom.name, "n"), kind=Kind.SIZE, symbol=atom.name)
            return self.shared.sizes.setdefault(atom.name, fresh)
        arguments = self.sizes(atom.args)
        if atom.kind != "floordiv":
            return call("broadcast_size" if atom.kind == "broadcast" else atom.kind, *arguments)
        if shapes.ne(atom.args[1], 0).holds:
            return infix(arguments[0], "//", arguments[1])
        return call("divide_size", *arguments)


def shortest(value: Any, dtype: DType = FLOAT32) -> Any:
    """The shortest decimal that gives the same float32."""
    return float(str(np.float32(value))) if isinstance(value, float) and dtype != FLOAT64 else value


def weight_name(node: Node) -> str:
    """The name of the first weight that a static node is made from."""
    names = (x.params["source"].name for x in ancestors([node]) if x.op == "weight")
    return next(names, "")


def _stand_in(generated: str, trained: bool) -> str:
    """A name for a weight whose own says little. Quantisers add a word that is worth keeping."""
    ending = generated.rpartition("_")[2]
    if ending in ("quantized", "scale"):
        return f"weight_{ending}"
    return "weight" if trained else "constant"


def _is_table(weight: Node) -> bool:
    """Whether a float weight shows by its name or its values that it was never trained."""
    if is_table(weight.params["source"].name):
        return True
    if not is_small(weight, 1 << 20):
        return False
    return bool((np.abs(static_value(weight).astype(FLOAT64)) >= _MASK_MAGNITUDE).any())
