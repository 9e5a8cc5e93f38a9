"""`onnxsmith.compile`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from onnxsmith.engine.compiled import CompiledModel
from onnxsmith.engine.preparing import prepare
from onnxsmith.engine.source import Model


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
