"""The steps of one graph as they are collected, and where each of its values is."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from onnxsmith.core.contents import is_small
from onnxsmith.core.dtypes import FLOAT32, DType, is_narrow_float
from onnxsmith.core.evaluator import carried_value, static_value
from onnxsmith.core.graph import Graph, Node, Origin, Primitive, Type
from onnxsmith.schedule import fusion, terms
from onnxsmith.schedule.capabilities import Capabilities
from onnxsmith.schedule.steps import Loop, Read, Step
from onnxsmith.schedule.terms import Buffer, Term, View
from onnxsmith.schedule.weights import Weights
from onnxsmith.shapes import Dim, Expr, Layout, Shape, product, symbol, typical

T = TypeVar("T", bound=Capabilities)
#: An axis that fills a vector, and a tensor that is worth a step more.
_LONG, _LARGE = 8, 1 << 14


@dataclass
class Shared(Generic[T]):
    """What the blocks of one model have in common."""

    target: T
    weights: Weights = field(default_factory=Weights)
    counter: Iterator[int] = field(default_factory=itertools.count)
    #: For the outputs of graphs that become state, by position: what stores them there.
    sinks: dict[tuple[Graph, int], list[Callable[[Block[T], Node], None]]] = field(
        default_factory=dict
    )

    def variable(
        self, purpose: str, low: int = -(2**63), high: int = 2**63 - 1
    ) -> tuple[str, Expr]:
        """A symbol of the generated code's own."""
        name = f"${purpose}{next(self.counter)}"
        return name, symbol(name, low, high)


@dataclass(frozen=True, eq=False)
class Kernel(Primitive):
    """A primitive of one target alone, which knows how to call its hand-written kernel."""

    lower: Callable[..., View | tuple[View, ...]] = field(kw_only=True)


def kernel(lower: Callable[..., View | tuple[View, ...]]) -> Kernel:
    """Makes `lower(block, node)` a primitive, to be emitted with a `type` parameter."""

    def infer(*inputs: Type, type: Type, **params: Any) -> Type:
        return type

    return Kernel(lower.__name__, infer, lower=lower)


def storage_type(dtype: DType) -> DType:
    """Narrow floats are rounded only by casts and in the model's outputs."""
    return FLOAT32 if is_narrow_float(dtype) else dtype


def gathers_from(graph: Graph, node: Node) -> list[Node]:
    return [x for x in graph.readers[node] if x.op == "gather" and x.inputs[0] is node]


def _turns(target: View, order: Sequence[int]) -> bool:
    """Whether the innermost axis of this order is another than the target's, and both are long."""
    layout = target.layout
    orders = order, terms.storage_order(layout)
    ends = {axis for row in orders for axis in [a for a in row if layout.shape[a] != 1][-1:]}
    is_large = typical(product(layout.shape)) >= _LARGE and target.buffer.dtype.itemsize == 4
    return is_large and len(ends) == 2 and all(typical(layout.shape[a]) >= _LONG for a in ends)


