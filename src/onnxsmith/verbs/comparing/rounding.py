"""How far rounding inside a model moves its outputs, which no engine can be held to.

A deep network magnifies the last digits of its sums. In a quantised one, two right engines round a
few values to different steps, and each later quantiser magnifies that.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from onnxsmith.core.composite import Composite
from onnxsmith.core.dtypes import FLOAT32, Array
from onnxsmith.core.evaluator import Evaluator, Sizes
from onnxsmith.core.graph import Node
from onnxsmith.engine.dispatch import Variants
from onnxsmith.runtime.ports import unpack
from onnxsmith.verbs.comparing.differences import NUDGE, Difference, has_floats, tensors_in
from onnxsmith.verbs.comparing.pairing import relative_error
from onnxsmith.verbs.comparing.tolerance import default_tolerance, element_scales

#: A sum's rounding error is that of its terms, which span the steps of a byte.
_STEPS = 128
#: Which values fall the other way is chance, and so is the size of their effect.
_MARGIN = 3
_EXCUSE = "in norm, which rounding inside the model explains"


def excuse_rounding(
    reference: Variants,
    feeds: Mapping[str, Any],
    got: Sequence[Any],
    want: Sequence[Any],
    found: Sequence[Difference],
    tolerance: float | None,
) -> list[Difference]:
    """The differences, without the problems that are no larger than such a move.

    Unless the model is quantised, an output must also be within the tolerance as a whole.
    """
    variant, arrays, _ = reference.select(feeds)
    if variant.graph is None:
        return list(found)
    limit = default_tolerance(FLOAT32) if tolerance is None else tolerance
    limit = np.inf if any(map(_rounds, variant.graph.walk())) else limit

    @cache
    def moved(direction: int) -> list[Any]:
        assert variant.graph is not None
        return unpack(variant.outputs, _Leaning(direction).run(variant.graph, arrays))

    def judged(place: int, item: Difference) -> Difference:
        pair = got[place], want[place]
        if item.problem and _are_alike(*pair) and (error := _error(*pair)) <= limit:
            results = *pair, moved(1)[place], moved(-1)[place]
            if _are_alike(*results) and all(map(_gaps_fit, *map(tensors_in, results))):
                return Difference(item.name, error, excuse=_EXCUSE)
        return item

    return [judged(*item) for item in enumerate(found)]


def _error(got: Any, want: Any) -> float:
    return max(map(relative_error, tensors_in(got), tensors_in(want)))


def _rounds(node: Node) -> bool:
    if isinstance(node.primitive, Composite):
        return any(map(_rounds, node.primitive.body.walk()))
    return node.op == "round"


class _Leaning(Evaluator):
    """Errs by as much as rounding does: one way (1), or just the other way (-1)."""

    def __init__(self, direction: int) -> None:
        super().__init__(seed=0)
        self._lean, self._noise = direction * NUDGE, np.random.default_rng(0)

    def compute(self, node: Node, operands: list[Any], sizes: Sizes) -> Any:
        if node.op == "round" and not node.static:
            (x,) = operands
            # The standard settles an exact tie, so every engine must round it alike.
            operands = [np.where(x % 1 == 0.5, x, x + self._lean * np.maximum(abs(x), _STEPS))]
        result = super().compute(node, operands, sizes)
        if node.op == "matmul" and node.dtype == FLOAT32:
            errors = 2 * self._noise.random(result.shape, np.float32) - 1
            return np.asarray(result * (1 + self._lean * errors))
        return result


def _are_alike(*results: Any) -> bool:
    """Whether they hold numbers, in tensors of the same shapes and types."""
    forms = {tuple((x.shape, x.dtype) for x in tensors_in(result)) for result in results}
    return len(forms) == 1 and all(form and not any(x.hasobject for _, x in form) for form in forms)


def _gaps_fit(got: Array, want: Array, up: Array, down: Array) -> bool:
    """Whether the first two are as close as the last two, at worst and on the whole."""
    if not want.size:
        return True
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
