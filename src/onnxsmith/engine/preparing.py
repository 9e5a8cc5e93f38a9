"""From a model and its options to its variants."""

from __future__ import annotations

import copy
from typing import Any

from onnxsmith.engine.engines import Engine, Native, Progress, Reference
from onnxsmith.engine.keywords import (
    as_names,
    check_state,
    check_tables,
    check_threads,
    check_weights,
)
from onnxsmith.engine.source import Model, Source
from onnxsmith.engine.stages import Choices
from onnxsmith.engine.variants import Variants
from onnxsmith.errors import InputError


def prepare(
    model: Model | Source,
    target: str = "cpu",
    *,
    threads: int | None = None,
    exact: bool = False,
    progress: Progress | None = None,
    seed: int | None = None,
    **options: Any,
) -> Variants:
    """`compile` for the other verbs. With one `seed`, equal reference graphs draw equal numbers."""
    check_threads(threads)
    if target not in ("cpu", "reference"):
        raise InputError(f'the target is "cpu" or "reference", not {target!r}')
    engine: Engine = Reference(seed)
    if target == "cpu":
        engine = Native(threads and int(threads), bool(exact), progress)
    source = model if isinstance(model, Source) else Source(model)
    return Variants(source, engine, _choices(**options))


def restore(data: dict[str, Any]) -> Variants:
    """From `Variants.to_data`."""
    engine = (Native if data["engine"]["target"] == "cpu" else Reference).from_data(data["engine"])
    return Variants(Source.from_data(data["source"]), engine, _choices(**data["choices"]))


def _choices(
    dims: Any = None,
    shapes: Any = None,
    values: Any = None,
    outputs: Any = None,
    state: Any = None,
    weights: Any = None,
) -> Choices:
    tables = {"dims": dims, "shapes": shapes, "values": values}
    check_tables(**tables)
    if (outputs := as_names("outputs", outputs)) == []:
        raise InputError("outputs must list one name or more")
    # Variants are built later, from what these are now.
    dims, shapes, values = (copy.deepcopy(dict(table or {})) for table in tables.values())
    state, weights = check_state(state), check_weights(weights)
    return Choices(dims, shapes, values, outputs, state=state, weights=weights)
