"""How far two results are apart, and whether two models compute the same."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxsmith.errors import InputError, OnnxsmithError, OnnxsmithWarning, UnsupportedError
from onnxsmith.tools.comparing.samples import Scale, run_on_samples
from onnxsmith.tools.compile import prepare
from onnxsmith.tools.source import Model

#: As a share of the largest expected magnitude. A type that is not listed is a narrower float.
_TOLERANCES = {"float64": 1e-5, "float32": 1e-3, "float16": 1e-2, "bfloat16": 5e-2}
_COARSEST = 0.25
#: An output that is all rounding error has no magnitude to measure against.
_NOISE = 1e-7


@dataclass(frozen=True)
class Difference:
    name: str
    #: The greatest absolute difference, as a share of the largest expected magnitude.
    error: float
    #: What is wrong, if it is more than rounding.
    problem: str | None = None

    def __str__(self) -> str:
        return f"{self.name!r} {self.problem or f'agrees to {self.error:.1e}'}"


@dataclass(frozen=True)
class Comparison:
    differences: Sequence[Difference] = ()
    #: Why nothing was compared: the first model cannot be run on random inputs.
    unchecked: str | None = None

    @property
    def problems(self) -> list[Difference]:
        return [item for item in self.differences if item.problem]

    @property
    def error(self) -> float:
        return max((item.error for item in self.differences), default=0.0)

    def __str__(self) -> str:
        if self.unchecked:
            return f"not checked: {self.unchecked}"
        if self.problems:
            return "; ".join(f"output {item}" for item in self.problems[:3])
        return f"the outputs agree to {self.error:.1e}"


def compare_models(
    original: Model,
    rewritten: Model,
    *,
    inputs: Mapping[str, Any] | None = None,
    scales: Iterable[Scale] = (Scale(2, 16),),
    seed: int = 0,
    **options: Any,
) -> Comparison:
    """Run both on the reference target, with the same inputs and the same random draws.

    What `inputs` lacks is random.
    The options (`dims`, `shapes`, `values`, `outputs`) are those that made the one from the other.
    """
    with warnings.catch_warnings(action="ignore", category=OnnxsmithWarning):
        try:
            first = prepare(original, "reference", seed=seed, **options)
            trials = [run_on_samples(first, inputs, seed, scale) for scale in scales]
        except (UnsupportedError, InputError) as error:
            if inputs and isinstance(error, InputError):
                raise
            return Comparison(unchecked=str(error))
        names = [port.name for port in first.first.outputs]
        try:
            second = prepare(rewritten, "reference", seed=seed)
            taken = {port.name for port in second.first.inputs}
            results = [
                second.run(_only(taken, {**first.first.choices.values, **feeds}))
                for feeds, _ in trials
            ]
        except OnnxsmithError as error:
            return Comparison([Difference(names[0], np.inf, f"cannot be computed: {error}")])
    pairs = zip(results, (expected for _, expected in trials))
    return Comparison([item for got, want in pairs for item in differences(names, got, want)])


def differences(
    names: Sequence[str], got: Sequence[Any], want: Sequence[Any], tolerance: float | None = None
) -> list[Difference]:
    """One for each output."""
    if len(got) != len(want):
        return [Difference(names[0], np.inf, f"is one of {len(got)} outputs, not of {len(want)}")]
    return [Difference(name, *_measure(a, b, tolerance)) for name, a, b in zip(names, got, want)]


def _only(names: set[str], feeds: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in feeds.items() if name in names}


def _measure(got: Any, want: Any, tolerance: float | None) -> tuple[float, str | None]:
    if any(isinstance(got, kind) != isinstance(want, kind) for kind in (list, dict, type(None))):
        return np.inf, f"is {type(got).__name__}, not {type(want).__name__}"
    if want is None:
        return 0.0, None
    if isinstance(want, dict):
        if got.keys() != want.keys():
            return np.inf, "has other keys"
        got, want = (np.array([side[key] for key in want], np.float32) for side in (got, want))
    if not isinstance(want, list):
        return _measure_tensor(np.asarray(got), np.asarray(want), tolerance)
    if len(got) != len(want):
        return np.inf, f"has {len(got)} elements, not {len(want)}"
    found = [_measure(*pair, tolerance) for pair in zip(got, want)]
    return max(found, key=lambda item: (item[1] is not None, item[0]), default=(0.0, None))


def _measure_tensor(got: Any, want: Any, tolerance: float | None) -> tuple[float, str | None]:
    if got.shape != want.shape:
        return np.inf, f"has shape {list(got.shape)}, not {list(want.shape)}"
    if got.dtype != want.dtype:
        return np.inf, f"has type {got.dtype}, not {want.dtype}"
    if "float" not in want.dtype.name:
        wrong = int(np.count_nonzero(got != want))
        return (np.inf, f"differs in {wrong} of {want.size} elements") if wrong else (0.0, None)
    if tolerance is None:
        tolerance = _TOLERANCES.get(want.dtype.name, _COARSEST)
    got, want = got.astype(np.float64), want.astype(np.float64)
    finite = np.isfinite(want) & np.isfinite(got)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return np.inf, "has NaN or infinity in other places"
    gap, largest = (np.abs(x).max(initial=0) for x in (got[finite] - want[finite], want[finite]))
    error = float(gap / max(largest, _NOISE))
    if gap <= tolerance * largest + _NOISE:
        return error, None
    return error, f"is off by up to {gap:.3g}, on values up to {largest:.3g}"
