"""Rewrites from core graph to core graph, the same on every machine."""

from onnxsmith.core.graph import Graph
from onnxsmith.passes import (
    activations,
    algebra,
    attention,
    branches,
    compressed,
    forests,
    powers,
    products,
    quantised,
    quantisers,
    views,
)
from onnxsmith.passes.driver import rewrite

__all__ = ["optimise", "recognise"]


def recognise(graph: Graph) -> Graph:
    """Tidy the algebra, and turn spelt-out composites into nodes. Weights stay apart."""
    rules = [*algebra.RULES, *views.RULES, *quantisers.RULES, branches.drop_unread_results]
    return rewrite(graph, [*rules, *activations.RULES, *attention.RULES])


def optimise(graph: Graph) -> Graph:
    """`recognise`, and then what only speed wants."""
    graph = forests.join_trees(graph)
    folds = [powers.expand_power, products.open_batch_norm, products.fold_affine]
    folds += [compressed.gather_before_expanding]
    folds += [attention.find_causal_mask]
    graph = recognise(graph)
    if quantised.has_quantised_values(graph):
        graph = rewrite(graph, [quantised.use_integers, *algebra.RULES, *views.RULES])
    return rewrite(rewrite(graph, folds), [products.merge_siblings])
