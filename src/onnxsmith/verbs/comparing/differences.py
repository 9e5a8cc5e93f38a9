"""How far two results are apart."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from onnxsmith.core.dtypes import Array, DType
from onnxsmith.errors import OnnxsmithError
from onnxsmith.verbs.comparing.tolerance import (
    ABSOLUTE_ERROR,
    default_tolerance,
    element_scales,
    float_info,
)

Judge: TypeAlias = Callable[[Mapping[str, Any]], Sequence[Any]]
Scales: TypeAlias = Callable[[Array, DType], Array]

#: About what rounding adds up to in a deep network, as a share of each value.
NUDGE = 2.0**-18
_NUDGES = 2


@dataclass(frozen=True)
class Difference:
    name: str
    #: The greatest difference of an element, as a share of that element's scale.
    error: float
    #: What is wrong, if it is more than rounding.
    problem: str | None = None
    #: Why an error beyond the tolerance is no problem.
    excuse: str | None = None

    def __str__(self) -> str:
        return f"{self.name!r} {self.problem or f'agrees to {self.error:.1e}'}"


def differences(
    names: Sequence[str],
    got: Sequence[Any],
    want: Sequence[Any],
    tolerance: float | None = None,
    *,
    scales: Scales = element_scales,
    nearby: Callable[[], Sequence[Sequence[Any]]] = list,
) -> list[Difference]:
    """One for each output. `nearby` is called only if floats differ."""
    if len(got) != len(want):
        return [Difference(names[0], np.inf, f"is one of {len(got)} outputs, not of {len(want)}")]

    def measure(index: int) -> tuple[float, str | None]:
        if problem := _mismatch(got[index], want[index]):
            return np.inf, problem

        @cache
        def others() -> list[list[Array]]:
            alike = (x[index] for x in nearby() if not _mismatch(x[index], want[index]))
            return [list(tensors_in(x)) for x in alike]

        def one(at: int, a: Array, b: Array) -> tuple[float, str | None]:
            return _measure(a, b, tolerance, scales, lambda: [x[at] for x in others()])

        pairs = enumerate(zip(tensors_in(got[index]), tensors_in(want[index])))
        found = (one(at, *pair) for at, pair in pairs)
        return max(found, key=lambda item: (item[1] is not None, item[0]), default=(0.0, None))

    return [Difference(name, *measure(index)) for index, name in enumerate(names)]


def nearby_results(judge: Judge, feeds: Mapping[str, Any]) -> Callable[[], list[Sequence[Any]]]:
    """On demand, the judge's results for inputs that are off by no more than rounding.

    Where they differ, the result is itself rounding error, and no engine can be held to it.
    """

    @cache
    def results() -> list[Sequence[Any]]:
        generator, found = np.random.default_rng(0), []
        for _ in range(_NUDGES):
            nudged = {name: _nudged(value, generator) for name, value in feeds.items()}
            if any(nudged[name] is not feeds[name] for name in feeds):
                with suppress(OnnxsmithError):
                    found.append(judge(nudged))
        return found

    return results


def alike_in_type(got: Any, want: Any) -> tuple[Any, Any]:
    """Floats of two types, both in the wider."""
    if not (has_floats(got) and has_floats(want)) or got.dtype == want.dtype:
        return got, want
    wide = np.float64 if np.float64 in (got.dtype, want.dtype) else np.float32
    return got.astype(wide), want.astype(wide)


def tensors_in(value: Any) -> Iterator[Array]:
    """Those of a sequence, of an optional, or the values of a map in the order of its keys."""
    if isinstance(value, list):
        for item in value:
            yield from tensors_in(item)
    elif isinstance(value, dict):
        values = np.array([value[key] for key in sorted(value)])
        yield values.astype(np.float32) if values.dtype.kind == "f" else values
    elif value is not None:
        yield np.asarray(value)


def has_floats(value: Any) -> bool:
    return isinstance(value, np.ndarray) and "float" in value.dtype.name


def _nudged(value: Any, generator: np.random.Generator) -> Any:
    if not has_floats(value):
        return value
    step = max(NUDGE, float(float_info(value.dtype).eps))
    wide = value.astype(np.float64)
    with np.errstate(all="ignore"):
        moved = wide * (1 + generator.uniform(-step, step, value.shape))
        # A whole number may be a category or a count.
        return np.where(wide == np.round(wide), wide, moved).astype(value.dtype)


def _mismatch(got: Any, want: Any) -> str | None:
    """How the two differ in anything but their elements."""
    if any(isinstance(got, kind) != isinstance(want, kind) for kind in (list, dict, type(None))):
        return f"is {type(got).__name__}, not {type(want).__name__}"
    if want is None:
        return None
    if isinstance(want, dict):
        return None if got.keys() == want.keys() else "has other keys"
    if isinstance(want, list):
        if len(got) != len(want):
            return f"has {len(got)} elements, not {len(want)}"
        return next(filter(None, map(_mismatch, got, want)), None)
    got, want = np.asarray(got), np.asarray(want)
    if got.shape != want.shape:
        return f"has shape {list(got.shape)}, not {list(want.shape)}"
    return None if got.dtype == want.dtype else f"has type {got.dtype}, not {want.dtype}"


def _measure(
    got: Array,
    want: Array,
    tolerance: float | None,
    scales: Scales,
    nearby: Callable[[], list[Array]],
) -> tuple[float, str | None]:
    if not has_floats(want):
        wrong = int(np.count_nonzero(got != want))
        return (np.inf, f"differs in {wrong} of {want.size} elements") if wrong else (0.0, None)
    dtype = want.dtype
    tolerance = default_tolerance(dtype) if tolerance is None else tolerance
    got, want = got.astype(np.float64), want.astype(np.float64)
    finite = np.isfinite(want) & np.isfinite(got)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return np.inf, "has NaN or infinity in other places"

    def gaps_of(x: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.where(finite, np.abs(x.astype(np.float64) - want), 0)

    if not (gaps := gaps_of(got)).any():
        return 0.0, None
    magnitudes = np.where(finite, np.abs(want), 0)
    scale = scales(magnitudes, dtype)
    if tolerance and (gaps > tolerance * scale).any():
        noise = _noise(list(map(gaps_of, nearby())), magnitudes, scale, tolerance)
        scale = np.maximum(scale, noise / tolerance)
    with np.errstate(over="ignore"):
        errors = gaps / scale
    worst = np.unravel_index(np.argmax(errors), errors.shape)
    if errors[worst] <= tolerance:
        return float(errors[worst]), None
    count = f"{np.count_nonzero(errors > tolerance)} of {want.size} elements"
    place = f"at {list(map(int, worst))} it" if worst else "it"
    return float(
        errors[worst]
    ), f"is off in {count}: {place} is {got[worst]:.7g}, not {want[worst]:.7g}"


def _noise(moves: list[Array], magnitudes: Array, scale: Array, tolerance: float) -> Array:
    """How much of each element is rounding error, to judge by how it moved with the inputs."""
    move = np.max([np.zeros(scale.shape), *moves], axis=0)
    ceiling = tolerance * magnitudes.max() + ABSOLUTE_ERROR  # More than that is a jump.
    unsteady = move[(move > tolerance * scale) & (move <= ceiling)]
    noise = min(4 * unsteady.max(initial=0), ceiling)
    # Rounding may by chance give the same twice, but it gives no small and smooth change.
    is_steady = np.where(move == 0, magnitudes > noise, move < tolerance * scale / 10)
    return np.where(is_steady, 0, noise)
