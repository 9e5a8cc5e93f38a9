"""Gives each node that has a hand-written kernel its form, and inlines the other composites.

A form is a function from a node to a replacement, or to None if its kernel does not suit. It
traces what the kernel wants as ordinary nodes, such as packed weights and channels-last images,
around one `Kernel` node. Constant packing is then folded, and transposes cancel.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from onnxsmith.core import composites
from onnxsmith.core.composite import Composite
from onnxsmith.core.composites import inline
from onnxsmith.core.dtypes import INT32
from onnxsmith.core.graph import Graph, Kind, Node
from onnxsmith.passes import borders, caches, concatenations, norms, reductions, rotary
from onnxsmith.passes.convolutions import (
    repeat_channels,
    scale_weights_instead,
    separate_pool,
    split_phases,
)
from onnxsmith.passes.driver import Replacement, Rule, Uses, rewrite
from onnxsmith.passes.quantised import has_quantised_values
from onnxsmith.passes.quantisers import open_quantisers
from onnxsmith.schedule.windows import find_windows
from onnxsmith.targets.c.forms import (
    activations,
    attention,
    codes,
    convolutions,
    detection,
    integers,
    products,
    recurrent,
    rounding,
    rows,
    tables,
    trees,
)
from onnxsmith.targets.c.target import Target

Form = Callable[[Node, Target], Replacement]

FORMS: dict[Kind, Form] = {
    composites.gelu: activations.gelu,
    "matmul": products.matmul,
    "gather": tables.gather,
    composites.conv: convolutions.conv,
    composites.pool: convolutions.pool,
    composites.attention: attention.attention,
    composites.softmax: rows.softmax,
    composites.log_softmax: rows.softmax,
    composites.layer_norm: rows.norm,
    composites.rms_norm: rows.norm,
    composites.lstm: recurrent.recurrent,
    composites.gru: recurrent.recurrent,
    composites.trees: trees.trees,
    composites.suppress: detection.suppress,
}
#: These go first.
INTEGER_FORMS: dict[Kind, Form] = {"matmul": integers.matmul, composites.conv: integers.conv}


def choose_forms(graph: Graph, target: Target) -> Graph:
    def chooser(forms: dict[Kind, Form]) -> Rule:
        return lambda node, uses: forms[node.kind](node, target) if node.kind in forms else None

    if has_quantised_values(graph):
        graph = rewrite(graph, codes.RULES, spare_static=True)
    graph = open_quantisers(
        graph, chooser({composites.quantize: rounding.quantize}), spare_static=True
    )
    if any(node.kind in INTEGER_FORMS and node.dtype == INT32 for node in graph.walk()):
        graph = rewrite(graph, [chooser(INTEGER_FORMS)], spare_static=True)
        graph = rewrite(graph, [integers.widen_once])
    rules = [
        rotary.turn_halves,
        norms.normalise,
        norms.undo_reshape,
        caches.write_cache,
        split_phases,
        separate_pool,
        borders.copy_interior,
        repeat_channels,
        concatenations.undo_split,
        concatenations.extend_earlier,
    ]
    rules += [scale_weights_instead] * (target.heap and not target.fast)
    rules += [reductions.in_two_stages] * target.threaded
    rules += [partial(tables.share_tied_table, target=target)]
    rules += [chooser(FORMS), _open_composite, find_windows]
    # Quantised weights stay whole for the kernels that can read them so.
    return open_quantisers(rewrite(graph, rules, spare_static=True))


def _open_composite(node: Node, uses: Uses) -> Replacement:
    return inline(node) if isinstance(node.primitive, Composite) else None
