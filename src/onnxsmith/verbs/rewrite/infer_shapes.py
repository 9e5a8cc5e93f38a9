"""`infer_shapes`: a type and a symbolic shape for every value of a model."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import overload

import onnx

from onnxsmith import files
from onnxsmith.files.collector import collector_paused
from onnxsmith.operators.interface import DeclaredShape
from onnxsmith.options.checks import check_paths, check_tables
from onnxsmith.rewrites.annotate import annotate
from onnxsmith.rewrites.defaults import lists_all_weights, overridable
from onnxsmith.rewrites.editor import Editor


@overload
def infer_shapes(
    model: files.Source,
    *,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, DeclaredShape] | None = None,
    output: None = None,
) -> onnx.ModelProto: ...


@overload
def infer_shapes(
    model: files.Source,
    *,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, DeclaredShape] | None = None,
    output: str | os.PathLike[str],
) -> None: ...


def infer_shapes(
    model: files.Source,
    *,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, DeclaredShape] | None = None,
    output: str | os.PathLike[str] | None = None,
) -> onnx.ModelProto | None:
    """A copy of the model in which each value has a shape that holds for every valid input.

    A `dim_param` is a formula in Python's syntax over the inputs' own dimensions, such as
    `(h + 1)//2`. `dims` and `shapes` change the inputs first. With `output`, the model is written
    there instead of being returned.
    """
    check_tables(dims=dims, shapes=shapes)
    check_paths(output=output)
    with collector_paused():
        loaded = files.load(model)
        defaults = [] if lists_all_weights(loaded) else overridable(loaded)
        with Editor(loaded) as editor:
            annotate(editor, dims=dims, shapes=shapes, overridden=defaults)
        if output is None:
            return files.to_proto(loaded)
    files.save(loaded, output)
    return None
