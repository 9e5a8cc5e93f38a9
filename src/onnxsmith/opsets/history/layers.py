"""Activations, normalisation, pooling, recurrent layers and attention."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxsmith.core.dtypes import FLOAT32
from onnxsmith.errors import ModelError
from onnxsmith.files.elements import dtype_to_onnx
from onnxsmith.opsets.changes import (
    AttributeAdded,
    AttributeBecameInput,
    AttributeRemoved,
    DefaultChanged,
    InputAdded,
    NegativeAxesAllowed,
    OutputAdded,
    Rewritten,
)
from onnxsmith.opsets.draft import Draft, integers
from onnxsmith.opsets.operation import Operation
from onnxsmith.shapes import eq


def _is_innermost(draft: Draft, axis: int) -> bool:
    """Whether only axes of size 1 follow it, so that flattening from it on adds no elements."""
    if axis == -1:
        return True
    shape = draft.known_shape(0)
    return shape is not None and all(size == 1 for size in shape[draft.axis(axis) + 1 :])


def _flatten_around(draft: Draft, axis: int) -> None:
    """Work on the first input as a matrix, and give the first output its shape back."""
    x = draft.inputs[0]
    shape, known = draft.emit("Shape", x), draft.known_shape(0)
    draft.inputs[0] = draft.emit("Flatten", x, axis=axis)

    def restore(y: Any, *others: Any) -> list[Any]:
        reshape = Operation("", "Reshape", [y, shape], {"allowzero": 1}, shapes=[known])
        return [*draft.emit_all(reshape), *others]

    draft.afterwards(restore)


def _softmax_up(draft: Draft) -> None:
    """It worked on all the axes from `axis` on, taken as one."""
    axis = draft.attributes["axis"] = draft.get("axis")
    if not _is_innermost(draft, axis):
        _flatten_around(draft, axis)
        draft.attributes["axis"] = -1


def _softmax_down(draft: Draft) -> None:
    axis = draft.attributes["axis"] = draft.get("axis")
    if not _is_innermost(draft, axis):
        order = list(range(draft.rank()))
        order[axis], order[-1] = order[-1], order[axis]
        draft.inputs[0] = draft.emit("Transpose", draft.inputs[0], perm=tuple(order))
        draft.attributes["axis"] = len(order) - 1
        draft.afterwards(lambda y: [draft.emit("Transpose", y, perm=tuple(order))])


def _slope_up(draft: Draft) -> None:
    """A vector of slopes belonged to the channels, not to the last axis."""
    if draft.rank(1) == 1 and draft.rank() > 2 and draft.shape(1) != (1,):
        draft.reshape_input(1, [-1] + [1] * (draft.rank() - 2))


def _slope_down(draft: Draft) -> None:
    shape, slope = draft.shape(0), draft.shape(1)
    aligned = (1,) * (len(shape) - len(slope)) + slope
    if any(size != 1 for axis, size in enumerate(aligned) if axis != 1):
        draft.refuse("slopes that are not by channel need opset 7")
    if len(slope) != 1:
        draft.reshape_input(1, [-1])


def _dropout_mode_up(draft: Draft) -> None:
    if not draft.pop("is_test"):
        inputs = [draft.inputs[0], np.array(draft.get("ratio"), FLOAT32), np.array(True)]
        _dropout_mask_up(draft)
        draft.results = draft.emit_all(Operation("", "Dropout", inputs, outputs=draft.outputs))


def _dropout_mode_down(draft: Draft) -> None:
    draft.attributes["is_test"] = 1


def _dropout_mask_up(draft: Draft) -> None:
    """The mask had the data's type."""
    if draft.outputs > 1:
        code = dtype_to_onnx(draft.dtype())
        draft.afterwards(lambda y, mask: [y, draft.emit("Cast", mask, to=code)])


