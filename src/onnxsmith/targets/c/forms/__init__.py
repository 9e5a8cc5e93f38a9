"""Gives each node that has a hand-written kernel its form, and inlines the other composites.

A form is a function from a node to a replacement, or to None if its kernel does not suit. It
traces what the kernel wants as ordinary nodes, such as packed weights and channels-last images,
around one `Kernel` node. Constant packing is then folded, and transposes cancel.
"""

from __future__ import annotations

from collections.abc import Callable

from onnxsmith.core.composite import Composite
from onnxsmith.core.composites import inline
from onnxsmith.core.dtypes import INT32
from onnxsmith.core.graph import Graph, Node
from onnxsmith.passes.driver import Replacement, Rule, Uses, rewrite
from onnxsmith.targets.c.forms import (
    activations,
    attention,
    caches,
    channel_norms,
    compressed,
    convolutions,
    integers,
    products,
    recurrent,
    reductions,
    rotary,
    rows,
    trees,
)
from onnxsmith.targets.c.options import Options

Form = Callable[[Node, Options], Replacement]

FORMS: dict[str, Form] = {
    "add": rotary.turn_halves,
    "gelu": activations.gelu,
    "matmul": products.matmul,
    "gather": compressed.gather,
    "conv": convolutions.conv,
    "conv_transpose": convolutions.conv_transpose,
    "pool": convolutions.pool,
    "attention": attention.attention,
    "reduce": reductions.in_two_stages,
    "softmax": rows.softmax,
    "layer_norm": rows.norm,
    "rms_norm": rows.norm,
    "instance_norm": channel_norms.normalise,
    "group_norm": channel_norms.normalise,
    "reshape": channel_norms.undo_reshape,
    "lstm": recurrent.recurrent,
    "gru": recurrent.recurrent,
    "trees": trees.trees,
    "write_cache": caches.write_cache,
}
#: These go first.
INTEGER_FORMS: dict[str, Form] = {"matmul": integers.matmul, "conv": integers.conv}


def choose_forms(graph: Graph, options: Options) -> Graph:
    def chooser(forms: dict[str, Form]) -> Rule:
        return lambda node, uses: forms[node.op](node, options) if node.op in forms else None

    if any(node.op in INTEGER_FORMS and node.dtype == INT32 for node in graph.walk()):
        graph = rewrite(graph, [chooser(INTEGER_FORMS)], spare_static=True)
        graph = rewrite(graph, [integers.widen_once])
    return rewrite(graph, [chooser(FORMS), _open_composite], spare_static=True)


def _open_composite(node: Node, uses: Uses) -> Replacement:
    return inline(node) if isinstance(node.primitive, Composite) else None
