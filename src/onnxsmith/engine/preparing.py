"""From a model and its options to its variants."""

from __future__ import annotations

from typing import Any

from onnxsmith.engine.dispatch import Variants
from onnxsmith.engine.source import Model, Source
from onnxsmith.engine.targets import Progress, open_engine
from onnxsmith.options import CompileKeywords, Options


def prepare(
    model: Model | Source,
    target: str = "cpu",
    *,
    progress: Progress | None = None,
    seed: int | None = None,
    **keywords: Any,
) -> Variants:
    """`compile` for the other verbs. With one `seed`, equal reference graphs draw equal numbers."""
    engine = open_engine(target, Options.check(keywords, CompileKeywords), progress, seed)
    return Variants(model if isinstance(model, Source) else Source(model), engine)


def restore(data: dict[str, Any]) -> Variants:
    """From `Variants.to_data`."""
    engine = open_engine(data["target"], Options.check(data["options"], CompileKeywords))
    engine.adopt(data["engine"])
    return Variants(Source.from_data(data["source"]), engine)
