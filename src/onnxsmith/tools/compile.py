"""`onnxsmith.compile`."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from onnxsmith.errors import InputError
from onnxsmith.tools.compiled import CompiledModel
from onnxsmith.tools.engines import Engine, Native, Progress, Reference
from onnxsmith.tools.keywords import (
    as_names,
    check_state,
    check_tables,
    check_threads,
    check_weights,
)
from onnxsmith.tools.source import Model, Source
from onnxsmith.tools.stages import Choices
from onnxsmith.tools.variants import Variants


def compile(
    model: Model,
    target: str = "cpu",
    *,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    values: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    state: Mapping[str, str] | None = None,
    weights: str | None = None,
    threads: int | None = None,
    exact: bool = False,
) -> CompiledModel:
    """Make a model ready to run. One build serves every size of its symbolic dimensions.

    Args:
        model: A path, bytes or a `ModelProto`. It is never modified.
        target: "cpu" for native code, or "reference" for NumPy, which needs no C compiler.
        dims: Sizes for named dimensions, such as `{"batch": 1}`.
        shapes: Shapes that replace those of inputs. A name or None leaves a size free.
        values: Inputs to make constants. They are then left out of calls.
        outputs: The names of the values to compute, in place of the model's outputs.
        state: Outputs that become inputs of the next call in a `stream`, such as
            `{"present.*": "past.*"}`. Both are then left out of calls.
        weights: "float16", "int8" or "int4", to compress large matrices and embedding tables.
            It changes the results.
        threads: How many work on one call; by default, the physical cores available.
        exact: Use no method that rounds more than a plain sum, such as Winograd's.
    """
    options: dict[str, Any] = {"dims": dims, "shapes": shapes, "values": values, "outputs": outputs}
    options |= {"state": state, "weights": weights}
    return CompiledModel(prepare(model, target, threads=threads, exact=exact, **options))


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
    """`compile` for the other tools. With one `seed`, equal reference graphs draw equal numbers."""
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
