"""Rewrites from core graph to core graph, the same on every machine."""

from onnxsmith.core.graph import Graph
from onnxsmith.passes.driver import rewrite

__all__ = ["optimise", "recognise"]


def recognise(graph: Graph) -> Graph:
    """Tidy the algebra, and turn spelt-out composites into nodes. Weights stay apart."""
    return rewrite(graph, [])


def optimise(graph: Graph) -> Graph:
    """`recognise`, and then what only speed wants."""
    return recognise(graph)
