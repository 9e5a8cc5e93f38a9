"""Elementwise operators, casts, quantisation, reductions and matrix products."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from onnxsmith.core.dtypes import (
    BOOL,
    DType,
    is_float,
    is_signed,
    limits,
    wide_float,
)
from onnxsmith.errors import ModelError
from onnxsmith.files.elements import dtype_from_onnx, dtype_to_onnx
from onnxsmith.opsets.changes import (
    AttributeAdded,
    AttributeBecameInput,
    AttributeRemoved,
    DefaultChanged,
    NegativeAxesAllowed,
    Rewritten,
)
from onnxsmith.opsets.draft import Draft, integers
from onnxsmith.shapes import product


def _broadcast_up(draft: Draft) -> None:
    """The second operand was lined up at `axis`; now it is lined up at the end."""
    broadcast, axis = draft.pop("broadcast"), draft.pop("axis")
    if broadcast and axis is not None and (rank := draft.rank(1)):
        missing = draft.rank() - draft.axis(axis) - rank
        if missing > 0:
            axes = integers(range(rank, rank + missing))
            draft.inputs[1] = draft.emit("Unsqueeze", draft.inputs[1], axes)


def _broadcast_down(draft: Draft) -> None:
    """Only the second operand could be broadcast, and only as a run of the first one's axes."""
    if draft.op_type in ("Add", "Mul", "And", "Or", "Xor", "Equal") and (
        draft.rank(0) < draft.rank(1) or product(draft.shape(0)) == 1 != product(draft.shape(1))
    ):
        draft.inputs.reverse()
    whole, part = draft.shape(0), draft.shape(1)
    if whole == part:
        return
    draft.attributes["broadcast"] = 1
    offset = len(whole) - len(part)
    used = [axis for axis, size in enumerate(part) if size != 1]
    if offset >= 0 and (not used or whole[offset:] == part):
        return
    if offset < 0 or any(whole[offset + i] != part[i] for i in range(used[0], used[-1] + 1)):
        draft.refuse("broadcasting in both directions needs opset 7")
    ones = [*range(used[0]), *range(used[-1] + 1, len(part))]
    draft.inputs[1] = draft.emit("Squeeze", draft.inputs[1], integers(ones))
    draft.attributes["axis"] = offset + used[0]


def _same_shapes_down(draft: Draft) -> None:
    count = len(draft.inputs)
    if count > 1 and len({draft.shape(position) for position in range(count)}) > 1:
        draft.refuse("broadcasting needs opset 8")


def _mod_down(draft: Draft) -> None:
    if not draft.get("fmod") and is_float(draft.dtype()):
        draft.refuse("fmod=0 on floats needs opset 28")


def _shift_down(draft: Draft) -> None:
    """A count past the width was undefined, and now shifts every bit out."""
    dtype, counts = draft.dtype(), draft.known(1)
    if is_signed(dtype):
        draft.refuse("shifting a signed type needs opset 28")
    width = np.array(8 * dtype.itemsize, dtype)
    if counts is None or (counts >= width).any():
        inside = draft.emit("Less", draft.inputs[1], width)
        mask = draft.emit("Cast", inside, to=dtype_to_onnx(dtype))
        draft.afterwards(lambda y: [draft.emit("Mul", y, mask)])


def _type_name_up(draft: Draft) -> None:
    name = draft.required("to")
    if isinstance(name, str) and name.upper() not in TensorProto.DataType.keys():  # noqa: SIM118
        raise ModelError(f"{name!r} is not the name of an element type")
    code = TensorProto.DataType.Value(name.upper()) if isinstance(name, str) else name
    draft.attributes["to"] = code


def _type_name_down(draft: Draft) -> None:
    draft.attributes["to"] = TensorProto.DataType.Name(draft.required("to"))


def _saturated_limit(draft: Draft) -> float | None:
    """The greatest value of a cast's type, if it has no -0: an infinity used to become NaN."""
    dtype = dtype_from_onnx(draft.get("to")) if draft.op_type == "Cast" else draft.dtype(1)
    if dtype.name.endswith("fnuz") and draft.get("saturate") and is_float(draft.dtype()):
        return limits(dtype)[1]
    return None


