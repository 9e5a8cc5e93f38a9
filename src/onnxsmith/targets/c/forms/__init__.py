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
from onnxsmith.passes import caches, norms, reductions, rotary
from onnxsmith.passes.convolutions import split_phases
from onnxsmith.passes.driver import Replacement, Rule, Uses, rewrite
from onnxsmith.schedule.windows import find_windows
from onnxsmith.targets.c.forms import (
    activations,
    attention,
    compressed,
    convolutions,
    integers,
    products,
    recurrent,
    rows,
    trees,
)
from onnxsmith.targets.c.target import Target

Form = Callable[[Node, Target], Replacement]

FORMS: dict[str, Form] = {
    "gelu": activations.gelu,
    "matmul": products.matmul,
    "gather": compressed.gather,
    "conv": convolutions.conv,
    "pool": convolutions.pool,
    "attention": attention.attention,
    "softmax": rows.softmax,
    "layer_norm": rows.norm,
    "rms_norm": rows.norm,
    "lstm": recurrent.recurrent,
    "gru": recurrent.recurrent,
    "trees": trees.trees,
}
#: These go first.
INTEGER_FORMS: dict[str, Form] = {"matmul": integers.matmul, "conv": integers.conv}


def choose_forms(graph: Graph, target: Target) -> Graph:
    def chooser(forms: dict[str, Form]) -> Rule:
        return lambda node, uses: forms[node.op](node, target) if node.op in forms else None

    if any(node.op in INTEGER_FORMS and node.dtype == INT32 for node in graph.walk()):
        graph = rewrite(graph, [chooser(INTEGER_FORMS)], spare_static=True)
        graph = rewrite(graph, [integers.widen_once])
    rules = [
        rotary.turn_halves,
        norms.normalise,
        norms.undo_reshape,
        caches.write_cache,
        split_phases,
    ]
    rules += [reductions.in_two_stages] * target.threaded
    return rewrite(
        graph, [*rules, chooser(FORMS), _open_composite, find_windows], spare_static=True
    )


def _open_composite(node: Node, uses: Uses) -> Replacement:
    return inline(node) if isinstance(node.primitive, Composite) else None
