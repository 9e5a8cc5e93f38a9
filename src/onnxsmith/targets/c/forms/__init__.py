"""Gives each node that has a hand-written kernel its form, and inlines the other composites.

A form is a function from a node to a replacement, or to None if its kernel does not suit. It
traces what the kernel wants as ordinary nodes, such as packed weights and channels-last images,
around one `Kernel` node. Constant packing is then folded, and transposes cancel.
"""

from __future__ import annotations

from collections.abc import Callable

from onnxsmith.core.composite import Composite
from onnxsmith.core.composites import inline
from onnxsmith.core.graph import Graph, Node
from onnxsmith.passes.driver import Replacement, Uses, rewrite
from onnxsmith.targets.c.forms import attention, convolutions, products, recurrent, rows, trees
from onnxsmith.targets.c.options import Options

FORMS: dict[str, Callable[[Node, Options], Replacement]] = {
    "matmul": products.matmul,
    "conv": convolutions.conv,
    "conv_transpose": convolutions.conv_transpose,
    "pool": convolutions.pool,
    "attention": attention.attention,
    "softmax": rows.softmax,
    "layer_norm": rows.norm,
    "rms_norm": rows.norm,
    "lstm": recurrent.recurrent,
    "gru": recurrent.recurrent,
    "trees": trees.trees,
}


def choose_forms(graph: Graph, options: Options) -> Graph:
    def choose(node: Node, uses: Uses) -> Replacement:
        if node.static:
            return None
        result = FORMS[node.op](node, options) if node.op in FORMS else None
        return inline(node) if result is None and isinstance(node.primitive, Composite) else result

    return rewrite(graph, [choose])