def _dropout_training_down(draft: Draft) -> None:
    """Only inference could be said, in which the mask was left unspecified."""
    ratio = None if draft.input(1) is None else draft.known(1)
    if draft.input(2) is not None and not (ratio is not None and ratio == 0):
        training = draft.known(2)
        if training is None or training.any():
            draft.refuse("training mode needs opset 12")
    draft.attributes.pop("seed", None)
    draft.inputs[1:] = [] if ratio is None else [ratio.astype(FLOAT32)]
    if draft.outputs > 1:
        shape = draft.emit("Shape", draft.inputs[0])
        mask = draft.emit("ConstantOfShape", shape, value=np.array([True]))
        draft.outputs = 1
        draft.afterwards(lambda y: [y, mask])


def _batch_norm_mode_down(draft: Draft) -> None:
    draft.attributes["is_test"] = int(draft.outputs == 1)


def _batch_norm_in_place_down(draft: Draft) -> None:
    draft.attributes["consumed_inputs"] = (0, 0, 0, 1, 1)


def _spatial_up(draft: Draft) -> None:
    """With spatial=0, each position of each channel had parameters of its own."""
    if draft.pop("spatial") or draft.rank(1) == 1:
        return
    shape = draft.emit("Shape", draft.inputs[1])
    draft.afterwards(lambda y, *rest: [y, *(draft.emit("Reshape", x, shape) for x in rest)])
    _flatten_around(draft, 1)
    for position in range(1, 5):
        draft.reshape_input(position, [-1])


def _training_up(draft: Draft) -> None:
    """More outputs meant training, and the last two were the statistics of the batch."""
    if draft.outputs == 1:
        return
    wanted, draft.outputs = draft.outputs, 3
    draft.attributes["training_mode"] = 1
    saved = []
    if wanted > 3:
        x, axes = draft.inputs[0], integers([0, *range(2, draft.rank())])
        centred = draft.emit("Sub", x, draft.emit("ReduceMean", x, axes))
        squares = draft.emit("Mul", centred, centred)
        saved = [draft.emit("ReduceMean", part, axes, keepdims=0) for part in (x, squares)]
    draft.afterwards(lambda *results: [*results, *saved][:wanted])


def _group_parameters_up(draft: Draft) -> None:
    """Scale and bias had an element for each group; now they have one for each channel."""
    groups, shape = draft.get("num_groups"), draft.known_shape(0)
    if groups is None or groups < 1 or (shape is not None and len(shape) < 2):
        raise ModelError("it needs a positive num_groups, and an input with a channel axis")
    if shape is not None and draft.known_shape(1) == shape[1:2]:
        return
    channels = draft.emit("Shape", draft.inputs[0], start=1, end=2)
    members = draft.emit("Div", channels, integers([groups]))
    table = draft.emit("Concat", integers([groups]), members, axis=0)
    for position in (1, 2):
        column = draft.emit("Reshape", draft.inputs[position], integers([groups, 1]))
        spread = draft.emit("Expand", column, table)
        draft.inputs[position] = draft.emit("Reshape", spread, integers([-1]))


def _group_parameters_down(draft: Draft) -> None:
    draft.refuse("the version before opset 21 is deprecated")


def _whole_power_up(draft: Draft) -> None:
    power = draft.get("p")
    if power != int(power):
        draft.leave_to_definition(f"p={power} is no whole number")
    else:
        draft.attributes["p"] = int(power)


def _whole_power_down(draft: Draft) -> None:
    draft.attributes["p"] = float(draft.get("p"))


def _floor_mode_padding(draft: Draft) -> tuple[Sequence[int], list[int], bool]:
    """For ceil_mode=1: the pads, the end pads that give the same windows in floor mode, and
    whether a window may have to be dropped because it would start in the padding."""
    kernel, shape = draft.get("kernel_shape"), draft.known_shape(0)
    count = len(kernel)
    pads = draft.get("pads") or (0,) * 2 * count
    strides, dilations = (draft.get(name) or (1,) * count for name in ("strides", "dilations"))
    ends, drops = [], False
    for axis, stride in enumerate(strides):
        span, end = (kernel[axis] - 1) * dilations[axis] + 1, pads[count + axis]
        size = shape[2 + axis] if shape else None
        known = isinstance(size, int)
        extra = (span - size - pads[axis] - end) % stride if isinstance(size, int) else stride - 1
        if end + extra >= span:
            drops, extra = True, 0 if known else max(span - 1 - end, 0)
        ends.append(end + extra)
    return pads, ends, drops


