"""Quantised operators as QDQ: DequantizeLinear, the float operator and QuantizeLinear."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxsmith.core.dtypes import FLOAT32, UINT8, DType, is_integer
from onnxsmith.operators.microsoft import DOMAIN
from onnxsmith.opsets import Operation
from onnxsmith.shapes import product
from onnxsmith.targets.onnx.equivalents.registry import equivalent, numbers
from onnxsmith.targets.onnx.pending import Value
from onnxsmith.targets.onnx.reshaping import known_shape, reshape
from onnxsmith.targets.onnx.sizes import Sizes
from onnxsmith.targets.onnx.substitutes.registry import only_if

if TYPE_CHECKING:
    from onnxsmith.targets.onnx.writer import Writer

#: Before it, a tensor had one scale.
_PER_AXIS_SINCE = 13


def is_quantised(op_type: str) -> bool:
    return op_type.startswith("QLinear") or op_type in (
        "DequantizeLinear",
        "QGemm",
        "QuantizeLinear",
    )


def _parameter(write: Writer, value: Value) -> Value:
    shape = known_shape(write, value)
    only_if(len(shape) <= 1 or product(shape) == 1)
    return reshape(write, value, ()) if product(shape) == 1 else value


def _real(
    write: Writer, codes: Value, scale: Value, zero: Value | None, axis: int | None = None
) -> Value:
    """Without an `axis`, there must be one scale."""
    only_if(scale.dtype == FLOAT32)
    inputs = [codes, *(_parameter(write, x) for x in (scale, zero) if x is not None)]
    if zero is not None and known_shape(write, inputs[1]) != known_shape(write, inputs[2]):
        inputs[1:] = map(write.constant, np.broadcast_arrays(*map(numbers, inputs[1:])))
    is_per_axis = bool(known_shape(write, inputs[1]))
    only_if(axis is not None or not is_per_axis)
    operation = Operation("", "DequantizeLinear", inputs, {"axis": axis} if is_per_axis else {})
    (result,) = write.write(operation)
    result.dtype, result.shape = FLOAT32, write.shape(codes)
    result.codes = operation if all(x.is_constant for x in inputs) else None
    return result


def _codes(write: Writer, x: Value, scale: Value, zero: Value | None, dtype: DType | None) -> Value:
    zero = write.constant(np.zeros((), dtype)) if zero is None else zero
    only_if(scale.dtype == FLOAT32)
    only_if(all(product(known_shape(write, value)) == 1 for value in (scale, zero)))
    return write("QuantizeLinear", x, reshape(write, scale, ()), reshape(write, zero, ()))


def _bias(write: Writer, sums: Value, a_scale: Value, b_scale: Value) -> Value:
    """It is in units of the product."""
    scales = [_parameter(write, scale) for scale in (a_scale, b_scale)]
    if all(scale.is_constant for scale in scales):
        unit = write.constant(np.asarray(numbers(scales[0]) * numbers(scales[1])))
    else:
        unit = write("Mul", *scales)
    shape = known_shape(write, sums)
    only_if(known_shape(write, unit) in ((), shape[-1:]))
    return _real(write, sums, unit, None, len(shape) - 1)


def _channels_first(
    write: Writer, op_type: str, x: Value, *inputs: Value, **attributes: Any
) -> Value:
    if not attributes.pop("channels_last", 0):
        return write(op_type, x, *inputs, **attributes)
    last = len(known_shape(write, x)) - 1
    x = write("Transpose", x, perm=(0, last, *range(1, last)))
    result = write(op_type, x, *inputs, **attributes)
    return write("Transpose", result, perm=(0, *range(2, last + 1), 1))


def _unary(
    op_type: str,
    write: Writer,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    **attributes: Any,
) -> Value:
    result = _channels_first(write, op_type, _real(write, x, x_scale, x_zero), **attributes)
    return _codes(write, result, scale, zero, x.dtype)


def _binary(op_type: str, write: Writer, *inputs: Any) -> Value:
    result = write(op_type, _real(write, *inputs[:3]), _real(write, *inputs[3:6]))
    return _codes(write, result, inputs[6], (*inputs, None)[7], inputs[0].dtype)


for _name in "AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid":
    equivalent(f"QLinear{_name}", domain=DOMAIN)(partial(_unary, _name))
for _name in "Add", "Mul":
    equivalent(f"QLinear{_name}", domain=DOMAIN)(partial(_binary, _name))


@equivalent("QLinearSoftmax", domain=DOMAIN)
def _softmax(write: Writer, x: Value, *parameters: Any, axis: int = -1, opset: int) -> Value:
    shape = known_shape(write, x)
    axis %= len(shape)
    rows = shape if opset >= 13 else (*shape[:axis], product(shape[axis:]))
    result = _unary("Softmax", write, reshape(write, x, rows), *parameters, axis=axis)
    result.shape = rows
    return reshape(write, result, shape, Sizes.of(write, [x]))


@equivalent("QLinearConcat", domain=DOMAIN)
def _concat(write: Writer, scale: Value, zero: Value, *inputs: Value, axis: int) -> Value:
    parts = [_real(write, *part) for part in zip(inputs[::3], inputs[1::3], inputs[2::3])]
    return _codes(write, write("Concat", *parts, axis=axis), scale, zero, None)


@equivalent("QLinearWhere", domain=DOMAIN)
def _where(write: Writer, condition: Value, *inputs: Any) -> Value:
    chosen = write("Where", condition, _real(write, *inputs[:3]), _real(write, *inputs[3:6]))
    return _codes(write, chosen, inputs[6], inputs[7], None)


@equivalent("QLinearConv")
@equivalent("QLinearConv", domain=DOMAIN)
def _conv(write: Writer, *inputs: Any, **attributes: Any) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = inputs
    operands = [_real(write, x, x_scale, x_zero), _real(write, w, w_scale, w_zero, 0)]
    operands += [_bias(write, sums, x_scale, w_scale) for sums in bias]
    stated = {name: value for name, value in attributes.items() if value != "NOTSET"}
    return _codes(write, _channels_first(write, "Conv", *operands, **stated), scale, zero, None)


@equivalent("QLinearMatMul")
def _product(write: Writer, *inputs: Any) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    right = _real(write, b, b_scale, b_zero, len(known_shape(write, b)) - 1)
    return _codes(
        write, write("MatMul", _real(write, a, a_scale, a_zero), right), scale, zero, None
    )


@equivalent("QGemm", domain=DOMAIN)
def _gemm(write: Writer, *inputs: Any, alpha: float = 1.0, **flags: int) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero = inputs[:6]
    c, scale, zero = (*inputs[6:], None, None, None)[:3]
    columns = int(not flags.get("transB"))
    operands = [_real(write, a, a_scale, a_zero), _real(write, b, b_scale, b_zero, columns)]
    operands += [] if c is None else [_bias(write, c, a_scale, b_scale)]
    result = write("Gemm", *operands, alpha=alpha, beta=alpha, **flags)
    return result if scale is None or zero is None else _codes(write, result, scale, zero, None)


def _standard(op_type: str, write: Writer, *inputs: Value, **attributes: int) -> Value:
    return write(op_type, *inputs, **attributes)


for _name in "QuantizeLinear", "DequantizeLinear":
    equivalent(_name, domain=DOMAIN)(partial(_standard, _name))


# A scale for each channel, where the opset has one for the whole tensor.


def _along(write: Writer, x: Value, parameter: Value, axis: int) -> Value:
    rank, shape = len(known_shape(write, x)), known_shape(write, parameter)
    only_if(write.opset < _PER_AXIS_SINCE and len(shape) == 1)
    only_if(parameter.dtype == FLOAT32)
    shape += (1,) * (rank - 1 - (axis % rank if rank > 1 else 0))
    if parameter.is_constant:
        return write.constant(numbers(parameter).reshape(shape))  # type: ignore[arg-type]
    return reshape(write, parameter, shape)


@equivalent("DequantizeLinear")
def _scaled_afterwards(
    write: Writer, codes: Value, scale: Value, zero: Value | None = None, *, axis: int, **more: int
) -> Value:
    only_if(not any(more.values()))
    scale, zeros = _along(write, codes, scale, axis), np.zeros(1) if zero is None else numbers(zero)
    is_shared = bool((zeros == zeros.flat[0]).all())
    shared = [] if zero is None or not is_shared else [np.asarray(zeros.flat[0])]
    steps = write("DequantizeLinear", codes, np.ones((), FLOAT32), *shared)
    if not is_shared:
        offsets = _along(write, codes, write.constant(zeros.astype(FLOAT32)), axis)
        steps = write("Sub", steps, offsets)
    return write("Mul", steps, scale)


@equivalent("QuantizeLinear")
def _scaled_beforehand(
    write: Writer, x: Value, scale: Value, zero: Value | None = None, *, axis: int, **more: int
) -> Value:
    zeros = np.zeros(1, UINT8) if zero is None else numbers(zero)
    only_if(not any(value for name, value in more.items() if name != "saturate"))
    only_if(is_integer(zeros.dtype) and (zeros == zeros.flat[0]).all())
    steps = write("Div", x, _along(write, x, scale, axis))
    return write("QuantizeLinear", steps, np.ones((), FLOAT32), np.asarray(zeros.flat[0]))
