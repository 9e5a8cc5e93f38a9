"""The target "reference": NumPy. It leaves the cache alone."""

from __future__ import annotations

from onnxsmith.core.text import describe_nodes
from onnxsmith.engine import tracing
from onnxsmith.engine.source import Source
from onnxsmith.engine.targets import Engine
from onnxsmith.engine.variant import Choices, Variant


class Reference(Engine):
    def variant(self, source: Source, choices: Choices) -> Variant:
        return interpreted_variant(source, choices, self.seed)


def interpreted_variant(source: Source, choices: Choices, seed: int | None = None) -> Variant:
    variant, graph = tracing.trace(source, choices)
    if graph is not None:
        variant.graph, variant.run = graph, source.guarding(tracing.interpreter(graph, seed))
        variant.interpreted = describe_nodes(graph.nodes)
    return variant
