"""Convolutions, on channels-last images."""

from __future__ import annotations

from onnxsmith import shapes
from onnxsmith.core import composites, ops
from onnxsmith.core.dtypes import HALVES, INT32, is_float
from onnxsmith.core.graph import Node, TensorType
from onnxsmith.core.tensor import Operand, Tensor, emit
from onnxsmith.passes.convolutions import is_pointwise
from onnxsmith.passes.quantised import centred_codes
from onnxsmith.schedule.block import Block, kernel
from onnxsmith.schedule.steps import Call
from onnxsmith.schedule.terms import View
from onnxsmith.shapes import product
from onnxsmith.targets.gpu.calls import Convolution
from onnxsmith.targets.gpu.forms.operands import dense, multiplied_type
from onnxsmith.targets.gpu.target import Target

_MOST_AXES = 3


def conv(node: Node) -> Tensor | None:
    x, w, *bias = map(Tensor, node.inputs)
    groups = node.params["groups"]
    x = ops.with_shape(x, [x.shape[0], w.shape[1] * groups, *x.shape[2:]])
    result: Tensor | None
    if groups > 1 and w.shape[:2] == (groups, 1):
        result = _depthwise(node, x, w)
    elif node.dtype in HALVES and is_pointwise(node):
        result = x.move_axis(1, -1) @ w.reshape(w.shape[:2]).mT  # That can take an epilogue.
    elif is_float(node.dtype):
        result = _by_library(node, x, w) if x.rank - 2 <= _MOST_AXES else None
    else:
        result = _of_bytes(node, x, w) if node.dtype == INT32 and groups == 1 else None
    if result is None:
        return None
    for vector in bias:
        result += ops.with_shape(vector, node.shape[1:2], "the bias")
    return ops.with_shape(result.move_axis(-1, 1), node.shape)


def _windows(node: Node, x: Tensor, fill: Operand = 0) -> Tensor:
    """As [batch, *positions, *kernel, channels]."""
    geometry = {key: node.params[key] for key in ("strides", "dilations", "before", "after")}
    return composites.windows(x, node.inputs[1].shape[2:], **geometry, fill=fill).move_axis(1, -1)


def _depthwise(node: Node, x: Tensor, w: Tensor) -> Tensor:
    """A loop, which takes the bias and the activation along as the library would not."""
    return ops.sum(_windows(node, x) * w[:, 0].move_axis(0, -1), range(x.rank - 1, 2 * x.rank - 3))


def _of_bytes(node: Node, x: Tensor, w: Tensor) -> Tensor | None:
    """As a product of the windows' codes."""
    image, weights = centred_codes(x.node), centred_codes(w.node)
    if image is None or weights is None or image[1].size != 1:
        return None
    (codes, zero), (w_codes, w_zero) = image, weights
    if product(w_zero.shape[1 - w.rank :]) != 1:
        return None
    zero, depth = zero.reshape([]), product(w.shape[1:])
    patches = _windows(node, codes, zero.cast(codes.dtype))
    if zero.is_constant and zero.cast(codes.dtype).value() != zero.value():
        return None  # No code stands for the padding.
    left = patches.reshape([*patches.shape[: x.rank - 1], depth]).cast(INT32) - zero
    right = w_codes.move_axis(1, -1).reshape([w.shape[0], depth]).mT.cast(INT32)
    return left @ (right - w_zero.reshape([w_zero.size]))


def _by_library(node: Node, x: Tensor, w: Tensor) -> Tensor:
    strides, dilations, before, after = (
        node.params[key] for key in ("strides", "dilations", "before", "after")
    )
    # cuDNN pads both sides alike, and knows channels-last only from two axes on.
    pads = tuple(shapes.maximum(shapes.minimum(*pair), 0) for pair in zip(before, after))
    left, right = ([0, *(n - pad for n, pad in zip(side, pads)), 0] for side in (before, after))
    x, w = ops.pad(x.move_axis(1, -1), left, right), w.move_axis(1, -1)
    shape = result = node.shape[0], *node.shape[2:], node.shape[1]
    if len(pads) == 1:
        x, w, shape = x.unsqueeze(1), w.unsqueeze(1), (shape[0], 1, *shape[1:])
        strides, dilations, pads = (1, *strides), (1, *dilations), (0, *pads)
    params = {"strides": strides, "dilations": dilations, "pads": pads}
    type = TensorType(node.dtype, shape)
    return emit(convolution, x, w, type=type, groups=node.params["groups"], **params).reshape(
        result
    )


@kernel
def convolution(block: Block[Target], node: Node) -> View:
    image, weights = (dense(block, source) for source in node.inputs)
    out = block.new(dtype := multiplied_type(node.dtype), node.shape)
    out.buffer.role = "returned"
    params = {name: value for name, value in node.params.items() if name != "type"}
    arguments = Convolution(dtype=dtype, image=image, weights=weights, shape=node.shape, **params)
    block.add(Call("convolution", arguments, 2 * product(node.shape + node.inputs[1].shape[1:])))
    return out
