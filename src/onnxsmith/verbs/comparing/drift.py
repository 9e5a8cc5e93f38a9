"""How far compressing a model's weights moves its outputs."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from onnxsmith.engine.preparing import prepare
from onnxsmith.engine.source import Model
from onnxsmith.errors import InputError, OnnxsmithWarning, ResourceError, UnsupportedError
from onnxsmith.verbs.comparing.compare import Comparison
from onnxsmith.verbs.comparing.differences import differences
from onnxsmith.verbs.comparing.samples import run_on_samples
from onnxsmith.verbs.comparing.tolerance import largest_magnitude


def drift_of_call(
    model: Model, feeds: Mapping[str, Any], results: Sequence[Any], **options: Any
) -> Comparison:
    """Compares the results of a call with those that the same options give without `weights`."""
    options["weights"] = None
    with warnings.catch_warnings(action="ignore", category=OnnxsmithWarning):
        try:
            plain = prepare(model, **options)
            expected = plain.run(feeds)
        except (InputError, ResourceError) as error:
            return Comparison(unchecked=str(error))
    names = [port.name for port in plain.first.outputs]
    return Comparison(differences(names, results, expected, scales=largest_magnitude))


def drift_on_samples(model: Model, **options: Any) -> Comparison:
    """The same for random inputs, on the reference target, which needs no C compiler."""
    options |= {"target": "reference", "seed": 0}
    with warnings.catch_warnings(action="ignore", category=OnnxsmithWarning):
        try:
            feeds, results = run_on_samples(prepare(model, **options))
        except (InputError, ResourceError, UnsupportedError) as error:
            return Comparison(unchecked=str(error))
    return drift_of_call(model, feeds, results, **options)
