"""Upsample, Resize, and the operators that sample between pixels."""

from __future__ import annotations

import numpy as np

from onnxsmith.core.dtypes import FLOAT32, Array
from onnxsmith.opsets.changes import (
    AttributeAdded,
    AttributeBecameInput,
    Rewritten,
    Succeeded,
    ValuesAdded,
    ValuesRenamed,
)
from onnxsmith.opsets.draft import Draft
from onnxsmith.opsets.history.tensors import spread

_COORDINATES = "coordinate_transformation_mode"
_ROI, _SCALES, _SIZES = 1, 2, 3


def _image_scales_up(draft: Draft) -> None:
    if "scales" not in draft.attributes:  # Some exporters wrote the later form early.
        scales = draft.required("height_scale"), draft.required("width_scale")
        draft.attributes["scales"] = (1.0, 1.0, *scales)


def _image_scales_down(draft: Draft) -> None:
    scales = draft.pop("scales")
    if len(scales) != 4 or scales[:2] != (1, 1):
        draft.refuse("scaling other than height and width needs opset 7")
    draft.attributes.update(height_scale=scales[2], width_scale=scales[3])


def _only_enlarging_down(draft: Draft) -> None:
    if (draft.constant(1) < 1).any():
        draft.refuse("a scale below 1 needs opset 10")


def _coordinates_up(draft: Draft) -> None:
    """Position i came from i / scale: the pixel below that when enlarging, else the one above."""
    draft.attributes[_COORDINATES] = "asymmetric"
    scales = draft.known(1)
    if draft.get("mode") == "nearest":
        if draft.original.op_type == "Upsample" or (scales is not None and (scales >= 1).all()):
            draft.attributes["nearest_mode"] = "floor"
        elif scales is not None and (scales <= 1).all():
            draft.attributes["nearest_mode"] = "ceil"
        else:
            one = np.ones((), FLOAT32)
            if scales is None:
                down, up = (draft.emit(name, draft.inputs[1], one) for name in ("Min", "Max"))
            else:
                down, up = np.minimum(scales, one), np.maximum(scales, one)
            shrink = {**draft.attributes, "nearest_mode": "ceil"}
            draft.inputs = [draft.emit("Resize", draft.inputs[0], None, down, **shrink), up]
            draft.attributes["nearest_mode"] = "floor"
    draft.inputs.insert(_ROI, np.zeros(0, FLOAT32))


def _exact_scales(draft: Draft) -> Array:
    """The scales that stand for `sizes`, if float32 holds them exactly."""
    shape, sizes = draft.shape(), draft.result_shape() or draft.constant(_SIZES).tolist()
    scales = []
    for old, new in zip(shape, sizes):
        known = isinstance(old, int) and isinstance(new, int) and old
        scale = 1.0 if old == new else new / old if known else np.nan  # type: ignore[operator]
        if float(np.float32(scale)) != scale:
            draft.refuse("the input sizes needs opset 11")
        scales.append(scale)
    return np.array(scales, FLOAT32)


def _coordinates_down(draft: Draft) -> None:
    if not draft.is_blank(_SIZES):
        draft.inputs[_SCALES:] = [_exact_scales(draft)]
    mode, coordinates, rounding = map(draft.get, ("mode", _COORDINATES, "nearest_mode"))
    if mode == "nearest":
        scales = draft.constant(_SCALES)
        if coordinates == "asymmetric":
            one_way = (scales >= 1 if rounding == "floor" else scales <= 1).all()
            same = bool(one_way) and rounding in ("floor", "ceil")
        else:
            centred = coordinates in ("half_pixel", "pytorch_half_pixel")
            same = centred and rounding.startswith("round") and not (scales % 1).any()
    else:
        same = mode == "linear" and coordinates == "asymmetric"
    if not same:
        draft.refuse(f"{mode} resizing with {coordinates} coordinates needs opset 11")
    draft.attributes = {"mode": mode}
    draft.inputs = [draft.inputs[0], draft.inputs[_SCALES]]


def _optional_inputs_up(draft: Draft) -> None:
    """An unused input was an empty tensor, and one more coordinate mode existed."""
    for position in (_ROI, _SCALES):
        if draft.is_blank(position):
            draft.set_input(position, None)
    if draft.get(_COORDINATES) != "tf_half_pixel_for_nn":
        return
    # It lies half a pixel beyond half_pixel, which another rounding can make up for.
    shifted = {"floor": "round_prefer_ceil", "round_prefer_floor": "ceil"}
    if draft.get("mode") == "nearest" and (rounding := shifted.get(draft.get("nearest_mode"))):
        draft.attributes.update({_COORDINATES: "half_pixel", "nearest_mode": rounding})
    else:
        draft.leave_to_definition("tf_half_pixel_for_nn ends with opset 12")


def _optional_inputs_down(draft: Draft) -> None:
    for position in (_ROI, _SCALES):
        if draft.input(position) is None:
            draft.set_input(position, np.zeros(0, FLOAT32))


def _axes_down(draft: Draft) -> None:
    if (listed := draft.pop("axes")) is None:
        return
    axes, rank = [draft.axis(axis) for axis in listed], draft.rank()
    if not draft.is_blank(_ROI):
        spread(draft, _ROI, axes, np.repeat([0, 1], rank).astype(draft.dtype(_ROI)), copies=2)
    if not draft.is_blank(_SCALES):
        spread(draft, _SCALES, axes, np.ones(rank, FLOAT32))
    if not draft.is_blank(_SIZES):
        kept = [0 if axis in axes else size for axis, size in enumerate(draft.shape())]
        if all(isinstance(size, int) for size in kept):
            spread(draft, _SIZES, axes, np.array(kept, np.int64))
        else:
            spread(draft, _SIZES, axes, draft.emit("Shape", draft.inputs[0]))


def _images_only_down(draft: Draft) -> None:
    if draft.rank() != 4:
        draft.refuse("an input that is no 2-D image needs opset 20")


CHANGES = (
    Rewritten("Upsample", since=7, upward=_image_scales_up, downward=_image_scales_down),
    ValuesRenamed("Upsample", since=7, attribute="mode", names={"bilinear": "linear"}),
    AttributeBecameInput("Upsample", since=9, attribute="scales", position=1, dtype=FLOAT32),
    Succeeded("Upsample Resize", since=10),
    Rewritten("Resize", since=10, downward=_only_enlarging_down),
    Rewritten("Resize", since=11, upward=_coordinates_up, downward=_coordinates_down),
    Rewritten("Resize", since=13, upward=_optional_inputs_up, downward=_optional_inputs_down),
    Rewritten("Resize", since=18, downward=_axes_down),
    AttributeAdded("Resize", since=18, attribute="antialias"),
    AttributeAdded("Resize", since=18, attribute="keep_aspect_ratio_policy"),
    ValuesAdded("Resize", since=19, attribute=_COORDINATES, values=("half_pixel_symmetric",)),
    AttributeAdded("RoiAlign", since=16, attribute=_COORDINATES, was="output_half_pixel"),
    ValuesRenamed(
        "GridSample", since=20, attribute="mode", names={"bilinear": "linear", "bicubic": "cubic"}
    ),
    Rewritten("GridSample", since=20, downward=_images_only_down),
)