class Block(Generic[T]):
    def __init__(self, shared: Shared[T], graph: Graph, inputs: Sequence[Term]) -> None:
        self.shared, self.target, self.graph = shared, shared.target, graph
        self.plan, self.requirements = fusion.plan(graph), set(graph.requirements)
        self.steps: list[Step] = []
        self.values: dict[Node, Term] = dict(zip(graph.inputs, inputs))
        self.results: dict[Node, Sequence[Term]] = {}
        #: The ONNX nodes whose work is in each formula that no step has computed yet.
        self.pending: dict[Node, tuple[Origin, ...]] = {}
        #: The origins that the next step is credited with.
        self.origins: tuple[Origin, ...] = ()
        self._unallocated: list[Buffer] = []
        self._copies: dict[tuple[Node, DType], View] = {}

    def add(self, step: Step) -> None:
        step.origins = step.origins or self.origins
        step.allocates, self._unallocated = self._unallocated, []
        self.steps.append(step)

    def new(self, dtype: DType, shape: Shape, order: Sequence[int] | None = None) -> View:
        """A buffer for the next step to write."""
        self._unallocated.append(buffer := Buffer(dtype, tuple(shape)))
        return View(buffer, Layout.dense(shape, order))

    def term(self, node: Node) -> Term:
        """The node's formula. Its origins pass to whatever is being lowered."""
        if node not in self.values:
            if node.tensor_type.size == 1:
                return Term("literal", node.dtype, detail=carried_value(node).item())
            self.values[node] = self._weight(node, storage_type(node.dtype)).load(node.dtype)
        self.origins = tuple(dict.fromkeys(self.pending.get(node, ()) + self.origins))
        return self.values[node]

    def write(self, target: View, value: Term) -> None:
        shape = target.layout.shape
        order = terms.preferred_order([value], len(shape))
        if self.target.transposes_quickly and value.view is None and _turns(target, order):
            waiting, self._unallocated = self._unallocated, []
            self.write(staged := self.new(target.buffer.dtype, shape, order), value)
            self._unallocated, value = waiting, staged.load(value.dtype)
        self.add(Loop("map", target.layout.shape, target.load(value.dtype), value))

    def store(
        self, node: Node, order: Sequence[int] | None = None, dtype: DType | None = None
    ) -> View:
        """Compute the node into a new buffer; by default in the order that suits its operands."""
        outer, self.origins = self.origins, ()
        value = self.term(node)
        self.origins = self.origins or outer or node.origins
        if order is None:
            order = terms.preferred_order([value], len(node.shape))
        target = self.new(dtype or storage_type(node.dtype), node.shape, order)
        self.write(target, value)
        if value.view is None and target.buffer.dtype == storage_type(node.dtype):
            self.values[node], self.pending[node] = target.load(node.dtype), ()
        self.origins = outer
        return target

    def view(self, node: Node) -> View:
        """The node in memory, in any layout and storage type."""
        if node in self.plan.folded and node not in self.values:
            return self._weight(node, node.dtype)
        return self.values[node].view or self.store(node)

    def table(self, node: Node, gathers: Sequence[Node], turns: int = 1) -> View:
        """The node in memory for these readers, in an order of its own if they read it often."""
        size, last = typical(node.tensor_type.size), len(node.shape) - 1
        if not gathers or turns * sum(typical(x.tensor_type.size) for x in gathers) < 2 * size:
            return self.view(node)
        axis, (_, index, *others) = gathers[0].params["axis"], gathers[0].inputs
        if others and axis + len(others) == last - 1 and typical(node.shape[-1]) >= _LONG:
            return self.strided(node)  # Pixels, whose channels should lie together.
        view = self.view(node)
        # A filter along the innermost axis would read single elements.
        is_filter = not others and len(index.shape) == 2 and view.layout.strides[axis] == 1
        is_wide = size >= max(_LARGE, _LONG**2 * typical(node.shape[axis]))
        if is_filter and is_wide and len(gathers) == 1 and self.target.transposes_quickly:
            return self.store(node, [axis, *(other for other in range(last + 1) if other != axis)])
        return view

    def strided(self, node: Node) -> View:
        """The node in memory, with a dense last axis."""
        view = self.values[node].view if node in self.values else None
        if view is None and not node.static:
            order = terms.preferred_order([self.values[node]], len(node.shape))
            view = self.store(node, order) if order[-1] == len(order) - 1 else None
        if view is None or view.buffer.dtype != storage_type(node.dtype):
            return self.dense(node)
        return view if node.shape[-1] == 1 or view.layout.strides[-1] == 1 else self.dense(node)

    def band(self, node: Node) -> View:
        """The node in memory, row-major with any gap after each row, as a part of a split is."""
        view = None if node.static else self.values[node].view
        if view and view.buffer.dtype == storage_type(node.dtype) and view.pitch is not None:
            return view
        return self.dense(node)

    def dense(self, node: Node, dtype: DType | None = None) -> View:
        """The node in memory, row-major without gaps."""
        dtype = dtype or storage_type(node.dtype)
        if node in self.plan.folded or (node.static and is_small(node, 1 << 16)):
            return self._weight(node, dtype)
        view = self.values[node].view
        if view and view.layout.is_contiguous and view.buffer.dtype == dtype:
            return view
        if (node, dtype) not in self._copies:
            self._copies[node, dtype] = self.store(node, range(len(node.shape)), dtype)
        return self._copies[node, dtype]

    def scalar(self, node: Node) -> Dim:
        """An integer or boolean scalar, as a size."""
        if node.static:
            return int(static_value(node).item())
        if node.op == "sizes":
            return node.params["values"][0]  # type: ignore[no-any-return]
        name, value = self.shared.variable("value")
        self.add(Read(name, self.view(node)))
        return value

    def _weight(self, node: Node, dtype: DType) -> View:
        return View(self.shared.weights.add(node, dtype), Layout.dense(node.shape))