def _ceil_mode_down(draft: Draft) -> None:
    if not draft.pop("ceil_mode") or draft.get("auto_pad").startswith("SAME"):
        return
    draft.attributes.pop("auto_pad", None)
    pads, ends, _ = _floor_mode_padding(draft)
    starts, stated = pads[: len(ends)], list(pads[len(ends) :])
    if any(end >= size for end, size in zip(ends, draft.get("kernel_shape"))):
        draft.refuse("its ceil_mode would need more padding than a kernel is long")
    if ends != stated and draft.pop("count_include_pad") and any(pads):
        # The stated padding counts towards the average, and the extra padding does not.
        sizes = integers([0, 0, *starts, 0, 0, *stated])
        draft.inputs[0] = draft.emit("Pad", draft.inputs[0], sizes)
        starts, ends = [0] * len(ends), [end - old for end, old in zip(ends, stated)]
    draft.attributes["pads"] = (*starts, *ends)


def _last_window_down(draft: Draft) -> None:
    """A window that starts in the padding was kept by some engines, and dropped by others."""
    if draft.get("ceil_mode") and _floor_mode_padding(draft)[2]:
        _ceil_mode_down(draft)


def _direction_up(draft: Draft) -> None:
    if draft.attributes.get("direction") == "foward":  # As the first schema spelt it.
        del draft.attributes["direction"]


def _last_state_down(draft: Draft) -> None:
    draft.outputs = 2


def _layout_down(draft: Draft) -> None:
    """Time had to be the first axis."""
    if not draft.pop("layout"):
        return
    for position in (0, 5, 6):
        if (x := draft.input(position)) is not None:
            draft.inputs[position] = draft.emit("Transpose", x, perm=(1, 0, 2))
    orders = (2, 0, 1, 3), (1, 0, 2), (1, 0, 2)
    draft.afterwards(
        lambda *results: [draft.emit("Transpose", y, perm=o) for y, o in zip(results, orders)]
    )


def _short_mask_up(draft: Draft) -> None:
    """A mask one key long was broadcast over the keys, where now it hides all but the first."""
    if draft.input(3) is None:
        return
    mask = draft.known_shape(3)
    if mask is not None and (not mask or eq(mask[-1], 1).holds is False or _spans_keys(draft)):
        return
    keys = draft.emit("Shape", draft.inputs[1], start=-2, end=-1)
    if draft.input(4) is not None:
        keys = draft.emit("Add", draft.emit("Shape", draft.inputs[4], start=-2, end=-1), keys)
    draft.inputs[3] = draft.emit("Expand", draft.inputs[3], keys)


def _short_mask_down(draft: Draft) -> None:
    if draft.input(3) is not None and not _spans_keys(draft):
        draft.refuse("a mask that may be shorter than the keys needs opset 24")


def _spans_keys(draft: Draft) -> bool:
    """Whether the mask is known to be as long as the past and the new keys together."""
    mask, fresh = draft.known_shape(3), draft.known_shape(1)
    past = (0, 0) if draft.input(4) is None else draft.known_shape(4)
    return bool(mask and fresh and past and mask[-1] == past[-2] + fresh[-2])


def _experimental_statistics_up(draft: Draft) -> None:
    """The experimental form had flags where the standard's has axes."""
    if draft.pop("across_channels"):
        draft.attributes["axes"] = (0, 1, 2, 3)
    if draft.pop("normalize_variance") == 0:
        x, axes = draft.input(0), integers(draft.get("axes") or (0, 2, 3))
        draft.results = [draft.emit("Sub", x, draft.emit("ReduceMean", x, axes))]