def _widened(draft: Draft) -> tuple[object, DType]:
    dtype = wide_float(draft.dtype())
    return draft.emit("Cast", draft.inputs[0], to=dtype_to_onnx(dtype)), dtype


def _saturation_up(draft: Draft) -> None:
    if draft.op_type == "Cast" and draft.get("to") is None:
        return
    if _saturated_limit(draft):
        x, dtype = _widened(draft)
        draft.inputs[0] = draft.emit("Where", draft.emit("IsInf", x), np.array(np.nan, dtype), x)


def _saturation_down(draft: Draft) -> None:
    if limit := _saturated_limit(draft):
        x, dtype = _widened(draft)
        draft.inputs[0] = draft.emit("Clip", x, np.array(-limit, dtype), np.array(limit, dtype))


def _per_axis_down(draft: Draft) -> None:
    draft.attributes.pop("axis", None)
    if product(draft.shape(1)) != 1:
        draft.refuse("a scale for each index of an axis needs opset 13")
    for position in (1, 2):
        if draft.input(position) is not None and draft.rank(position):
            draft.reshape_input(position, ())


def _quantized_type_down(draft: Draft) -> None:
    """Only the zero point could tell the type."""
    code = draft.pop("output_dtype")
    if code not in (0, TensorProto.UINT8) and draft.input(2) is None:
        zero = np.zeros(1, dtype_from_onnx(code))
        sizes = [size for size in draft.shape(1) if isinstance(size, int)]
        if len(sizes) == draft.rank(1):
            draft.set_input(2, np.zeros(sizes, zero.dtype))
        else:
            shape = draft.emit("Shape", draft.inputs[1])
            draft.set_input(2, draft.emit("ConstantOfShape", shape, value=zero))


def _scale_type_down(draft: Draft) -> None:
    """The scale's type was that of the arithmetic, and of a dequantised result."""
    name = "precision" if draft.op_type == "QuantizeLinear" else "output_dtype"
    if (code := draft.pop(name)) and code != dtype_to_onnx(draft.dtype(1)):
        draft.refuse(f"{name} other than the scale's type needs opset 23")


def _no_axes_up(draft: Draft) -> None:
    if draft.get("axes") == ():
        draft.pop("axes")


def _no_axes_down(draft: Draft) -> None:
    """Without axes, everything was reduced."""
    if not draft.is_blank(1):
        draft.attributes.pop("noop_with_empty_axes", None)
        return
    draft.set_input(1, None)
    if draft.pop("noop_with_empty_axes"):
        x = draft.inputs[0]
        if draft.op_type == "ReduceSumSquare":
            draft.results = [draft.emit("Mul", x, x)]
        else:
            of_one = {"ReduceL1": "Abs", "ReduceL2": "Abs", "ReduceLogSum": "Log"}
            draft.results = [draft.emit(of_one.get(draft.op_type, "Identity"), x)]


def _smallest_down(draft: Draft) -> None:
    if not draft.pop("largest"):
        if not is_float(draft.dtype()):
            draft.refuse("largest=0 needs opset 11")
        draft.inputs[0] = draft.emit("Neg", draft.inputs[0])
        draft.afterwards(lambda values, *rest: [draft.emit("Neg", values), *rest])


def _gemm_bias_down(draft: Draft) -> None:
    if draft.input(2) is None:
        draft.set_input(2, np.zeros(1, draft.dtype()))


def _gemm_rank_down(draft: Draft) -> None:
    if draft.rank() != 2:
        draft.refuse("a first operand that is no matrix needs opset 29")
    if draft.get("beta") == 0:
        draft.set_input(2, None)


