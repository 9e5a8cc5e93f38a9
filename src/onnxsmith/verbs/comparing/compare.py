"""Whether two models compute the same."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxsmith.engine.preparing import prepare
from onnxsmith.engine.source import Model
from onnxsmith.errors import (
    InputError,
    OnnxsmithError,
    OnnxsmithWarning,
    ResourceError,
    UnsupportedError,
)
from onnxsmith.verbs.comparing.codes import is_quantised_model
from onnxsmith.verbs.comparing.differences import Difference, differences, nearby_results
from onnxsmith.verbs.comparing.layers import one_step_apart
from onnxsmith.verbs.comparing.samples import Scale, run_on_samples
from onnxsmith.verbs.comparing.stepping import Stepper
from onnxsmith.verbs.comparing.ties import untie
from onnxsmith.verbs.comparing.trials import TrialSearch


@dataclass(frozen=True)
class Comparison:
    differences: Sequence[Difference] = ()
    #: Why agreement proves nothing: the first model cannot run, or no inputs bring it to life.
    unchecked: str | None = None
    #: Whether the differences are those of each layer, since the outputs are quantised apart.
    by_layer: bool = False

    @property
    def problems(self) -> list[Difference]:
        return [item for item in self.differences if item.problem]

    @property
    def error(self) -> float:
        return max((item.error for item in self.differences), default=0.0)

    def __str__(self) -> str:
        if self.problems:
            return "; ".join(f"output {item}" for item in self.problems[:3])
        if self.unchecked:
            return f"not checked: {self.unchecked}"
        if self.by_layer:
            return "each layer agrees to within one quantisation step"
        return f"the outputs agree to {self.error:.1e}"


def compare_models(
    original: Model,
    rewritten: Model,
    *,
    given: Mapping[str, Any] | None = None,
    renamed: Mapping[str, str] | None = None,
    scales: Sequence[Scale] = (Scale(2, 16),),
    seed: int = 0,
    **options: Any,
) -> Comparison:
    """Run both on the reference target, with the same inputs and the same random draws.

    The inputs that are not `given` are random. The options (`dims`, `shapes`, `values`, `inputs`,
    `outputs`) and the `renamed` values are those that made the one from the other.
    """
    with warnings.catch_warnings(action="ignore", category=OnnxsmithWarning):
        try:
            first = prepare(original, "reference", seed=seed, **options)
            search = TrialSearch(first, given or {}, seed)
            trials = list(search.run(scales))
        except (UnsupportedError, InputError, ResourceError) as error:
            if given and isinstance(error, InputError):
                raise
            return Comparison(unchecked=str(error))
        names, found, by_layer = [port.name for port in first.first.outputs], [], False
        try:
            second = prepare(rewritten, "reference", seed=seed)
            taken = {port.name for port in second.first.inputs}
            for feeds, expected in trials:
                known = {**first.engine.options.values, **feeds}
                known = {(renamed or {}).get(name, name): x for name, x in known.items()}
                passed = {name: known[name] for name in taken & known.keys()}
                results, nearby = second.run(passed), nearby_results(first.run, feeds)
                own = differences(names, results, expected, nearby=nearby)
                if _has_problem(own):
                    results = untie(first, feeds, results, expected, None)
                    own = differences(names, results, expected, nearby=nearby)
                if _has_problem(own) and not renamed and is_quantised_model(first.source.load()):
                    layers = one_step_apart(Stepper(first), Stepper(second), feeds, passed)
                    own, by_layer = (own, by_layer) if _has_problem(layers) else (layers, True)
                found += own
        except OnnxsmithError as error:
            return Comparison([Difference(names[0], np.inf, f"cannot be computed: {error}")])
    return Comparison(found, search.shortfall, by_layer)


def compare_joined(
    first: Model, second: Model, connected: Mapping[str, str], joined: Model, seed: int
) -> Comparison:
    """Run the two in turn, the second on the `connected` outputs of the first."""
    with warnings.catch_warnings(action="ignore", category=OnnxsmithWarning):
        try:
            whole, *parts = (prepare(x, "reference", seed=seed) for x in (joined, first, second))
            feeds, results = run_on_samples(whole, seed=seed)
        except (UnsupportedError, InputError, ResourceError) as error:
            return Comparison(unchecked=str(error))
        given: list[dict[str, Any]] = []
        for part in parts:
            known = feeds | {
                connected[name]: x
                for done in given
                for name, x in done.items()
                if name in connected
            }
            computed = part.run({port.name: known[port.name] for port in part.first.inputs})
            given.append(dict(zip((port.name for port in part.first.outputs), computed)))
    expected = [*given[1].values(), *(x for name, x in given[0].items() if name not in connected)]
    return Comparison(differences([port.name for port in whole.first.outputs], results, expected))


def _has_problem(found: Sequence[Difference]) -> bool:
    return any(item.problem for item in found)
