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
from onnxsmith.verbs.comparing.differences import Difference, differences, nearby_results
from onnxsmith.verbs.comparing.samples import Scale
from onnxsmith.verbs.comparing.trials import TrialSearch


@dataclass(frozen=True)
class Comparison:
    differences: Sequence[Difference] = ()
    #: Why agreement proves nothing: the first model cannot run, or no inputs bring it to life.
    unchecked: str | None = None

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
        return f"the outputs agree to {self.error:.1e}"


def compare_models(
    original: Model,
    rewritten: Model,
    *,
    inputs: Mapping[str, Any] | None = None,
    scales: Sequence[Scale] = (Scale(2, 16),),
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
            search = TrialSearch(first, inputs or {}, seed)
            trials = list(search.run(scales))
        except (UnsupportedError, InputError, ResourceError) as error:
            if inputs and isinstance(error, InputError):
                raise
            return Comparison(unchecked=str(error))
        names, found = [port.name for port in first.first.outputs], []
        try:
            second = prepare(rewritten, "reference", seed=seed)
            taken = {port.name for port in second.first.inputs}
            for feeds, expected in trials:
                given = {**first.engine.options.values, **feeds}
                results = second.run({name: given[name] for name in taken & given.keys()})
                found += differences(
                    names, results, expected, nearby=nearby_results(first.run, feeds)
                )
        except OnnxsmithError as error:
            return Comparison([Difference(names[0], np.inf, f"cannot be computed: {error}")])
    return Comparison(found, search.shortfall)
