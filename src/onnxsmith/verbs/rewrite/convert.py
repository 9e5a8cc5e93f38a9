"""`convert`: the same model at another opset."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any, overload

import onnx
import onnx_ir as ir

from onnxsmith import files
from onnxsmith.operators.interface import DeclaredShape
from onnxsmith.options.checks import as_names, check_paths, check_tables
from onnxsmith.rewrites.conversion import Report, change_opset
from onnxsmith.rewrites.specialise import specialise


@overload
def convert(
    model: files.Source,
    opset: int,
    *,
    without: Iterable[str] = (),
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, DeclaredShape] | None = None,
    values: Mapping[str, Any] | None = None,
    output: None = None,
) -> onnx.ModelProto: ...


@overload
def convert(
    model: files.Source,
    opset: int,
    *,
    without: Iterable[str] = (),
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, DeclaredShape] | None = None,
    values: Mapping[str, Any] | None = None,
    output: str | os.PathLike[str],
) -> None: ...


def convert(
    model: files.Source,
    opset: int,
    *,
    without: Iterable[str] = (),
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, DeclaredShape] | None = None,
    values: Mapping[str, Any] | None = None,
    output: str | os.PathLike[str] | None = None,
) -> onnx.ModelProto | None:
    """A copy of the model at another opset, which gives the same outputs for every valid input.

    Args:
        model: A path, bytes or a `ModelProto`. It is never modified.
        opset: The version of the default domain to reach.
        without: Operators that the result must not use, such as `["Einsum", "Erf"]`.
        dims: Sizes for named dimensions, such as `{"batch": 1}`.
        shapes: Shapes that replace those of inputs.
        values: Inputs to make constants.
        output: Where to write the model, instead of returning it.

    Raises:
        OnnxsmithError: With every node that is in the way, and the nearest opset within reach.
    """
    check_tables(dims=dims, shapes=shapes, values=values)
    check_paths(output=output)
    converted, _ = converted_model(model, opset, without, dims=dims, shapes=shapes, values=values)
    if output is None:
        return files.to_proto(converted)
    files.save(converted, output)
    return None


def converted_model(
    model: files.Source, opset: int, without: Iterable[str] = (), **options: Any
) -> tuple[ir.Model, Report]:
    if isinstance(without, str):
        without = [name.strip() for name in without.split(",") if name.strip()]
    unwanted = frozenset(as_names("without", without) or ())
    loaded = files.load(model)
    specialise(loaded, **options)
    return loaded, change_opset(loaded, opset, unwanted)
