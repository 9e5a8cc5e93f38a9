"""A target as a list of named passes, any of whose results can be printed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic

from onnxsmith.core.graph import Graph
from onnxsmith.core.text import format_graph
from onnxsmith.errors import InputError
from onnxsmith.passes import optimise
from onnxsmith.runtime.streams import Pair
from onnxsmith.schedule.block import Shared, T
from onnxsmith.schedule.lowering import lower_model
from onnxsmith.schedule.memory import Leads, MemoryPlan, plan_memory
from onnxsmith.schedule.state import State
from onnxsmith.schedule.steps import Step
from onnxsmith.schedule.text import format_steps
from onnxsmith.schedule.weights import Weights

#: Is told each stage's name, and given a way to print its result.
Observer = Callable[[str, Callable[[], str]], None]


@dataclass(frozen=True)
class Schedule:
    #: The inputs and outputs of a call, which leave out the state.
    call: Graph
    steps: list[Step]
    weights: Weights
    memory: MemoryPlan
    #: Where the state lies, if there is one.
    state: Mapping[str, Any] | None


@dataclass(frozen=True)
class Pipeline(Generic[T]):
    graph_passes: Mapping[str, Callable[[Graph, T], Graph]]
    step_passes: Mapping[str, Callable[[list[Step], T], None]]
    #: How far results may overlap their operands, which follows from the order of its loops.
    leads: Callable[[Sequence[Step]], Leads] = lambda steps: {}

    @property
    def stages(self) -> list[str]:
        return ["traced", "optimised", *self.graph_passes, "lowered", *self.step_passes, "memory"]

    def run(
        self,
        graph: Graph,
        target: T,
        pairs: Sequence[Pair] = (),
        observe: Observer = lambda name, text: None,
    ) -> Schedule:
        """Each size of the graph's inputs must be a number or a symbol."""
        shared = Shared(target, Weights(target.weight_table, target.alignment))
        state = State(pairs, shared)
        observe("traced", lambda: format_graph(graph))
        graph = state.prepare(optimise(graph, target.packs_tokens))
        observe("optimised", lambda: format_graph(graph))
        for name, rewrite in self.graph_passes.items():
            graph = rewrite(graph, target)
            observe(name, lambda: format_graph(graph))  # noqa: B023
        call, steps = lower_model(graph, shared, state)
        observe("lowered", lambda: format_steps(steps))
        for name, change in self.step_passes.items():
            change(steps, target)
            observe(name, lambda: format_steps(steps))
        memory = plan_memory(steps, target, self.leads(steps))
        observe("memory", lambda: format_steps(steps, memory))
        return Schedule(call, steps, shared.weights, memory, state.describe(memory))

    def describe(
        self, graph: Graph, target: T, stage: str | None = None, pairs: Sequence[Pair] = ()
    ) -> str:
        """The text of one of `stages`; by default, of the last."""
        if (stage := stage or self.stages[-1]) not in self.stages:
            raise InputError(f"there is no stage {stage!r}: choose from {', '.join(self.stages)}")
        texts = []
        self.run(
            graph, target, pairs, lambda name, text: texts.append(text() if name == stage else "")
        )
        return "".join(texts)
