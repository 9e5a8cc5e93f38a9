"""Convolution and pooling on [batch, channels, *spatial], with any number of spatial axes."""

from __future__ import annotations

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.composites.definition import composite
from onnxsmith.core.primitives import identity
from onnxsmith.core.tensor import Operand, Tensor
from onnxsmith.errors import ShapeError
from onnxsmith.shapes import Dim, Shape, product

Steps = tuple[int, ...]


def window_count(size: Dim, kernel: Dim, stride: int, dilation: int) -> Dim:
    """How many windows fit along an axis whose size includes its padding."""
    if stride < 1 or dilation < 1:
        raise ShapeError("strides and dilations must be at least 1")
    reach = (kernel - 1) * dilation + 1
    message = f"a window of {reach} does not fit a padded size of {size}"
    ops.require(shapes.ge(size + stride, reach), message)
    return (size - reach) // stride + 1


def windows(
    x: Tensor,
    kernel: Shape,
    strides: Steps,
    dilations: Steps,
    before: Shape,
    after: Shape,
    fill: Operand = 0,
) -> Tensor:
    """Every window of `x`, as [batch, channels, *positions, *kernel]."""
    rank = len(kernel)
    if x.rank != rank + 2:
        raise ShapeError(f"a window of rank {rank} does not suit {x.node.type}")
    x = ops.pad(x, [0, 0, *before], [0, 0, *after], fill)
    for axis in reversed(range(rank)):
        count = window_count(x.shape[2 + axis], kernel[axis], strides[axis], dilations[axis])
        index = ops.iota(count)[:, None] * strides[axis] + ops.iota(kernel[axis]) * dilations[axis]
        x = ops.gather(x, index, axis=2 + axis)
    return x.transpose([0, 1, *range(2, x.rank, 2), *range(3, x.rank, 2)])


@composite
def pool(
    x: Tensor,
    *,
    combine: str,
    kernel: Steps,
    strides: Steps,
    dilations: Steps,
    before: Shape,
    after: Shape,
) -> Tensor:
    """The "max" or the sum ("add") of each window. Padding takes no part."""
    patches = windows(x, kernel, strides, dilations, before, after, identity(combine, x.dtype))
    return ops.reduce(combine, patches, range(x.rank, patches.rank))


@composite
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Steps,
    dilations: Steps,
    before: Shape,
    after: Shape,
    groups: int,
) -> Tensor:
    """`w` is [outputs, channels/groups, *kernel], and `bias` is [outputs]."""
    outputs, share, *kernel = w.shape
    batch, channels, *_ = x.shape
    message = f"{channels} channels do not suit weights {w.node.type} in {groups} groups"
    ops.require(shapes.eq(channels, share * groups), message)
    ops.require(shapes.eq(outputs % groups, 0), message)
    patches = windows(x, tuple(kernel), strides, dilations, before, after)
    places = patches.shape[2 : x.rank]
    columns = patches.transpose([0, 1, *range(x.rank, patches.rank), *range(2, x.rank)])
    depth = share * product(kernel)
    columns = columns.reshape([batch, groups, depth, product(places)])
    result = w.reshape([groups, outputs // groups, depth]) @ columns
    return _biased(result.reshape([batch, outputs, *places]), bias)


@composite
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Steps,
    dilations: Steps,
    before: Shape,
    after: Shape,
    groups: int,
) -> Tensor:
    """`w` is [channels, outputs/groups, *kernel].

    `before` and `after` are cut from the full result. Output padding makes `after` smaller, or
    negative.
    """
    channels, share, *kernel = w.shape
    rank = len(kernel)
    if x.rank != w.rank:
        raise ShapeError(f"weights {w.node.type} do not suit {x.node.type}")
    for axis, stride in enumerate(strides, 2):
        spread = [0] * (axis + 1) + [stride - 1] + [0] * (x.rank - axis - 1)
        shape = [*x.shape[:axis], x.shape[axis] * stride, *x.shape[axis + 1 :]]
        x = ops.pad(x.unsqueeze(axis + 1), [0] * len(spread), spread).reshape(shape)
    grouped = w.reshape([groups, channels // groups, share, *kernel]).move_axis(2, 1)
    mirrored = ops.flip(grouped, *range(3, 3 + rank))
    reach = [(size - 1) * dilation for size, dilation in zip(kernel, dilations)]
    x = ops.pad(
        x,
        [0, 0, *(r - cut for r, cut in zip(reach, before))],
        [0, 0, *(r - cut - stride + 1 for r, cut, stride in zip(reach, after, strides))],
    )
    return conv(
        x,
        mirrored.reshape([groups * share, channels // groups, *kernel]),
        bias,
        strides=(1,) * rank,
        dilations=dilations,
        before=(0,) * rank,
        after=(0,) * rank,
        groups=groups,
    )


def _biased(result: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return result
    bias = ops.with_shape(bias, [result.shape[1]], "the bias")
    return result + bias.unsqueeze(*range(1, result.rank - 1))
