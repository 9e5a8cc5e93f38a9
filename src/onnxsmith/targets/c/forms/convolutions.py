"""Convolution and pooling, on channels-last images."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import ClassVar, Self

from onnxsmith.core import composites, ops
from onnxsmith.core.dtypes import FLOAT32
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor, fixed
from onnxsmith.passes.convolutions import is_pointwise
from onnxsmith.passes.patterns import Op, Pattern, number
from onnxsmith.schedule.block import Block, kernel
from onnxsmith.schedule.steps import Arguments, Call, plain_epilogue
from onnxsmith.schedule.terms import Term, View
from onnxsmith.shapes import Dim, le, product, typical
from onnxsmith.targets.c.forms import gemm, winograd
from onnxsmith.targets.c.forms.products import is_single
from onnxsmith.targets.c.forms.sliding import (
    Geometry,
    channels_last,
    geometry,
    is_slidable,
    join_taps,
    reads_everything,
    slide,
    window_of,
)
from onnxsmith.targets.c.gemm import choose
from onnxsmith.targets.c.gemm.operands import Operands
from onnxsmith.targets.c.packing import pack
from onnxsmith.targets.c.target import Target

#: As in `depthwise.h`.
_MOST_LINES = 256
_MOST_SHIFTS = 16


def _suits(node: Node) -> bool:
    return is_single(node) and is_slidable(node)


def _has_few_lines(kernel: Sequence[Dim]) -> bool:
    return le(product(kernel[:-1]), _MOST_LINES).holds is True


def _is_planar(node: Node) -> bool:
    """Whether it comes from an input of the model with no kernel between."""
    while node.inputs and (
        node.primitive.elementwise or node.op in ("reduce", "windows", "pad", "reshape")
    ):
        node = max(node.inputs, key=lambda source: source.op != "broadcast")
    return node.op == "input" and bool(node.params["name"])


def pool(node: Node, target: Target) -> Tensor | None:
    window, combine = window_of(node, node.params["kernel"]), node.params["combine"]
    if not _suits(node) or not _has_few_lines(window.kernel):
        return None
    if le(target.level.lanes, node.shape[1]).holds is not True or _is_planar(node.inputs[0]):
        return None  # A loop along the lines does better.
    x = Tensor(node.inputs[0]).move_axis(1, -1)
    name = "SMITH_MAXIMUM" if combine == "max" else "SMITH_SUM"
    return slide(depthwise, node, window, x, combine=name, share=1)


def conv(node: Node, target: Target) -> Tensor | None:
    if not _suits(node):
        return None
    x, w, *bias = map(Tensor, node.inputs)
    groups, (outputs, share, *sizes) = node.params["groups"], w.shape
    window, taps = window_of(node, sizes), product(sizes)
    x = channels_last(x, share * groups)
    # [groups, taps*channels, columns]
    matrices = w.move_axis(1, -1).reshape([groups, outputs // groups, taps * share]).mT

    if groups > 1 and outputs == share * groups and _has_few_lines(sizes):
        if share == 1 and groups < target.level.lanes:
            return _depthwise_as_loop(node)
        if isinstance(share, int) and _fills_vectors(share, groups, target):
            weights, zeros = (
                w.reshape([outputs, share, taps]).transpose([2, 1, 0]),
                ops.full([outputs], 0.0),
            )
            combine = "SMITH_GROUPED_SUM" if share > 1 else "SMITH_WEIGHTED_SUM"
            return slide(
                depthwise, node, window, x, zeros, weights, *bias, combine=combine, share=share
            )
    if is_pointwise(node) and x.shape[1:-1] == node.shape[2:]:
        result = x @ matrices[0]
        return (result + bias[0] if bias else result).move_axis(-1, 1)
    if plan := winograd.choose(node, target):
        both = winograd.transform(w, plan.size, target), pack(matrices, target)
        zeros = ops.full([share], 0.0)
        return slide(winograd_conv, node, window, x, zeros, *both, *bias, plan=plan)
    if line := winograd.choose_line(node, target):
        both = winograd.transform_line(w, line, target), pack(matrices, target)
        source, slope = _before_leaky_relu(node.inputs[0])
        x, zeros = channels_last(source, share), ops.full([share], 0.0)
        return slide(winograd_line, node, window, x, zeros, *both, *bias, plan=line, slope=slope)
    if axes := _axes_to_shift(node, target):
        return _multiply_then_shift(node, axes, target)

    x, window, pixels = join_taps(node, x, window, 0)
    zeros = ops.full([groups * share * pixels], 0.0)
    operands = Operands(matrices, fixed(product(window.kernel)), has_own_runs=pixels == 1)
    choice = choose("conv", FLOAT32, operands, target)
    assert choice
    return gemm.convolve(choice, node, window, x, zeros, *bias, groups=groups)


def _fills_vectors(share: int, groups: int, target: Target) -> bool:
    """Whether each vector of channels is a whole number of groups. Only x86 shuffles quickly."""
    lanes = target.level.lanes
    fits = share in (1, lanes) or (
        target.level.family == "x86" and share > 0 and lanes % share == 0
    )
    return fits and share * groups >= lanes


def _depthwise_as_loop(node: Node) -> Tensor:
    x, w, *bias = map(Tensor, node.inputs)
    steps = {name: value for name, value in node.params.items() if name != "groups"}
    patches, places = composites.windows(x, w.shape[2:], **steps), range(1, x.rank - 1)
    result = ops.sum(patches * w[:, 0].unsqueeze(*places), range(x.rank, patches.rank))
    return ops.with_shape(result + bias[0].unsqueeze(*places) if bias else result, node.shape)


def _before_leaky_relu(node: Node) -> tuple[Tensor, float]:
    """Its input and slope. A vocoder's residual reads that input too, so it is stored anyway."""
    x, factor = Pattern(), Pattern()
    for found in Op("where", Op("lt", x, 0), x * factor, x).match(node):
        slope = number(found[factor])
        if slope is not None and 0 < slope < 1 and found[x].type == node.type:
            return Tensor(found[x]), slope
    return Tensor(node), 1.0


