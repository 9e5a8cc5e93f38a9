"""Operators that make, reshape, cut and index tensors, and control flow."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto

from onnxsmith.core.dtypes import FLOAT32, INT64, STRING
from onnxsmith.files.elements import dtype_to_onnx
from onnxsmith.opsets.changes import (
    AttributeAdded,
    AttributeBecameInput,
    AttributeRemoved,
    AttributeRenamed,
    DefaultChanged,
    NegativeAxesAllowed,
    Rewritten,
    Succeeded,
    ValuesAdded,
)
from onnxsmith.opsets.draft import Draft, integers
from onnxsmith.opsets.operation import Operation
from onnxsmith.shapes import bounds, ceil_div


def _constant_down(draft: Draft) -> None:
    for kind, dtype in {"float": FLOAT32, "int": INT64, "string": STRING}.items():
        for name in (f"value_{kind}", f"value_{kind}s"):
            if name in draft.attributes:
                draft.attributes["value"] = np.array(draft.pop(name), dtype)


def _literal_zero_down(draft: Draft) -> None:
    """A size of 0 could only mean "the input's size at this position"."""
    if not draft.pop("allowzero"):
        return
    if (sizes := draft.known(1)) is not None and sizes.all():
        return
    source, result = draft.known_shape(0), draft.result_shape()
    if source is not None and result is not None:
        may_be_zero = [axis for axis, size in enumerate(result) if bounds(size)[0] < 1]
        if all(source[axis : axis + 1] == result[axis : axis + 1] for axis in may_be_zero):
            return
        if len(may_be_zero) == 1 == sum(not isinstance(size, int) or not size for size in result):
            draft.inputs[1] = integers([n if isinstance(n, int) and n else -1 for n in result])
            return
    (rank,) = draft.shape(1)
    if not isinstance(rank, int):
        draft.refuse("allowzero=1 on a shape of unknown length needs opset 14")
    # So give the input a 0 wherever the result has one. This leaves any other input as it is.
    column = draft.emit("Reshape", draft.inputs[0], integers([-1] + [1] * (rank - 1)))
    if sizes is None:
        nonzero = draft.emit("Cast", draft.inputs[1], to=TensorProto.BOOL)
        repeats = draft.emit("Cast", nonzero, to=TensorProto.INT64)
    else:
        repeats = integers(sizes != 0)
    draft.inputs[0] = draft.emit("Tile", column, repeats)


def _shape_range_down(draft: Draft) -> None:
    start, end = draft.pop("start"), draft.pop("end")
    if start or end is not None:
        limits = integers([start]), integers([2**31 - 1 if end is None else end])
        draft.afterwards(lambda shape: [draft.emit("Slice", shape, *limits)])


def _empty_axes_down(draft: Draft) -> None:
    """An attribute cannot be an empty list. To Squeeze, that is the same as none."""
    if draft.is_blank(1):
        draft.set_input(1, None)
        if draft.op_type == "Unsqueeze":
            draft.results = [draft.emit("Identity", draft.inputs[0])]


def _steps_down(draft: Draft) -> None:
    if draft.input(4) is not None and (draft.constant(4) != 1).any():
        draft.refuse("a step other than 1 needs opset 10")
    draft.set_input(4, None)


def _slice_axes_down(draft: Draft) -> None:
    if draft.input(3) is not None and ((axes := draft.constant(3)) < 0).any():
        draft.inputs[3] = np.array([draft.axis(axis) for axis in axes.tolist()], axes.dtype)


def spread(draft: Draft, position: int, axes: list[int], others: Any, copies: int = 1) -> None:
    """Turn an input that lists `copies` values for each of `axes` into one for all the axes.

    `others` is a vector with the value to use for each axis that is not listed.
    """
    rank, count = draft.rank(), len(axes)
    order = integers(
        [
            copy * count + axes.index(axis) if axis in axes else copies * count + copy * rank + axis
            for copy in range(copies)
            for axis in range(rank)
        ]
    )
    if (listed := draft.known(position)) is not None and isinstance(others, np.ndarray):
        draft.inputs[position] = np.concatenate([listed, others])[order]
    else:
        joined = draft.emit("Concat", draft.inputs[position], others, axis=0)
        draft.inputs[position] = draft.emit("Gather", joined, order)


def _pad_axes_down(draft: Draft) -> None:
    if draft.input(3) is not None:
        axes = [draft.axis(axis) for axis in draft.constant(3).ravel().tolist()]
        spread(draft, 1, axes, np.zeros(2 * draft.rank(), INT64), copies=2)
    draft.set_input(3, None)


def _first_split_up(draft: Draft) -> None:
    """The lengths could also be an input, of the data's own type."""
    if draft.input(1) is None:
        return
    if (lengths := draft.known(1)) is not None:
        draft.attributes["split"] = tuple(map(int, lengths))
        draft.set_input(1, None)
    else:
        inputs = [draft.inputs[0], draft.emit("Cast", draft.inputs[1], to=TensorProto.INT64)]
        attributes = {"axis": draft.get("axis")}
        draft.results = draft.emit_all(Operation("", "Split", inputs, attributes, draft.outputs))


