"""Convolution and pooling, on channels-last images."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

from onnxsmith.core import composites, ops
from onnxsmith.core.dtypes import FLOAT32
from onnxsmith.core.graph import Node, TensorType
from onnxsmith.core.primitives import identity
from onnxsmith.core.tensor import Tensor, emit
from onnxsmith.shapes import Dim, Shape, ceil_div, le, product
from onnxsmith.targets.c.block import Block, Kernel, kernel
from onnxsmith.targets.c.forms import winograd
from onnxsmith.targets.c.forms.products import is_single, pack
from onnxsmith.targets.c.options import Options
from onnxsmith.targets.c.steps import Call, Epilogue
from onnxsmith.targets.c.terms import View

#: As in `depthwise.h`.
_MOST_TAPS = 256
#: With fewer channels than this, one tap is too short a run, and a line of the kernel is one tap.
_FEW_CHANNELS = 16


@dataclass(frozen=True)
class _Window:
    kernel: Shape
    strides: Shape
    dilations: Shape
    before: Shape


def _window(node: Node, kernel: Sequence[Dim]) -> _Window:
    return _Window(tuple(kernel), *(node.params[key] for key in ("strides", "dilations", "before")))


def _suits(node: Node) -> bool:
    known = all(isinstance(size, int) and size > 0 for w in node.inputs[1:2] for size in w.shape)
    return is_single(node) and 3 <= len(node.shape) <= 5 and known


def _slide(
    primitive: Kernel, node: Node, window: _Window, *inputs: Tensor, **params: object
) -> Tensor:
    """The inputs are the image, a pixel of padding, and then any weights and bias."""
    batch, channels, *spatial = node.shape
    type = TensorType(node.dtype, (batch, *spatial, channels))
    rows = window.kernel, window.strides, window.dilations, window.before
    return emit(primitive, *inputs, type=type, window=rows, **params).move_axis(-1, 1)


def pool(node: Node, options: Options) -> Tensor | None:
    window, combine = _window(node, node.params["kernel"]), node.params["combine"]
    taps = product(window.kernel)
    if not _suits(node) or not isinstance(taps, int) or taps > _MOST_TAPS:
        return None
    x = Tensor(node.inputs[0]).move_axis(1, -1)
    padding = ops.full(x.shape[-1:], identity(combine, FLOAT32), FLOAT32)
    name = "SMITH_MAXIMUM" if combine == "max" else "SMITH_SUM"
    return _slide(depthwise, node, window, x, padding, combine=name)


def conv(node: Node, options: Options) -> Tensor | None:
    if not _suits(node):
        return None
    x, w, *bias = map(Tensor, node.inputs)
    groups, (outputs, share, *sizes) = node.params["groups"], w.shape
    window, taps = _window(node, sizes), product(sizes)
    x = ops.with_shape(x, [x.shape[0], share * groups, *x.shape[2:]]).move_axis(1, -1)
    # [groups, taps*channels, columns]
    matrices = w.move_axis(1, -1).reshape([groups, outputs // groups, taps * share]).mT

    if share == 1 and outputs == groups > 1 and isinstance(taps, int) and taps <= _MOST_TAPS:
        weights = w.reshape([groups, taps]).mT
        zeros = ops.full([groups], 0.0)
        return _slide(
            depthwise, node, window, x, zeros, weights, *bias, combine="SMITH_WEIGHTED_SUM"
        )
    if taps == 1 and groups == 1 and x.shape[1:-1] == node.shape[2:] and _is_plain(node):
        result = x @ matrices[0]
        return (result + bias[0] if bias else result).move_axis(-1, 1)
    if groups == 1 and (plan := winograd.choose(node, options)):
        panels = winograd.transform(w, plan.size, options)
        zeros = ops.full([share], 0.0)
        return _slide(winograd_conv, node, window, x, zeros, panels, *bias, plan=plan)

    depth = share
    if (
        groups == 1
        and isinstance(share, int)
        and share < _FEW_CHANNELS
        and window.dilations[-1] == 1
    ):
        others = [0] * (x.rank - 2)
        x = ops.pad(x, [*others, window.before[-1], 0], [*others, node.params["after"][-1], 0])
        depth = share * sizes[-1]
        window = replace(window, kernel=(*sizes[:-1], 1), before=(*window.before[:-1], 0))
    zeros = ops.full([depth], 0.0)
    return _slide(direct_conv, node, window, x, zeros, pack(matrices, options), *bias)


def _is_plain(node: Node) -> bool:
    return set(node.params["strides"]) == {1} and set(node.params["before"]) == {0}


def conv_transpose(node: Node, options: Options) -> Tensor | None:
    """As one plain convolution with a set of output channels for each phase of the strides."""
    strides, groups = node.params["strides"], node.params["groups"]
    if not _suits(node) or set(node.params["dilations"]) != {1}:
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


def _call(block: Block, node: Node, name: str, depth: Dim, /, **fields: object) -> View:
    source, padding, *parameters = node.inputs
    image, (images, *inputs, channels) = block.dense(source), source.shape
    window = _Window(*node.params["window"])
    names = ["zeros", "panels"] if name != "depthwise" else ["padding", "weights"]
    views = [block.dense(operand) for operand in (padding, *parameters)]
    scratch = fields.pop("scratch", None)
    if isinstance(scratch, tuple):
        fields["scratch"] = block.new(FLOAT32, scratch)
    out, ones = block.new(FLOAT32, node.shape), [1] * (3 - len(inputs))
    rows = zip(
        ("input", "output", "kernel", "strides", "dilations"),
        (inputs, node.shape[1:-1], window.kernel, window.strides, window.dilations),
    )
    geometry = {"images": images, "channels": channels, **{key: [*ones, *row] for key, row in rows}}
    geometry["before"] = [*[0] * len(ones), *window.before]
    fields = {"input": image, **dict(zip(names, views)), "out": out, "window": geometry, **fields}
    flops = 2 * depth * product(window.kernel) * product(node.shape)
    epilogue = Epilogue(bias=views[2] if len(views) > 2 else None)
    block.add(Call(name, name, name, fields, flops, epilogue, node.shape[-1]))
    return out


@kernel
def direct_conv(block: Block, node: Node) -> View:
    (depth,), groups = node.inputs[1].shape, node.inputs[2].shape[0]
    columns = node.shape[-1] // groups
    return _call(block, node, "conv", depth, groups=groups, depth=depth, columns=columns)


@kernel
def depthwise(block: Block, node: Node) -> View:
    return _call(block, node, "depthwise", 1, combine=node.params["combine"])


@kernel
def winograd_conv(block: Block, node: Node) -> View:
    size, tiles = astuple(node.params["plan"])
    channels, panel = node.inputs[0].shape[-1], block.options.level.panel
    scratch = block.options.threads, (size + 2) ** 2, tiles + 1, channels + 2 * panel
    fields = {"scratch": scratch, "size": size, "columns": node.shape[-1], "block": tiles}
    return _call(block, node, "winograd", channels, **fields)
