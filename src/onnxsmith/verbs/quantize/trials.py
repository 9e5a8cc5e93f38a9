"""Runs drafts of a model on samples: to observe its values, and to measure its error."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from onnxsmith import files
from onnxsmith.core.dtypes import FLOAT64, Array, is_float
from onnxsmith.engine.dispatch import Variants
from onnxsmith.engine.preparing import prepare
from onnxsmith.errors import OnnxsmithWarning
from onnxsmith.rewrites.quantize import Scheme, with_switches
from onnxsmith.verbs.quantize.samples import Sample
from onnxsmith.verbs.rewrite.checked import draft_file

#: Is told what is being done, how many steps of it are over, and how many there are.
Progress: TypeAlias = Callable[[str, int, int], None]

#: A larger draft goes through a file, whose weights are mapped and not copied.
_MOST_IN_MEMORY = 1 << 30
#: Ranking takes a run for each layer and sample.
_RANKING_SAMPLES = 4


@dataclass
class Trials:
    target: str
    progress: Progress
    calibration: Sequence[Sample]
    held_out: Sequence[Sample]

    @contextmanager
    def _built(self, model: ir.Model, outputs: Sequence[str] | None = None) -> Iterator[Variants]:
        self.progress("compiling", 0, 0)
        with draft_file() as draft:
            if is_large := files.stored_bytes(model) > _MOST_IN_MEMORY:
                files.save(model, draft, external=True)
            with warnings.catch_warnings(action="ignore", category=OnnxsmithWarning):
                built = prepare(
                    draft if is_large else files.to_proto(model),
                    self.target,
                    outputs=outputs,
                    progress=lambda phase: None,
                )
            yield built

    def observe(
        self, model: ir.Model, names: Sequence[str], share: float = 1
    ) -> Iterator[dict[str, Array]]:
        count = len(self.calibration)
        chosen = sorted(np.random.default_rng(0).permutation(count)[: math.ceil(share * count)])
        with self._built(model, names) as built:
            for done, at in enumerate(chosen):
                self.progress("calibrating", done, len(chosen))
                yield dict(zip(names, _run(built, self.calibration[at])))

    def errors(self, scheme: Scheme) -> Callable[[ir.Model], float]:
        """What measures a quantised model against the float one, on the samples kept out."""
        with self._built(scheme.model) as built:
            expected = [_run(built, sample) for sample in self.held_out]

        def measure(model: ir.Model) -> float:
            with self._built(model) as built:
                self.progress("measuring", 0, 0)
                return relative_error((_run(built, x) for x in self.held_out), expected)

        return measure

    def rank(self, scheme: Scheme) -> dict[str, float]:
        """The error of the outputs with each layer quantised alone, greatest first."""
        names, samples, errors = list(scheme.methods), self.held_out[:_RANKING_SAMPLES], {}
        model, switches = with_switches(scheme, names)
        with self._built(model) as built:

            def results(chosen: int) -> Iterator[list[Any]]:
                flags = {switches: np.arange(len(names)) == chosen}
                return (_run(built, sample, flags) for sample in samples)

            expected = list(results(-1))
            for at, name in enumerate(names):
                self.progress("ranking layers", at, len(names))
                errors[name] = relative_error(results(at), expected)
        return dict(sorted(errors.items(), key=lambda item: -item[1]))


def _run(built: Variants, sample: Sample, more: dict[str, Array] | None = None) -> list[Any]:
    with sample.opened() as feeds:
        return built.run({**feeds, **(more or {})})


def relative_error(results: Iterator[list[Any]], expected: Sequence[list[Any]]) -> float:
    """The norm of the difference over the norm of the expected, for the float output that is worst.

    A model without one is judged by the share of its outputs' elements that change.
    """
    sums = np.sum([list(map(_squares, got, wanted)) for got, wanted in zip(results, expected)], 0)
    floats, others = (sums[:, at : at + 2] for at in (0, 2))
    with np.errstate(all="ignore"):
        ratios = (
            np.sqrt(floats[:, 0] / floats[:, 1]) if floats.any() else others[:, 0] / others[:, 1]
        )
    return float(np.nan_to_num(ratios, nan=0, posinf=np.inf).max())


def _squares(got: Any, wanted: Any) -> Array:
    """The sums of squares of the error and of the expected; and for no floats, two counts."""
    if isinstance(wanted, dict):
        got, wanted = (np.array(list(x.values())) for x in (got, wanted))
    if isinstance(wanted, list) and len(got) == len(wanted):
        return sum(map(_squares, got, wanted), np.zeros(4))
    if not isinstance(wanted, np.ndarray):
        return np.array([0, 0, got is not wanted, 1])
    fits = np.shape(got) == wanted.shape
    if not is_float(wanted.dtype):
        return np.array([0, 0, (got != wanted).sum() if fits else wanted.size, wanted.size])
    finite = np.isfinite(wanted)
    exact = wanted[finite].astype(FLOAT64)
    errors = np.nan_to_num(got[finite].astype(FLOAT64) - exact, nan=np.inf) if fits else exact
    return np.array([errors @ errors, exact @ exact, 0, 0])
