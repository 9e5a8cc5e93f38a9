"""The composites that ONNX has an operator for. The others are written as their bodies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxsmith.core import composites
from onnxsmith.core.dtypes import is_float
from onnxsmith.core.graph import Kind, Node
from onnxsmith.errors import UnsupportedError
from onnxsmith.opsets import Operation
from onnxsmith.shapes import symbols_of
from onnxsmith.targets.onnx.frame import Form, Frame, shape_of
from onnxsmith.targets.onnx.pending import Value


def _operands(frame: Frame, node: Node) -> list[Value]:
    return [frame.operand(source) for source in node.inputs]


def _softmax(frame: Frame, node: Node) -> Value:
    op_type = "Softmax" if node.kind is composites.softmax else "LogSoftmax"
    return frame.write(op_type, *_operands(frame, node), axis=node.params["axis"])


def _gelu(frame: Frame, node: Node) -> Value:
    approximate = "tanh" if node.params["approximate"] else "none"
    return frame.write("Gelu", *_operands(frame, node), approximate=approximate)


def _normalisation(frame: Frame, node: Node) -> Value:
    write, (x, *affine) = frame.write, _operands(frame, node)
    axis, epsilon, centred = (
        node.params["axis"],
        node.params["epsilon"],
        node.kind is composites.layer_norm,
    )
    op_type = "LayerNormalization" if centred else "RMSNormalization"
    plain = affine and all(part.shape == node.shape[axis:] for part in affine)
    if plain and x.dtype == "float32" and write.has(op_type):
        return write(op_type, x, *affine, axis=axis, epsilon=epsilon)
    # The body would do too, but this is the spelling that toolchains recognise.
    axes = list(range(axis, len(node.shape)))
    if centred:
        x = write("Sub", x, write("ReduceMean", x, axes))
    variance = write("ReduceMean", write("Pow", x, 2), axes)
    x = write("Div", x, write("Sqrt", write("Add", variance, epsilon)))
    for name, part in zip(("Mul", "Add"), affine):
        x = write(name, x, part)
    return x


def _window(node: Node) -> dict[str, Any]:
    pads = (*node.params["before"], *node.params["after"])
    if symbols_of(pads) or min(pads, default=-1) < 0 or not is_float(node.dtype):
        raise UnsupportedError("ONNX's windows take floats, and pads that are fixed")
    return {"pads": pads, "strides": node.params["strides"], "dilations": node.params["dilations"]}


def _conv(frame: Frame, node: Node) -> Value:
    op_type = "Conv" if node.kind is composites.conv else "ConvTranspose"
    attributes = _window(node) | {"group": node.params["groups"]}
    if not symbols_of(kernel := node.inputs[1].shape[2:]):
        attributes["kernel_shape"] = kernel
    return frame.write(op_type, *_operands(frame, node), **attributes)


def _pool(frame: Frame, node: Node) -> Value:
    kernel, (x,) = node.params["kernel"], _operands(frame, node)
    attributes = _window(node) | {"kernel_shape": kernel}
    if len(kernel) > 3 or any(pad >= size for pad, size in zip(attributes["pads"], kernel * 2)):
        raise UnsupportedError("engines refuse a pad as long as the kernel, and four axes")
    if node.params["combine"] == "max":
        return frame.write("MaxPool", x, **attributes)
    mean = frame.write("AveragePool", x, count_include_pad=1, **attributes)
    return frame.write("Mul", mean, math.prod(kernel))


def _recurrent(frame: Frame, node: Node) -> Sequence[Value]:
    write, (x, w, r, bias, *rest) = frame.write, _operands(frame, node)
    if not isinstance(hidden := shape_of(r)[1], int):
        raise UnsupportedError("the size of a recurrent state must be fixed")
    attributes = {"hidden_size": hidden}
    if node.kind is composites.gru:
        second, attributes["linear_before_reset"] = rest.pop(0), 1
    else:
        second = write.constant(np.zeros(4 * hidden, x.dtype))
    biases = write("Concat", bias, second, axis=0)
    w, r, biases, *states = (write("Unsqueeze", part, [0]) for part in (w, r, biases, *rest))
    inputs = [x, w, r, biases, None, *states]
    every, *last = write.write(Operation("", node.op.upper(), inputs, attributes, 1 + len(states)))
    return [write("Squeeze", every, [1]), *(write("Squeeze", state, [0]) for state in last)]


FORMS: dict[Kind, Form] = {
    composites.softmax: _softmax,
    composites.log_softmax: _softmax,
    composites.gelu: _gelu,
    composites.layer_norm: _normalisation,
    composites.rms_norm: _normalisation,
    composites.conv: _conv,
    composites.conv_transpose: _conv,
    composites.pool: _pool,
    composites.lstm: _recurrent,
    composites.gru: _recurrent,
}
