"""`simplify`: a smaller model that computes the same."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, Unpack, overload

import onnx
import onnx_ir as ir

from onnxsmith import files
from onnxsmith.operators.interface import DeclaredShape
from onnxsmith.options import CutKeywords
from onnxsmith.options.checks import as_names, check_paths
from onnxsmith.rewrites.cutting import cut
from onnxsmith.rewrites.fitting import simplify_within
from onnxsmith.rewrites.specialise import specialise
from onnxsmith.verbs.rewrite.destination import returned_or_saved
from onnxsmith.verbs.rewrite.limits import LimitKeywords, part_keywords, read_limits


class Keywords(CutKeywords, LimitKeywords):
    pass


@overload
def simplify(
    model: files.Source, *, output: None = None, **options: Unpack[Keywords]
) -> onnx.ModelProto: ...


@overload
def simplify(
    model: files.Source, *, output: str | os.PathLike[str], **options: Unpack[Keywords]
) -> None: ...


def simplify(
    model: files.Source,
    *,
    output: str | os.PathLike[str] | None = None,
    **options: Unpack[Keywords],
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
    limits, interface = part_keywords(options, Keywords)
    check_paths(output=output)
    loaded = files.load(model)
    bounds = read_limits(loaded, **limits)
    set_interface(loaded, **interface)
    simplify_within(loaded, bounds)
    return returned_or_saved(loaded, output)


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