def _axes_to_shift(node: Node, target: Target) -> int:
    """Of how many last axes the taps' outputs, side by side, fill at most half as many vectors."""
    outputs, channels, *sizes = map(typical, node.inputs[1].shape)
    lanes = target.level.lanes
    for axes in range(len(sizes), 0, -1):
        taps, depth = math.prod(sizes[-axes:]), channels * math.prod(sizes[:-axes])
        few = 2 * math.ceil(taps * outputs / lanes) <= taps <= _MOST_SHIFTS
        if few and depth >= 4 * lanes and reads_everything(node):
            return axes
    return 0


def _multiply_then_shift(node: Node, axes: int, target: Target) -> Tensor:
    """What each pixel adds through each tap of the last axes. Shifted, those sum to the result."""
    x, w, *bias = map(Tensor, node.inputs)
    outputs, kept = w.shape[0], w.rank - 2 - axes
    taps = list(itertools.product(*(range(typical(size)) for size in w.shape[-axes:])))
    w = w.transpose([*range(w.rank - axes, w.rank), *range(w.rank - axes)])
    w = w.reshape([len(taps) * outputs, *w.shape[axes + 1 :], *[1] * axes])
    pads = {side: node.params[side][:kept] + (0,) * axes for side in ("before", "after")}
    w = ops.pad_to_multiple(w, 0, target.level.lanes)
    before, after = ([0] * (1 + kept) + [*node.params[side][kept:], 0] for side in pads)
    parts = ops.pad(
        composites.conv(x, w, **{**node.params, **pads}).move_axis(1, -1), before, after
    )
    addends = []
    for index, tap in enumerate(taps):
        part = parts.narrow(x.rank - 1, index * outputs, outputs)
        for axis, place in enumerate(tap, kept):
            part = part.narrow(
                axis + 1, place * node.params["dilations"][axis], node.shape[axis + 2]
            )
        addends.append(part)
    return sum(addends[1:] + bias, addends[0]).move_axis(-1, 1)


@dataclass(frozen=True)
class _OnBands(Arguments):
    input: View
    window: Geometry

    takes_bands: ClassVar[bool] = True

    @property
    def operand(self) -> View:
        return self.input

    def with_operand(self, band: View) -> Self | None:
        if band.pitch is None:
            return None
        return replace(self, input=band, window=replace(self.window, pitch=band.pitch))


@dataclass(frozen=True)
class Depthwise(_OnBands):
    combine: str
    share: int
    zeros: View | None = None
    weights: View | None = None


@dataclass(frozen=True)
class Winograd(_OnBands):
    zeros: View
    panels: View
    direct: View
    scratch: View
    size: int
    block: int
    columns: Dim


@dataclass(frozen=True)
class Winograd1d(Arguments):
    input: View
    zeros: View
    panels: View
    direct: View
    scratch: View
    window: Geometry
    pieces: int
    block: int
    columns: Dim


def _call(
    block: Block[Target],
    node: Node,
    arguments: Arguments,
    depth: Dim,
    biases: Sequence[View],
    prologue: Term | None = None,
) -> View:
    out, name = block.new(FLOAT32, node.shape), type(arguments).__name__.lower()
    flops = 2 * product([depth, *node.params["window"].kernel, *node.shape])
    block.add(Call(name, arguments, flops, plain_epilogue(out, *biases), prologue))
    return out


@kernel
def depthwise(block: Block[Target], node: Node) -> View:
    image, rest = block.band(node.inputs[0]), [*map(block.dense, node.inputs[1:])]
    combine, share = node.params["combine"], node.params["share"]
    arguments = Depthwise(image, geometry(node, image), combine, share, *rest[:2])
    return _call(block, node, arguments, share, rest[2:])


@kernel
def winograd_conv(block: Block[Target], node: Node) -> View:
    image = block.band(node.inputs[0])
    zeros, panels, direct, *bias = map(block.dense, node.inputs[1:])
    size, tiles = astuple(node.params["plan"])
    window, panel = geometry(node, image), block.target.level.panel
    points, depth = (size + typical(window.kernel[2]) - 1) ** 2, window.kernel[0] * window.channels
    scratch = block.new(FLOAT32, (block.target.threads, points, tiles + 1, depth + 3 * panel))
    arguments = Winograd(image, window, zeros, panels, direct, scratch, size, tiles, node.shape[-1])
    return _call(block, node, arguments, window.channels, bias)


@kernel
def winograd_line(block: Block[Target], node: Node) -> View:
    image, zeros, panels, direct, *bias = map(block.dense, node.inputs)
    pieces, runs = astuple(node.params["plan"])
    window, panel = geometry(node, image), block.target.level.panel
    tiles = (runs + pieces) * window.dilations[2] + 1
    scratch = block.new(FLOAT32, (block.target.threads, 8, tiles, window.channels + 2 * panel))
    arguments = Winograd1d(
        image, zeros, panels, direct, scratch, window, pieces, runs, node.shape[-1]
    )
    return _call(block, node, arguments, window.channels, bias, _leaky(node.params["slope"]))


def _leaky(slope: float) -> Term | None:
    x = Term("operand", FLOAT32)
    scaled = Term("mul", FLOAT32, (x, Term("literal", FLOAT32, detail=slope)))
    return None if slope == 1 else Term("max", FLOAT32, (x, scaled))
