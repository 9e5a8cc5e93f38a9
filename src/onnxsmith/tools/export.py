"""Write a model as a folder that works without onnxsmith."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxsmith import files
from onnxsmith.core.tensor import NeedsValueError
from onnxsmith.errors import InputError, UnsupportedError
from onnxsmith.operators import TracedModel, trace_model
from onnxsmith.targets.torch import write_torch
from onnxsmith.tools.folders import filling

#: Each value of `to` -> what writes its files into an empty folder, from the model and a
#: function that traces it with the user's options.
_WRITERS: dict[str, Callable[[ir.Model, Callable[..., TracedModel], Path], None]] = {
    "torch": write_torch,
}


def export(
    model: files.Source,
    folder: str | os.PathLike[str],
    *,
    to: str,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    values: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
) -> list[Path]:
    """Export a model, and return the files written.

    `dims` fixes named sizes, `shapes` sets the shapes of inputs, `values` turns inputs into
    constants, and `outputs` cuts the graph. In a folder that exists, files of the same names are
    replaced and all others stay. After an error the folder is as it was.
    """
    if to not in _WRITERS:
        raise InputError(f"cannot export to {to!r}: choose from {', '.join(map(repr, _WRITERS))}")
    loaded = files.load(model)

    def trace(**more: Any) -> TracedModel:
        try:
            return trace_model(
                loaded, dims=dims, shapes=shapes, values=values, outputs=outputs, **more
            )
        except NeedsValueError as error:
            options = [f"--value {name}=VALUE" for name in error.inputs]
            options += [f"--dim {name}=SIZE" for name in error.symbols]
            advice = f"; an export needs that fixed: {' '.join(options)}" if options else ""
            raise UnsupportedError(f"{error}{advice}") from None

    with filling(Path(folder)) as staging:
        _WRITERS[to](loaded, trace, staging)
        return [Path(folder, name) for name in sorted(os.listdir(staging))]
