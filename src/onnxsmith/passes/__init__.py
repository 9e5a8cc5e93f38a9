"""Rewrites from core graph to core graph, the same on every machine."""

from onnxsmith.core.graph import Graph
from onnxsmith.passes import (
    activations,
    algebra,
    attention,
    branches,
    compressed,
    forests,
    narrowing,
    padding,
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


def optimise(graph: Graph, packs_tokens: bool = False) -> Graph:
    """`recognise`, and then what only speed wants. `packs_tokens` makes a size depend on data."""
    graph = forests.join_trees(graph)
    folds = [powers.expand_power, products.open_batch_norm, products.fold_affine]
    folds += [compressed.gather_before_expanding]
    folds += [attention.find_causal_mask]
    graph = recognise(graph)
    if quantised.has_quantised_values(graph):
        graph = rewrite(graph, [quantised.use_integers, *algebra.RULES, *views.RULES])
    graph = narrowing.compute_only_what_is_read(rewrite(graph, folds))
    if packs_tokens:
        graph = padding.skip_padded_tokens(graph)
    return rewrite(graph, [products.merge_siblings])