def _statistics_type_down(draft: Draft) -> None:
    """The statistics of a half-precision input are now taken in float32."""
    if (dtype := draft.dtype()).itemsize < 4:
        draft.inputs[0] = draft.emit("Cast", draft.inputs[0], to=TensorProto.FLOAT)
        draft.afterwards(lambda y: [draft.emit("Cast", y, to=dtype_to_onnx(dtype))])


_SOFTMAX = "Softmax LogSoftmax Hardmax"
_RECURRENT = "RNN GRU LSTM"
_BATCH_NORM = "BatchNormalization"

CHANGES = (
    NegativeAxesAllowed(_SOFTMAX, since=11, attribute="axis"),
    Rewritten(_SOFTMAX, since=13, upward=_softmax_up, downward=_softmax_down),
    Rewritten("PRelu", since=7, upward=_slope_up, downward=_slope_down),
    Rewritten("Dropout", since=7, upward=_dropout_mode_up, downward=_dropout_mode_down),
    Rewritten("Dropout", since=10, upward=_dropout_mask_up),
    AttributeBecameInput(
        "Dropout", since=12, attribute="ratio", position=1, dtype=FLOAT32, scalar=()
    ),
    Rewritten("Dropout", since=12, downward=_dropout_training_down),
    Rewritten(_BATCH_NORM, since=6, downward=_batch_norm_in_place_down),
    AttributeRemoved(_BATCH_NORM, since=7, attribute="is_test"),
    Rewritten(_BATCH_NORM, since=7, downward=_batch_norm_mode_down),
    Rewritten(_BATCH_NORM, since=9, upward=_spatial_up),
    AttributeAdded(_BATCH_NORM, since=14, attribute="training_mode"),
    Rewritten(_BATCH_NORM, since=14, upward=_training_up),
    Rewritten(
        "GroupNormalization", since=21, upward=_group_parameters_up, downward=_group_parameters_down
    ),
    Rewritten("MeanVarianceNormalization", since=9, upward=_experimental_statistics_up),
    AttributeAdded("MeanVarianceNormalization", since=29, attribute="epsilon"),
    # The default never changed, but from opset 13 to 28 ONNX's checker needs the axes stated.
    DefaultChanged("MeanVarianceNormalization", since=13, attribute="axes"),
    DefaultChanged("MeanVarianceNormalization", since=29, attribute="axes"),
    Rewritten("MeanVarianceNormalization", since=29, downward=_statistics_type_down),
    AttributeAdded("AveragePool", since=7, attribute="count_include_pad"),
    AttributeAdded("AveragePool", since=19, attribute="dilations", was=1),
    AttributeAdded("MaxPool", since=8, attribute="storage_order", matters=False),
    OutputAdded("MaxPool", since=8, position=1),
    AttributeAdded("MaxPool", since=10, attribute="dilations", was=1),
    Rewritten("AveragePool MaxPool", since=10, downward=_ceil_mode_down),
    Rewritten("AveragePool MaxPool", since=22, downward=_last_window_down),
    Rewritten("LpPool GlobalLpPool", since=2, upward=_whole_power_up, downward=_whole_power_down),
    AttributeAdded("LpPool", since=18, attribute="dilations", was=1),
    Rewritten("LpPool", since=18, downward=_ceil_mode_down),
    AttributeAdded("GRU", since=3, attribute="linear_before_reset"),
    Rewritten("GRU", since=3, upward=_direction_up, downward=_last_state_down),
    AttributeRemoved(_RECURRENT, since=7, attribute="output_sequence", was=1),
    Rewritten(_RECURRENT, since=14, downward=_layout_down),
    InputAdded("Attention", since=24, position=6),
    Rewritten("Attention", since=24, upward=_short_mask_up, downward=_short_mask_down),
    AttributeAdded("Attention", since=25, attribute="left_window_size"),
    AttributeAdded("Attention", since=25, attribute="right_window_size"),
    AttributeAdded("CausalConvWithState", since=29, attribute="dilation"),
    AttributeAdded("LinearAttention", since=29, attribute="v_num_heads"),
    OutputAdded("LinearAttention", since=29, position=2),
)
