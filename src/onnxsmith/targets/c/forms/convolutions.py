"""Convolution and pooling, on channels-last images."""

from __future__ import annotations

import itertools
import math
from dataclasses import asdict, astuple

from onnxsmith.core import composites, ops
from onnxsmith.core.dtypes import FLOAT32
from onnxsmith.core.graph import Node
from onnxsmith.core.primitives import identity
from onnxsmith.core.tensor import Tensor
from onnxsmith.passes.patterns import Op, Pattern, number
from onnxsmith.shapes import Dim, ceil_div, le, product
from onnxsmith.targets.c.block import Block, kernel
from onnxsmith.targets.c.forms import winograd
from onnxsmith.targets.c.forms.products import is_single, pack
from onnxsmith.targets.c.forms.sliding import (
    channels_last,
    geometry,
    is_slidable,
    join_taps,
    reads_everything,
    slide,
    window_of,
)
from onnxsmith.targets.c.options import Options
from onnxsmith.targets.c.steps import Call, Epilogue
from onnxsmith.targets.c.terms import View, typical

#: As in `depthwise.h`.
_MOST_TAPS = 256
_MOST_SHIFTS = 16


def _suits(node: Node) -> bool:
    return is_single(node) and is_slidable(node)


def pool(node: Node, options: Options) -> Tensor | None:
    window, combine = window_of(node, node.params["kernel"]), node.params["combine"]
    taps = product(window.kernel)
    if not _suits(node) or not isinstance(taps, int) or taps > _MOST_TAPS:
        return None
    x = Tensor(node.inputs[0]).move_axis(1, -1)
    padding = ops.full(x.shape[-1:], identity(combine, FLOAT32), FLOAT32)
    name = "SMITH_MAXIMUM" if combine == "max" else "SMITH_SUM"
    return slide(depthwise, node, window, x, padding, combine=name)


def conv(node: Node, options: Options) -> Tensor | None:
    if not _suits(node):
        return None
    x, w, *bias = map(Tensor, node.inputs)
    groups, (outputs, share, *sizes) = node.params["groups"], w.shape
    window, taps = window_of(node, sizes), product(sizes)
    x = channels_last(x, share * groups)
    # [groups, taps*channels, columns]
    matrices = w.move_axis(1, -1).reshape([groups, outputs // groups, taps * share]).mT

    if share == 1 and outputs == groups > 1 and isinstance(taps, int) and taps <= _MOST_TAPS:
        weights = w.reshape([groups, taps]).mT
        zeros = ops.full([groups], 0.0)
        return slide(
            depthwise, node, window, x, zeros, weights, *bias, combine="SMITH_WEIGHTED_SUM"
        )
    if taps == 1 and groups == 1 and x.shape[1:-1] == node.shape[2:] and _is_plain(node):
        result = x @ matrices[0]
        return (result + bias[0] if bias else result).move_axis(-1, 1)
    if plan := winograd.choose(node, options):
        both = winograd.transform(w, plan.size, options), pack(matrices, options)
        zeros = ops.full([share], 0.0)
        return slide(winograd_conv, node, window, x, zeros, *both, *bias, plan=plan)
    if line := winograd.choose_line(node, options):
        both = winograd.transform_line(w, line, options), pack(matrices, options)
        source, slope = _before_leaky_relu(node.inputs[0])
        x, zeros = channels_last(source, share), ops.full([share], 0.0)
        return slide(winograd_line, node, window, x, zeros, *both, *bias, plan=line, slope=slope)
    if _has_few_outputs(node, options):
        return _multiply_then_shift(node, x, options)

    x, window, pixels = join_taps(node, x, window, 0)
    zeros = ops.full([groups * share * pixels], 0.0)
    return slide(direct_conv, node, window, x, zeros, pack(matrices, options), *bias)


def _before_leaky_relu(node: Node) -> tuple[Tensor, float]:
    """Its input and slope. A vocoder's residual reads that input too, so it is stored anyway."""
    x, factor = Pattern(), Pattern()
    for found in Op("where", Op("lt", x, 0), x * factor, x).match(node):
        slope = number(found[factor])
        if slope is not None and 0 < slope < 1 and found[x].type == node.type:
            return Tensor(found[x]), slope
    return Tensor(node), 1.0


def _has_few_outputs(node: Node, options: Options) -> bool:
    """Whether all the taps' outputs side by side fill at most half as many vectors."""
    outputs, channels, *sizes = map(typical, node.inputs[1].shape)
    taps, lanes = math.prod(sizes), options.level.lanes
    few = 2 * math.ceil(taps * outputs / lanes) <= taps <= _MOST_SHIFTS
    return reads_everything(node) and few and channels >= 4 * lanes


def _multiply_then_shift(node: Node, x: Tensor, options: Options) -> Tensor:
    """One product gives what each pixel adds through each tap. Shifted, those sum to the result."""
    w, *bias = map(Tensor, node.inputs[1:])
    outputs, channels, *sizes = w.shape
    taps = list(itertools.product(*(range(typical(size)) for size in sizes)))
    matrix = w.move_axis(0, -1).reshape([channels, len(taps) * outputs])
    spare = -matrix.shape[1] % options.level.lanes
    parts = x @ ops.pad(matrix, [0, 0], [0, spare])
    parts = ops.pad(parts, [0, *node.params["before"], 0], [0, *node.params["after"], 0])
    addends = []
    for index, tap in enumerate(taps):
        part = parts.narrow(x.rank - 1, index * outputs, outputs)
        for axis, (place, dilation) in enumerate(zip(tap, node.params["dilations"]), 1):
            part = part.narrow(axis, place * dilation, node.shape[axis + 1])
        addends.append(part)
    return sum(addends[1:] + bias, addends[0]).move_axis(-1, 1)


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
    source, *operands = node.inputs
    image, views = block.dense(source), [block.dense(operand) for operand in operands]
    names = ["padding", "weights"] if name == "depthwise" else ["zeros", "panels"]
    names += ["direct"] * name.startswith("winograd")
    if isinstance(scratch := fields.get("scratch"), tuple):
        fields["scratch"] = block.new(FLOAT32, scratch)
    out, window = block.new(FLOAT32, node.shape), geometry(node, source.shape[-1])
    fields = {"input": image, **dict(zip(names, views)), "out": out, "window": window, **fields}
    flops = 2 * product([depth, *node.params["window"].kernel, *node.shape])
    epilogue = Epilogue(bias=views[-1] if len(views) > len(names) else None)
    block.add(Call(name, name, name, fields, flops, epilogue, node.shape[-1]))
    return out


@kernel
def direct_conv(block: Block, node: Node) -> View:
    groups = node.inputs[2].shape[0]
    depth, columns = node.inputs[1].shape[0] // groups, node.shape[-1] // groups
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


@kernel
def winograd_line(block: Block, node: Node) -> View:
    plan, (dilation,) = node.params["plan"], node.params["window"].dilations
    channels, panel = node.inputs[0].shape[-1], block.options.level.panel
    tiles = (plan.block + plan.pieces) * dilation + 1
    scratch = block.options.threads, 8, tiles, channels + 2 * panel
    fields = {"scratch": scratch, "columns": node.shape[-1], **asdict(plan)}
    fields["slope"] = node.params["slope"]
    return _call(block, node, "winograd1d", channels, **fields)
