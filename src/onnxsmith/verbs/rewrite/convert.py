"""`convert`: the same model at another opset, or with other operators."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Unpack, overload

import onnx
import onnx_ir as ir

from onnxsmith import files
from onnxsmith.errors import InputError
from onnxsmith.options import InputKeywords
from onnxsmith.options.checks import check_paths
from onnxsmith.rewrites.conversion import Report, check_opset
from onnxsmith.rewrites.fitting import convert_model
from onnxsmith.rewrites.specialise import specialise
from onnxsmith.verbs.rewrite.destination import returned_or_saved
from onnxsmith.verbs.rewrite.limits import LimitKeywords, part_keywords, read_limits


class Keywords(InputKeywords, LimitKeywords):
    pass


@overload
def convert(
    model: files.Source,
    opset: int | None = None,
    *,
    output: None = None,
    **options: Unpack[Keywords],
) -> onnx.ModelProto: ...


@overload
def convert(
    model: files.Source,
    opset: int | None = None,
    *,
    output: str | os.PathLike[str],
    **options: Unpack[Keywords],
) -> None: ...


def convert(
    model: files.Source,
    opset: int | None = None,
    *,
    output: str | os.PathLike[str] | None = None,
    **options: Unpack[Keywords],
) -> onnx.ModelProto | None:
    """A copy of the model at another opset, which gives the same outputs for every valid input.

    Args:
        model: A path, bytes or a `ModelProto`. It is never modified.
        opset: The version of the default domain to reach. By default the model keeps its own.
        only: The operators that the result may use, or a file that lists them.
        without: Operators that the result must not use, such as `["Einsum", "Erf"]`.
        max_rank: The most axes that a tensor may have.
        dims: Sizes for named dimensions, such as `{"batch": 1}`.
        shapes: Shapes that replace those of inputs.
        values: Inputs to make constants.
        output: Where to write the model, instead of returning it.

    Raises:
        OnnxsmithError: With every node that is in the way, and the nearest opset within reach.
    """
    limits, interface = part_keywords(options, Keywords)
    check_paths(output=output)
    converted, _ = converted_model(model, opset, limits, **interface)
    return returned_or_saved(converted, output)


def converted_model(
    model: files.Source, opset: int | None, limits: Mapping[str, Any], **options: Any
) -> tuple[ir.Model, Report]:
    loaded = files.load(model)
    bounds = read_limits(loaded, **limits)
    if opset is None and not bounds:
        raise InputError("say what to convert to: an opset, only, without or max_rank")
    opset = None if opset is None else check_opset(opset)
    specialise(loaded, **options)
    return loaded, convert_model(loaded, opset, bounds)
