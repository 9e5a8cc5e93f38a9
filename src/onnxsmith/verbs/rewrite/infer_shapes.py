"""`infer_shapes`: a type and a symbolic shape for every value of a model."""

from __future__ import annotations

import os
from typing import Unpack, overload

import onnx

from onnxsmith import files
from onnxsmith.files.collector import collector_paused
from onnxsmith.options import SizeKeywords, check_keywords
from onnxsmith.options.checks import check_paths, check_tables
from onnxsmith.rewrites.annotate import annotate
from onnxsmith.rewrites.defaults import lists_all_weights, overridable
from onnxsmith.rewrites.editor import Editor
from onnxsmith.verbs.rewrite.destination import returned_or_saved


@overload
def infer_shapes(
    model: files.Source, *, output: None = None, **options: Unpack[SizeKeywords]
) -> onnx.ModelProto: ...


@overload
def infer_shapes(
    model: files.Source, *, output: str | os.PathLike[str], **options: Unpack[SizeKeywords]
) -> None: ...


def infer_shapes(
    model: files.Source,
    *,
    output: str | os.PathLike[str] | None = None,
    **options: Unpack[SizeKeywords],
) -> onnx.ModelProto | None:
    """A copy of the model in which each value has a shape that holds for every valid input.

    A `dim_param` is a formula in Python's syntax over the inputs' own dimensions, such as
    `(h + 1)//2`. `dims` and `shapes` change the inputs first. With `output`, the model is written
    there instead of being returned.
    """
    check_keywords(options, SizeKeywords)
    check_tables(**options)
    check_paths(output=output)
    with collector_paused():
        loaded = files.load(model)
        defaults = [] if lists_all_weights(loaded) else overridable(loaded)
        with Editor(loaded) as editor:
            annotate(editor, overridden=defaults, **options)
        return returned_or_saved(loaded, output)