def _boolean_extreme_down(draft: Draft) -> None:
    """With no elements to reduce, the wider type's own extreme must still give the right truth."""
    if draft.dtype() == BOOL:
        draft.inputs[0] = draft.emit("Cast", draft.inputs[0], to=TensorProto.FLOAT)
        draft.afterwards(lambda y: [draft.emit("Greater", y, np.zeros((), np.float32))])


_BINARY = "Add Sub Mul Div Pow And Or Xor Equal Greater Less"
_REDUCTIONS = (
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSumSquare"
)
_IN_PLACE = (
    "Abs Add BatchNormalization Ceil Clip Div Dropout Elu Exp Floor HardSigmoid "
    "InstanceNormalization LeakyRelu Log Max Mean Min Mul Neg PRelu Reciprocal Relu Selu Sigmoid "
    "Sqrt Sub Sum Tanh"
)
_QUANTIZATION = "QuantizeLinear DequantizeLinear"

CHANGES = (
    AttributeRemoved(_IN_PLACE, since=6, attribute="consumed_inputs"),
    Rewritten(_BINARY, since=7, upward=_broadcast_up, downward=_broadcast_down),
    Rewritten("Max Mean Min Sum", since=8, downward=_same_shapes_down),
    DefaultChanged("Selu", since=6, attribute="alpha"),
    DefaultChanged("Selu", since=6, attribute="gamma"),
    AttributeBecameInput("Clip", since=11, attribute="min", position=1, dtype=None, scalar=()),
    AttributeBecameInput("Clip", since=11, attribute="max", position=2, dtype=None, scalar=()),
    Rewritten("Mod", since=28, downward=_mod_down),
    Rewritten("BitShift", since=28, downward=_shift_down),
    Rewritten("Cast", since=6, upward=_type_name_up, downward=_type_name_down),
    AttributeAdded("Cast CastLike QuantizeLinear", since=19, attribute="saturate", matters=False),
    AttributeAdded("Cast CastLike", since=24, attribute="round_mode", matters=False),
    Rewritten("Cast CastLike", since=24, upward=_saturation_up, downward=_saturation_down),
    Rewritten(_QUANTIZATION, since=13, downward=_per_axis_down),
    AttributeAdded(_QUANTIZATION, since=21, attribute="block_size"),
    Rewritten("QuantizeLinear", since=21, downward=_quantized_type_down),
    Rewritten(_QUANTIZATION, since=23, downward=_scale_type_down),
    NegativeAxesAllowed(f"{_REDUCTIONS} ReduceSum", since=11, attribute="axes"),
    Rewritten("ReduceSum", since=13, upward=_no_axes_up),
    AttributeBecameInput("ReduceSum", since=13, attribute="axes", position=1),
    Rewritten("ReduceSum", since=13, downward=_no_axes_down),
    Rewritten(_REDUCTIONS, since=18, upward=_no_axes_up),
    AttributeBecameInput(_REDUCTIONS, since=18, attribute="axes", position=1),
    Rewritten(_REDUCTIONS, since=18, downward=_no_axes_down),
    Rewritten("ReduceMax ReduceMin", since=20, downward=_boolean_extreme_down),
    NegativeAxesAllowed("ArgMax ArgMin TopK", since=11, attribute="axis"),
    AttributeAdded("ArgMax ArgMin", since=12, attribute="select_last_index"),
    AttributeBecameInput("TopK", since=10, attribute="k", position=1, scalar=(1,)),
    AttributeAdded("TopK", since=11, attribute="sorted", matters=False),
    Rewritten("TopK", since=11, downward=_smallest_down),
    AttributeRemoved("Gemm", since=7, attribute="broadcast", was=1),
    Rewritten("Gemm", since=11, downward=_gemm_bias_down),
    Rewritten("Gemm", since=29, downward=_gemm_rank_down),
    DefaultChanged("DFT", since=20, attribute="axis", unstated=-2),
    AttributeBecameInput("DFT", since=20, attribute="axis", position=2, scalar=()),
    AttributeAdded("HammingWindow", since=29, attribute="alpha", was=25 / 46),
    AttributeAdded("HammingWindow", since=29, attribute="beta", was=21 / 46),
)
