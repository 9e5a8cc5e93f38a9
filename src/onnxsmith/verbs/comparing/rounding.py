"""How far a quantised model's outputs move if a value near the middle of a step falls either way.

Two right engines round a few such values differently, and each later quantiser magnifies that.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnxsmith.core.composite import Composite
from onnxsmith.core.dtypes import Array
from onnxsmith.core.evaluator import Evaluator, Sizes
from onnxsmith.core.graph import Node
from onnxsmith.engine.dispatch import Variants
from onnxsmith.runtime.ports import unpack
from onnxsmith.verbs.comparing.differences import NUDGE, Difference, has_floats, tensors_in
from onnxsmith.verbs.comparing.pairing import relative_error
from onnxsmith.verbs.comparing.tolerance import element_scales

#: A sum's rounding error is that of its terms, which span the steps of a byte.
_STEPS = 128
#: Which values fall the other way is chance, and so is the size of their effect.
_MARGIN = 3
_EXCUSE = "in norm, which rounding a few quantised values the other way explains"


def excuse_rounding(
    reference: Variants,
    feeds: Mapping[str, Any],
    got: Sequence[Any],
    want: Sequence[Any],
    found: Sequence[Difference],
) -> list[Difference]:
    """The differences, without the problems that are no larger than such a move."""
    variant, arrays, _ = reference.select(feeds)
    if variant.graph is None or not any(map(_rounds, variant.graph.walk())):
        return list(found)
    up, down = (unpack(variant.outputs, _Leaning(x).run(variant.graph, arrays)) for x in (1, -1))
    return [
        Difference(item.name, _error(*results[:2]), excuse=_EXCUSE)
        if item.problem and _is_within(*results)
        else item
        for item, *results in zip(found, got, want, up, down)
    ]


def _error(got: Any, want: Any) -> float:
    return max(map(relative_error, tensors_in(got), tensors_in(want)))


def _rounds(node: Node) -> bool:
    if isinstance(node.primitive, Composite):
        return any(map(_rounds, node.primitive.body.walk()))
    return node.op == "round"


class _Leaning(Evaluator):
    """Rounds up (1) or down (-1) whatever is within rounding error of a tie."""

    def __init__(self, direction: int) -> None:
        super().__init__(seed=0)
        self._lean = direction * NUDGE

    def compute(self, node: Node, operands: list[Any], sizes: Sizes) -> Any:
        if node.op == "round" and not node.static:
            (x,) = operands
            # The standard settles an exact tie, so every engine must round it alike.
            operands = [np.where(x % 1 == 0.5, x, x + self._lean * np.maximum(abs(x), _STEPS))]
        return super().compute(node, operands, sizes)


def _is_within(*results: Any) -> bool:
    """Whether the first two are as close as the last two, at worst and on the whole."""
    tensors = [list(tensors_in(result)) for result in results]
    if len({tuple((x.shape, x.dtype) for x in side) for side in tensors}) > 1:
        return False
    return all(_gaps_fit(*arrays) for arrays in zip(*tensors))


def _gaps_fit(got: Array, want: Array, up: Array, down: Array) -> bool:
    if want.dtype.hasobject or not want.size:
        return np.array_equal(got, want)
    are_floats, dtype = has_floats(want), want.dtype
    got, want, up, down = (x.astype(np.float64) for x in (got, want, up, down))
    finite = np.isfinite(want)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return False
    scale = element_scales(np.where(finite, abs(want), 0), dtype) if are_floats else 1
    with np.errstate(all="ignore"):
        gaps, moves = (
            np.where(finite, abs(a - b) / scale, 0) for a, b in ((got, want), (up, down))
        )
    return all(measure(gaps) <= _MARGIN * measure(moves) for measure in (np.max, np.linalg.norm))
