"""Keeps pairs of an output and an input in the context, from one call to the next.

A state that grows lies with its growing axis outermost, so spare capacity is just the unused end
of its slot, and appending touches nothing that is there. Any other next value is built in a spare
buffer. The new sizes and buffers take effect in the call's last steps, which cannot fail.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from onnxsmith import shapes
from onnxsmith.core import composites
from onnxsmith.core.dtypes import HALVES, INT64, DType
from onnxsmith.core.graph import Graph, Node, Requirement, TensorType
from onnxsmith.core.tensor import Tensor, emit
from onnxsmith.passes.caches import changed_rows
from onnxsmith.passes.driver import Replacement, Uses, rewrite
from onnxsmith.runtime.state import Place, Stored
from onnxsmith.runtime.streams import Growth, Pair
from onnxsmith.schedule import terms
from onnxsmith.schedule.appends import endings, find_appends, find_growth
from onnxsmith.schedule.block import Block, Shared, kernel, storage_type
from onnxsmith.schedule.capabilities import RESUMED
from onnxsmith.schedule.memory import MemoryPlan
from onnxsmith.schedule.steps import (
    Assign,
    Branch,
    Check,
    Copy,
    Fill,
    Loop,
    Poll,
    Read,
    Reserve,
    Step,
    Swap,
)
from onnxsmith.schedule.terms import Buffer, Term, View
from onnxsmith.shapes import Dim, Layout, Shape, product, symbol, symbol_name, symbols_of


@dataclass(eq=False)
class _Held:
    """The memory of one pair."""

    pair: Pair
    name: str
    type: TensorType
    axis: int | None
    #: What it is stored as.
    dtype: DType
    #: Set if a call may build the next value in `spare`: a symbol that says whether it has.
    replaced: Dim | None = None
    #: Set if a call may overwrite the end. Where that starts and how long it is, saved in `spare`.
    saved: Buffer | None = None

    def __post_init__(self) -> None:
        self.buffer, self.spare = (Buffer(self.dtype, self.type.shape, "state") for _ in range(2))

    @property
    def order(self) -> list[int]:
        return sorted(range(len(self.type.shape)), key=lambda axis: axis != self.axis)

    def layout(self, shape: Shape) -> Layout:
        return Layout.dense(shape, self.order)

    def check_fit(self, block: Block[Any], shape: Shape) -> None:
        for axis, (declared, found) in enumerate(zip(self.type.shape, shape)):
            if isinstance(declared, int):
                message = f"axis {axis} of the state {self.name!r} must keep its size"
                block.steps += _checks(found, declared, message)


class State:
    """Call `prepare` before forms are chosen, and `attach` once the graph is final."""

    def __init__(self, pairs: Sequence[Pair], shared: Shared[Any]) -> None:
        self._pairs, self._shared = pairs, shared
        self._held: dict[int, _Held] = {}
        #: The symbols that the call's own inputs give values to.
        self._told = frozenset[str]()
        self._growth: Growth = {}
        #: Holds the state's sizes between calls: the value of each of these symbols.
        self._record: tuple[Buffer, list[str]] | None = None

    def prepare(self, graph: Graph) -> Graph:
        """The graph with `extend` for each node that can append in place."""
        appends = find_appends(graph, self._pairs)
        self._growth = find_growth(graph, self._pairs)
        axes = {append.pair.input: append.axis for append in appends.values()}
        for pair in self._pairs:
            node = graph.inputs[pair.input]
            name = node.params["name"]
            as_it_is = self._shared.target.half_state and node.dtype in HALVES
            dtype = node.dtype if as_it_is else storage_type(node.dtype)
            held = _Held(pair, name, node.tensor_type, axes.get(pair.input), dtype)
            self._held[pair.input] = held

        def append_in_place(node: Node, uses: Uses) -> Replacement:
            if (old := uses.previous(node)) is None or old not in appends:
                return None
            pair, axis, reshapes = appends[old]
            past, *parts = node.inputs
            for _ in range(reshapes):
                (past,) = past.inputs
            kept = past.shape[axis]
            if node.kind is composites.write_cache:
                kept, rest = changed_rows(node)
                parts = [rest.node]
            operands = map(Tensor, [past, *parts])
            return emit(extend, *operands, type=node.type, held=self._held[pair.input], kept=kept)

        return rewrite(graph, [append_in_place]) if appends else graph

    def attach(self, graph: Graph) -> Graph:
        """The graph as its callers see it: without the state, and what is required of that."""
        for place, held in self._held.items():
            for ending in endings(graph, held.pair.output, graph.inputs[place]):
                node = ending.graph.outputs[ending.position]
                done = ending.branches or node is ending.past or node.params.get("held") is held
                sinks = self._shared.sinks.setdefault((ending.graph, ending.position), [])
                sinks += [] if done else [partial(self._replace, held)]
        given = {pair.output for pair in self._pairs}
        inputs = tuple(node for place, node in enumerate(graph.inputs) if place not in self._held)
        outputs = tuple(node for place, node in enumerate(graph.outputs) if place not in given)
        self._told = symbols_of(dim for node in inputs for dim in node.shape)
        early = [
            item for item in graph.guards.get(None, ()) if item.condition.symbols <= self._told
        ]
        return replace(graph, inputs=inputs, outputs=outputs, requirements=tuple(early))

    def values(self, graph: Graph) -> dict[Node, Term]:
        """The inputs that are state."""
        return {
            graph.inputs[place]: View(held.buffer, held.layout(held.type.shape)).load(
                held.type.dtype
            )
            for place, held in self._held.items()
        }

    def enclose(self, block: Block[Any]) -> None:
        """Put the steps that take up the state before those of the model, and keep it after."""
        if not self._held:
            return
        graph = block.graph
        for place in sorted({pair.output for pair in self._pairs}):
            block.origins = graph.outputs[place].origins
            for sink in self._shared.sinks[graph, place]:
                sink(block, graph.outputs[place])
        sizes: dict[str, Dim] = {}
        for held in self._held.values():
            held.check_fit(block, shape := graph.outputs[held.pair.output].shape)
            for declared, found in zip(held.type.shape, shape):
                if name := symbol_name(declared):
                    message = f"the state's outputs disagree about {name}"
                    block.steps += _checks(sizes.setdefault(name, found), found, message)
        record = Buffer(INT64, (len(sizes),), "state")
        self._record = record, list(sizes)
        guards = [g for g in graph.guards.get(None, ()) if not g.condition.symbols <= self._told]
        opening = Branch(RESUMED, self._resume(record, list(sizes)), self._start())
        closing: list[Step] = [Poll(), Fill(record, tuple(sizes.values()))]
        for held in self._held.values():
            if held.replaced is not None:
                closing.append(Branch(held.replaced, [Swap(held.buffer, held.spare)], []))
            if held.saved:
                closing.append(Fill(held.saved, (0, 0)))
        closing.append(Assign(dict.fromkeys(RESUMED.symbols, 1)))
        block.steps[:] = [opening, *map(Check, guards), *block.steps, *closing]

    def describe(self, memory: MemoryPlan) -> dict[str, Any] | None:
        """Plain data for `runtime/state.py`. It is part of the library format."""
        if self._record is None:
            return None

        def place(buffer: Buffer) -> Place:
            return memory.slots.get(buffer, 0), memory.offsets.get(buffer, 0)

        def stored(held: _Held) -> Stored:
            shape = [n if isinstance(n, int) else str(n) for n in held.type.shape]
            undo = (place(held.spare), place(held.saved)) if held.saved else None
            return Stored(held.buffer.dtype.name, shape, held.order, place(held.buffer), undo)

        return {
            "record": place(self._record[0]),
            "symbols": self._record[1],
            "tensors": {held.name: stored(held) for held in self._held.values()},
            "starts": {held.name: held.pair.start for held in self._held.values()},
            "growth": self._growth,
        }

    def _start(self) -> list[Step]:
        sizes = {
            name: symbol(size) if isinstance(size, str) else size
            for held in self._held.values()
            for dim, size in zip(held.type.shape, held.pair.start)
            if (name := symbol_name(dim)) and name not in self._told
        }
        steps: list[Step] = [Assign(sizes)]
        for held in self._held.values():
            count, dtype = held.type.size, held.type.dtype
            steps.append(Reserve(held.buffer, held.type.shape))
            if 0 not in held.pair.start:
                target = View(held.buffer, Layout.dense([count])).load(dtype)
                zero = Term("cast", dtype, (terms.number(0, (count,)),))
                steps.append(Loop("map", (count,), target, zero))
        return steps

    def _resume(self, record: Buffer, names: Sequence[str]) -> list[Step]:
        steps: list[Step] = []
        for index, name in enumerate(names):
            last = f"state.{name}" if name in self._told else name
            steps.append(Read(last, _element(record, index)))
            message = f"{name} is not what it was in the state; reset the stream to change it"
            steps += _checks(symbol(name), symbol(last), message)
        for held in self._held.values():
            if held.saved:  # Put back what a call overwrote before it failed.
                (at_name, at), (count_name, count) = map(self._shared.variable, ["at", "count"])
                restore = Copy(held.buffer, View(held.spare, Layout.dense([count])), at)
                steps += [
                    Read(at_name, _element(held.saved, 0)),
                    Read(count_name, _element(held.saved, 1)),
                    Branch(count, [restore, Fill(held.saved, (0, 0))], []),
                ]
        return steps

    def _replace(self, held: _Held, block: Block[Any], node: Node) -> None:
        value = block.term(node)
        if held.replaced is None:
            held.replaced = self._shared.variable("replaced")[1]
        held.check_fit(block, node.shape)
        block.add(Reserve(held.spare, node.shape))
        block.write(View(held.spare, held.layout(node.shape)), value)
        block.add(Assign(dict.fromkeys(symbols_of([held.replaced]), 1)))


@kernel
def extend(block: Block[Any], node: Node) -> View:
    """The first `kept` places of a state along its growing axis, and then the other inputs."""
    held: _Held = node.params["held"]
    assert held.axis is not None
    past, *parts = node.inputs
    axis, kept = held.axis, node.params["kept"]
    row = product(size for other, size in enumerate(node.shape) if other != axis)
    held.check_fit(block, node.shape)
    if (lost := past.shape[axis] - kept) != 0:
        for part in parts:
            block.view(part)
        held.saved = held.saved or Buffer(INT64, (2,), "state")
        end = View(held.buffer, replace(Layout.dense([lost * row]), offset=kept * row))
        block.add(Copy(held.spare, end))
        block.add(Fill(held.saved, (kept * row, lost * row)))
    block.add(Reserve(held.buffer, node.shape, past.tensor_type.size))
    layout = held.layout(node.shape)
    start = [kept if other == axis else 0 for other in range(len(node.shape))]
    for part in parts:
        place = layout.slice(start, [1] * len(start), part.shape)
        block.write(View(held.buffer, place), block.term(part))
        start[axis] += part.shape[axis]
    return View(held.buffer, layout)


def _element(buffer: Buffer, index: int) -> View:
    return View(buffer, Layout((), (), index))


def _checks(a: Dim, b: Dim, message: str) -> list[Step]:
    return [] if a == b else [Check(Requirement(shapes.eq(a, b), message))]
