"""The graph passes of firmware, which leave primitives and its own kernels."""

from __future__ import annotations

from collections.abc import Callable

from onnxsmith.core import composites, ops
from onnxsmith.core.composite import Composite
from onnxsmith.core.composites import dequantize, quantize
from onnxsmith.core.dtypes import INT32, is_integer
from onnxsmith.core.graph import Graph, Kind, Node
from onnxsmith.core.tensor import Tensor
from onnxsmith.passes import caches, norms, views
from onnxsmith.passes.convolutions import split_phases
from onnxsmith.passes.driver import Replacement, Rule, Uses, on, rewrite
from onnxsmith.passes.quantisers import open_quantisers
from onnxsmith.schedule.windows import find_windows
from onnxsmith.targets.c.firmware import codes, fixed_point, fourier, layers, signs
from onnxsmith.targets.c.firmware.raising import raise_quantize
from onnxsmith.targets.c.firmware.recurrence import step_by_step
from onnxsmith.targets.c.firmware.tables import tabulate
from onnxsmith.targets.c.forms import rounding
from onnxsmith.targets.c.target import Target

_LAYERS: dict[Kind, Callable[[Node, Target], Tensor | None]] = {
    "matmul": layers.matmul,
    composites.conv: layers.conv,
}
#: The composites that later passes look for.
_KEPT = composites.conv, composites.pool, composites.softmax, quantize, dequantize


def open_composites(graph: Graph, target: Target) -> Graph:
    rules = [norms.normalise, caches.write_cache, codes.transpose_on_codes, split_phases]
    rules += [views.merge_views, step_by_step]
    rules += [fourier.use_fft, fourier.keep_parts_together, _inliner(*_KEPT), find_windows]
    return rewrite(graph, rules, spare_static=True)


def keep_integers(graph: Graph, target: Target) -> Graph:
    """Integer layers, and all that goes from codes to codes."""
    moves = [*signs.RULES, codes.sink_dequantize, codes.pool_bytes, raise_quantize]
    graph = rewrite(graph, moves, spare_static=True)
    products = [codes.multiply_codes, _layers(target, lambda x: x.dtype == INT32)]
    graph = rewrite(graph, products, spare_static=True)

    @on(quantize)
    def with_floats(node: Node, uses: Uses) -> Replacement:
        result = rounding.quantize(node, target)
        return codes.in_memory(result) if result is not None else None

    rules = [tabulate, *[fixed_point.requantise] * target.has_fixed_point, with_floats]
    return rewrite(graph, rules, spare_static=True)


def choose_forms(graph: Graph, target: Target) -> Graph:
    rules = [_layers(target, lambda x: not is_integer(x.dtype)), _inliner(), _sum_products]
    return open_quantisers(rewrite(graph, [*rules, find_windows], spare_static=True))


def _layers(target: Target, suits: Callable[[Node], bool]) -> Rule:
    def choose(node: Node, uses: Uses) -> Replacement:
        return _LAYERS[node.kind](node, target) if node.kind in _LAYERS and suits(node) else None

    return choose


def _inliner(*kept: Kind) -> Rule:
    def inline(node: Node, uses: Uses) -> Replacement:
        opens = isinstance(node.primitive, Composite) and node.kind not in kept
        return composites.inline(node) if opens else None

    return inline


@on("matmul")
def _sum_products(node: Node, uses: Uses) -> Replacement:
    """For one that no kernel takes."""
    a, b = map(Tensor, node.inputs)
    return ops.sum(a[..., None] * b[..., None, :, :], -2)