def _part_count_up(draft: Draft) -> None:
    if draft.is_blank(1):
        draft.set_input(1, None)
        draft.attributes["num_outputs"] = draft.outputs


def _part_count_down(draft: Draft) -> None:
    """Parts had to be equal, where now the last may be shorter."""
    if (count := draft.pop("num_outputs")) is None:
        return
    draft.outputs = count
    size = draft.shape()[draft.axis(draft.get("axis"))]
    if size % count == 0:
        return
    if not isinstance(size, int):
        draft.refuse("parts that may be uneven need opset 18")
    edges = np.minimum(np.arange(count + 1) * ceil_div(size, count), size)
    draft.set_input(1, integers(np.diff(edges)))


def _tile_up(draft: Draft) -> None:
    """One axis was repeated, and both it and the count were tensors."""
    chosen = integers(np.arange(draft.rank()) == draft.axis(int(draft.constant(2).item())))
    if (count := draft.known(1)) is not None:
        repeats = 1 + chosen * (int(count.item()) - 1)
    else:
        count = draft.emit("Cast", draft.inputs[1], to=TensorProto.INT64)
        repeats = draft.emit("Add", draft.emit("Mul", count, chosen), 1 - chosen)
    draft.inputs[1:] = [repeats]


def _tile_down(draft: Draft) -> None:
    repeats = draft.constant(1)
    axes = np.flatnonzero(repeats != 1).tolist() or [0]
    if len(axes) > 1 or not repeats.size:
        draft.refuse("repeating other than one axis needs opset 6")
    draft.inputs[1:] = [np.array(number, draft.dtype()) for number in (repeats[axes[0]], axes[0])]


def _negative_indices_down(draft: Draft) -> None:
    indices, dtype, axis = draft.known(1), draft.dtype(1), draft.axis(draft.get("axis"))
    if indices is not None and (indices >= 0).all():
        return
    shape = draft.known_shape(0)
    size: Any = shape[axis] if shape else None
    if isinstance(size, int) and indices is not None:
        draft.inputs[1] = np.where(indices < 0, indices + size, indices).astype(dtype)
        return
    if isinstance(size, int):
        size = np.array(size, dtype)
    else:
        size = draft.emit("Gather", draft.emit("Shape", draft.inputs[0]), integers(axis))
        size = draft.emit("Cast", size, to=dtype_to_onnx(dtype))
    draft.inputs[1] = _from_the_front(draft, 1, size)


def _from_the_front(draft: Draft, position: int, size: Any) -> Any:
    indices, dtype = draft.inputs[position], draft.dtype(position)
    negative = draft.emit("Less", indices, np.zeros((), dtype))
    wraps = draft.emit("Cast", negative, to=dtype_to_onnx(dtype))
    return draft.emit("Add", indices, draft.emit("Mul", wraps, size))


def _one_hot_down(draft: Draft) -> None:
    if (indices := draft.known(0)) is not None and (indices >= 0).all():
        return
    draft.inputs[0] = draft.emit("Cast", draft.inputs[0], to=TensorProto.INT64)
    depth = draft.emit("Cast", draft.inputs[1], to=TensorProto.INT64)
    depth = draft.emit("Reshape", depth, integers([]))
    indices = _from_the_front(draft, 0, depth)
    # What is still negative is out of range, and must not wrap a second time.
    outside = draft.emit("Less", indices, integers(0))
    draft.inputs[0] = draft.emit("Where", outside, depth, indices)


def _wide_indices_down(draft: Draft) -> None:
    if draft.dtype(1) != INT64:
        draft.inputs[1] = draft.emit("Cast", draft.inputs[1], to=TensorProto.INT64)


def _loop_down(draft: Draft) -> None:
    if len(draft.inputs) < 3:
        draft.refuse("a loop that carries no value needs opset 11")


def _batched_scan_up(draft: Draft) -> None:
    draft.leave_to_definition("later versions have no batch axis")
    draft.version = 8


