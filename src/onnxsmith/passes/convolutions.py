"""Convolutions and pools in terms of simpler ones."""

from __future__ import annotations

from itertools import permutations
from math import prod

from onnxsmith.core import composites, ops
from onnxsmith.core.dtypes import FLOAT32
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor
from onnxsmith.passes.driver import Uses, on
from onnxsmith.shapes import ceil_div, le, product, typical

#: How many windows an element must lie in for two passes to pay.
_WIDE_POOL = 16
#: With these the weights are so much smaller than the image that they can be packed in each call.
_PIXELS_FOR_EACH_OUTPUT = 4
_NO_WINDOW = {"kernel": 1, "strides": 1, "dilations": 1, "before": 0, "after": 0}


def is_pointwise(node: Node) -> bool:
    """Whether a convolution is one matrix product on each pixel."""
    ones = *node.inputs[1].shape[2:], *node.params["strides"], node.params["groups"]
    pads = *node.params["before"], *node.params["after"]
    return all(size == 1 for size in ones) and all(pad == 0 for pad in pads)


@on(composites.conv_transpose)
def split_phases(node: Node, uses: Uses) -> Tensor | None:
    """As one plain convolution with a set of output channels for each phase of the strides."""
    strides, groups = node.params["strides"], node.params["groups"]
    known = all(isinstance(size, int) and size > 0 for size in node.inputs[1].shape)
    if not known or set(node.params["dilations"]) != {1}:
        return None
    x, w, *bias = map(Tensor, node.inputs)
    channels, share, *sizes = w.shape
    rank, phases = len(sizes), product(strides)
    taps = [ceil_div(size, stride) for size, stride in zip(sizes, strides)]
    spare = [count * stride - size for count, stride, size in zip(taps, strides, sizes)]
    paired = [size for pair in zip(taps, strides) for size in pair]
    w = ops.pad(w, [0] * w.rank, [0, 0, *spare]).reshape(
        [groups, channels // groups, share, *paired]
    )
    tap_axes, phase_axes = range(3, w.rank, 2), range(4, w.rank, 2)
    w = ops.flip(w, *tap_axes).transpose([0, *phase_axes, 2, 1, *tap_axes])
    reach = tuple(count - 1 for count in taps)
    result = composites.conv(
        x,
        w.reshape([groups * phases * share, channels // groups, *taps]),
        strides=(1,) * rank,
        dilations=(1,) * rank,
        before=reach,
        after=reach,
        groups=groups,
    ).move_axis(1, -1)
    batch, *places, _ = result.shape
    result = result.reshape([batch, *places, groups, phases, share])
    if bias:
        repeated = bias[0].reshape([groups, 1, share]).broadcast_to([groups, phases, share])
        result = result + repeated.reshape([-1]).reshape([groups, phases, share])
    result = result.reshape([batch, *places, groups, *strides, share])
    interleaved = [axis for i in range(rank) for axis in (1 + i, rank + 2 + i)]
    result = result.transpose([0, *interleaved, rank + 1, result.rank - 1])
    full = [count * stride for count, stride in zip(places, strides)]
    result = result.reshape([batch, *full, groups * share]).move_axis(-1, 1)
    before = [0, 0, *(-cut for cut in node.params["before"])]
    after = [want - have - added for want, have, added in zip(node.shape, result.shape, before)]
    # What is added beyond the full result, as output padding, holds the bias alone.
    if bias and not all(le(count, 0).holds for count in (*before, *after)):
        bare = composites.conv_transpose(x, Tensor(node.inputs[1]), **node.params)
        return bare + bias[0].reshape([node.shape[1], *[1] * rank])
    return ops.with_shape(ops.pad(result, before, after), node.shape)


@on(composites.pool)
def separate_pool(node: Node, uses: Uses) -> Tensor | None:
    """Windows that overlap much are pooled along one axis at a time."""
    kernel, strides = node.params["kernel"], node.params["strides"]
    if sum(size > 1 for size in kernel) < 2 or prod(kernel) < _WIDE_POOL * prod(strides):
        return None
    x = Tensor(node.inputs[0])
    for axis in range(len(kernel)):
        params = {
            name: tuple(n if at == axis else neutral for at, n in enumerate(node.params[name]))
            for name, neutral in _NO_WINDOW.items()
        }
        x = composites.pool(x, combine=node.params["combine"], **params)
    return ops.with_shape(x, node.shape)


@on(composites.conv)
def repeat_channels(node: Node, uses: Uses) -> Tensor | None:
    """A depthwise convolution with several filters for each channel, as one with one."""
    x, w, *bias = map(Tensor, node.inputs)
    groups: int = node.params["groups"]
    outputs, share, *_ = w.shape
    if share != 1 or not isinstance(outputs, int) or not 1 < groups < outputs < 8 * groups:
        return None
    pixels = x.move_axis(1, -1)
    repeated = pixels[..., None].broadcast_to([*pixels.shape, outputs // groups])
    x = repeated.reshape([*pixels.shape[:-1], outputs]).move_axis(-1, 1)
    return composites.conv(x, w, *bias, **{**node.params, "groups": outputs})


@on(composites.conv)
def scale_weights_instead(node: Node, uses: Uses) -> Tensor | None:
    """Squeeze-and-excitation scales each channel of an image, which the next weights can do."""
    scaled, w, *bias = node.inputs
    outputs, channels, *kernel = w.shape
    if scaled.op != "mul" or uses.count(scaled) > 1 or node.dtype != FLOAT32:
        return None
    batch, _, *sizes = node.shape
    is_large = typical(product(sizes)) >= _PIXELS_FOR_EACH_OUTPUT * typical(outputs)
    if not (is_pointwise(node) and is_large):
        return None
    for x, factors in permutations(scaled.inputs):
        if factors.op == "broadcast" and factors.inputs[0].shape == (batch, channels, *kernel):
            matrix = Tensor(w).reshape([outputs, channels]).mT
            weights = Tensor(factors.inputs[0]).reshape([batch, channels, 1]) * matrix
            rows = Tensor(x).move_axis(1, -1).reshape([batch, product(sizes), channels])
            result = (rows @ weights).reshape([batch, *sizes, outputs])
            result = result + Tensor(bias[0]) if bias else result
            return ops.with_shape(result.move_axis(-1, 1), node.shape)
    return None
