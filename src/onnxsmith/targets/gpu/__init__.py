"""Core graphs as one Python module: Triton kernels, and a function that launches them in order.

`PIPELINE` lists the passes, and `module` writes the schedule. `runtime.gpu` runs what it writes.
"""

from __future__ import annotations

from collections.abc import Sequence

from onnxsmith.core.graph import Graph
from onnxsmith.files.collector import collector_paused
from onnxsmith.runtime.streams import Pair
from onnxsmith.schedule import Pipeline, fuse_epilogues
from onnxsmith.schedule.joins import join_loops
from onnxsmith.schedule.weights import Weights
from onnxsmith.targets.gpu.bundles import bundle_loops
from onnxsmith.targets.gpu.forms import choose_forms
from onnxsmith.targets.gpu.halves import store_halves
from onnxsmith.targets.gpu.module import write_module
from onnxsmith.targets.gpu.places import choose_places
from onnxsmith.targets.gpu.products import choose_products
from onnxsmith.targets.gpu.scatters import order_scatters
from onnxsmith.targets.gpu.target import Target

__all__ = ["PIPELINE", "Target", "generate"]

PIPELINE = Pipeline[Target](
    {"forms": choose_forms},
    {
        "places": choose_places,
        "joins": join_loops,
        "epilogues": fuse_epilogues,
        "halves": store_halves,
        "products": choose_products,
        "scatters": order_scatters,
        "bundles": bundle_loops,
    },
)


@collector_paused()
def generate(graph: Graph, target: Target, pairs: Sequence[Pair] = ()) -> tuple[str, Weights]:
    """The module's text, and its weights. Each size of the inputs must be a number or a symbol."""
    schedule = PIPELINE.run(graph, target, pairs)
    return write_module(schedule, target), schedule.weights
