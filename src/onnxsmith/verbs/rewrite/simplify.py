"""`simplify`: a smaller model that computes the same."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, overload

import onnx
import onnx_ir as ir

from onnxsmith import files
from onnxsmith.operators.interface import DeclaredShape
from onnxsmith.options.checks import as_names, check_paths, check_tables
from onnxsmith.rewrites.cutting import cut
from onnxsmith.rewrites.fitting import simplify_within
from onnxsmith.rewrites.specialise import specialise
from onnxsmith.verbs.rewrite.limits import Operators, read_limits


@overload
def simplify(
    model: files.Source,
    *,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, DeclaredShape] | None = None,
    values: Mapping[str, Any] | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    only: Operators | None = None,
    without: Operators | None = None,
    max_rank: int | None = None,
    output: None = None,
) -> onnx.ModelProto: ...


@overload
def simplify(
    model: files.Source,
    *,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, DeclaredShape] | None = None,
    values: Mapping[str, Any] | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    only: Operators | None = None,
    without: Operators | None = None,
    max_rank: int | None = None,
    output: str | os.PathLike[str],
) -> None: ...


def simplify(
    model: files.Source,
    *,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, DeclaredShape] | None = None,
    values: Mapping[str, Any] | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    only: Operators | None = None,
    without: Operators | None = None,
    max_rank: int | None = None,
    output: str | os.PathLike[str] | None = None,
) -> onnx.ModelProto | None:
    """A copy of the model with fewer nodes, at the same opset and valid for the same inputs.

    Args:
        model: A path, bytes or a `ModelProto`. It is never modified.
        dims: Sizes for named dimensions, such as `{"batch": 1}`.
        shapes: Shapes that replace those of inputs. A name or None leaves a size free.
        values: Inputs to make constants.
        inputs: The names of values that become inputs. What computes them is cut off.
        outputs: The names of the values to compute, in place of the model's outputs.
        only, without, max_rank: Limits for the result, as in `convert`.
        output: A path to write the result to, instead of returning it. Needed past 2 GB.
    """
    check_tables(dims=dims, shapes=shapes, values=values)
    check_paths(output=output)
    loaded = files.load(model)
    limits = read_limits(loaded, only, without, max_rank)
    set_interface(loaded, dims, shapes, values, inputs, outputs)
    simplify_within(loaded, limits)
    if output is None:
        return files.to_proto(loaded)
    files.save(loaded, output)
    return None


def set_interface(
    model: ir.Model,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, DeclaredShape] | None = None,
    values: Mapping[str, Any] | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
) -> None:
    """Settle what the model takes and gives, in place. `shapes` may name new inputs too."""
    starts, ends = as_names("inputs", inputs) or [], as_names("outputs", outputs) or []
    new = set(starts).difference(value.name for value in model.graph.inputs)
    before = {name: shape for name, shape in (shapes or {}).items() if name not in new}
    after = {name: shape for name, shape in (shapes or {}).items() if name in new}
    specialise(model, dims, before, values)
    if starts or ends:
        cut(model, starts, ends)
        specialise(model, shapes=after)