def _batched_scan_down(draft: Draft) -> None:
    draft.refuse("a scan without a batch axis needs opset 9")


def _scan_axes_down(draft: Draft) -> None:
    states = len(draft.inputs) - draft.get("num_scan_inputs")
    for name in ("scan_input_axes", "scan_output_axes"):
        axes = list(draft.get(name) or ())
        for index, axis in enumerate(axes):
            if axis < 0:
                source = draft.known_shape if name == "scan_input_axes" else draft.result_shape
                if (shape := source(states + index)) is None:
                    draft.refuse("a negative axis of an unknown rank needs opset 11")
                axes[index] = draft.axis(axis, len(shape))
                draft.attributes[name] = tuple(axes)


def _optional_down(draft: Draft) -> None:
    """The input had to be an optional; a tensor is one that is always there."""
    x = draft.input(0)
    if x is None or draft.context.dtype(x) is not None:
        has = draft.op_type == "OptionalHasElement"
        draft.results = [draft.emit("Identity", np.array(x is not None) if has else x)]


_SCATTERS = "ScatterElements ScatterND"

CHANGES = (
    AttributeAdded("Constant", since=11, attribute="sparse_value"),
    Rewritten("Constant", since=12, downward=_constant_down),
    AttributeAdded("Range", since=27, attribute="stash_type", matters=False),
    AttributeRemoved("Reshape", since=5, attribute="consumed_inputs"),
    AttributeBecameInput("Reshape", since=5, attribute="shape", position=1),
    Rewritten("Reshape", since=14, downward=_literal_zero_down),
    Rewritten("Shape", since=15, downward=_shape_range_down),
    DefaultChanged("Concat", since=4, attribute="axis", unstated=1),
    NegativeAxesAllowed(
        "Compress Concat Flatten Gather Split ScatterElements", since=11, attribute="axis"
    ),
    NegativeAxesAllowed("Squeeze", since=11, attribute="axes"),
    NegativeAxesAllowed("Unsqueeze", since=11, attribute="axes", inserted=True),
    AttributeBecameInput("Squeeze Unsqueeze", since=13, attribute="axes", position=1),
    Rewritten("Squeeze Unsqueeze", since=13, downward=_empty_axes_down),
    AttributeBecameInput("Slice", since=10, attribute="starts", position=1),
    AttributeBecameInput("Slice", since=10, attribute="ends", position=2),
    AttributeBecameInput("Slice", since=10, attribute="axes", position=3),
    Rewritten("Slice", since=10, downward=_steps_down),
    Rewritten("Slice", since=11, downward=_slice_axes_down),
    AttributeRenamed("Pad", since=2, old="paddings", new="pads"),
    AttributeBecameInput("Pad", since=11, attribute="pads", position=1),
    AttributeBecameInput("Pad", since=11, attribute="value", position=2, dtype=None, scalar=()),
    Rewritten("Pad", since=18, downward=_pad_axes_down),
    ValuesAdded("Pad", since=19, attribute="mode", values=("wrap",)),
    DefaultChanged("Split", since=2, attribute="axis", unstated=0),
    Rewritten("Split", since=2, upward=_first_split_up),
    AttributeBecameInput("Split", since=13, attribute="split", position=1),
    Rewritten("Split", since=18, upward=_part_count_up, downward=_part_count_down),
    Rewritten("Tile", since=6, upward=_tile_up, downward=_tile_down),
    AttributeAdded("DepthToSpace", since=11, attribute="mode"),
    AttributeAdded("SpaceToDepth", since=28, attribute="mode"),
    Rewritten("Gather ScatterElements", since=11, downward=_negative_indices_down),
    Succeeded("Scatter ScatterElements", since=11),
    AttributeAdded(_SCATTERS, since=16, attribute="reduction"),
    ValuesAdded(_SCATTERS, since=18, attribute="reduction", values=("max", "min")),
    ValuesAdded(_SCATTERS, since=29, attribute="reduction", values=("mean",)),
    AttributeAdded("GatherND", since=12, attribute="batch_dims"),
    Rewritten("GatherND ScatterND", since=29, downward=_wide_indices_down),
    Rewritten("OneHot", since=11, downward=_one_hot_down),
    NegativeAxesAllowed("OneHot", since=11, attribute="axis", inserted=True),
    Rewritten("Loop", since=11, downward=_loop_down),
    Rewritten("Scan", since=9, upward=_batched_scan_up, downward=_batched_scan_down),
    Rewritten("Scan", since=11, downward=_scan_axes_down),
    Rewritten("OptionalGetElement OptionalHasElement", since=18, downward=_optional_down),
)
