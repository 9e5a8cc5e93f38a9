"""Gives products, convolutions and attention their forms. All else becomes loops."""

from __future__ import annotations

from collections.abc import Callable

from onnxsmith.core import composites
from onnxsmith.core.composite import Composite
from onnxsmith.core.graph import Graph, Kind, Node
from onnxsmith.passes import caches, norms, reductions, rotary
from onnxsmith.passes.convolutions import split_phases
from onnxsmith.passes.driver import Replacement, Uses, rewrite
from onnxsmith.passes.quantisers import open_quantisers
from onnxsmith.schedule.windows import find_windows
from onnxsmith.targets.gpu.forms import attention, convolutions, products
from onnxsmith.targets.gpu.target import Target

FORMS: dict[Kind, Callable[[Node], Replacement]] = {
    "matmul": products.matmul,
    composites.conv: convolutions.conv,
    composites.attention: attention.attention,
}


def choose_forms(graph: Graph, target: Target) -> Graph:
    rules = [rotary.turn_halves, norms.normalise, norms.undo_reshape, caches.write_cache]
    rules += [split_phases, reductions.in_two_stages, _form_or_body, find_windows]
    # Quantised weights stay whole for the kernel that can read them so.
    graph = rewrite(open_quantisers(graph, spare_static=True), rules, spare_static=True)
    return open_quantisers(graph)


def _form_or_body(node: Node, uses: Uses) -> Replacement:
    if node.kind in FORMS and (form := FORMS[node.kind](node)) is not None:
        return form
    return composites.inline(node) if isinstance(node.primitive, Composite) else None
