"""How far compressed weights and narrower arithmetic move a model's outputs."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnxsmith.engine.preparing import prepare
from onnxsmith.engine.source import Model
from onnxsmith.errors import (
    BuildError,
    InputError,
    OnnxsmithWarning,
    ResourceError,
    UnsupportedError,
)
from onnxsmith.options import LOSSY
from onnxsmith.verbs.comparing.compare import Comparison
from onnxsmith.verbs.comparing.differences import differences
from onnxsmith.verbs.comparing.samples import run_on_samples
from onnxsmith.verbs.comparing.tolerance import largest_magnitude


@dataclass(frozen=True, kw_only=True)
class Drift(Comparison):
    #: The options that caused it.
    causes: Sequence[str]


def drift_of_call(
    model: Model, feeds: Mapping[str, Any], results: Sequence[Any], **options: Any
) -> Drift:
    """Compares the results of a call with those that the same options give without `LOSSY`."""
    causes = _causes(options)
    options |= dict.fromkeys(causes)
    with warnings.catch_warnings(action="ignore", category=OnnxsmithWarning):
        try:
            plain = prepare(model, **options)
            expected = plain.run(feeds)
        except (InputError, ResourceError) as error:
            return Drift(unchecked=str(error), causes=causes)
    names = [port.name for port in plain.first.outputs]
    return Drift(differences(names, results, expected, scales=largest_magnitude), causes=causes)


def drift_on_samples(model: Model, **options: Any) -> Drift:
    """The same for random inputs. Only `precision` needs a build, which is for this processor."""
    options |= {"target": "cpu" if options.get("precision") else "reference", "seed": 0}
    with warnings.catch_warnings(action="ignore", category=OnnxsmithWarning):
        try:
            feeds, results = run_on_samples(prepare(model, **options))
        except (BuildError, InputError, ResourceError, UnsupportedError) as error:
            return Drift(unchecked=str(error), causes=_causes(options))
    return drift_of_call(model, feeds, results, **options)


def _causes(options: Mapping[str, Any]) -> list[str]:
    return [name for name in LOSSY if options.get(name)]
