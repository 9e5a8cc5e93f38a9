"""Writes a layer as a C function, with its sizes as constants and its epilogue in registers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

from onnxsmith.core.dtypes import FLOAT32
from onnxsmith.core.tensor import fixed
from onnxsmith.schedule.steps import Call, Loop
from onnxsmith.schedule.terms import View
from onnxsmith.shapes import Dim, Layout
from onnxsmith.targets.c import scalars
from onnxsmith.targets.c.firmware.epilogues import finish_tile
from onnxsmith.targets.c.firmware.functions import Function, block, counted, digits
from onnxsmith.targets.c.firmware.layers import Dense, Depthwise, Layer
from onnxsmith.targets.c.firmware.tiles import patch_type

#: A depthwise filter with more taps loops over them.
_MOST_UNROLLED_TAPS = 9


class _Tap(NamedTuple):
    """C for one pixel of a window."""

    #: The variables and strides that give its place in the window.
    place: list[tuple[str, Dim]]
    #: To its channels, if they are adjacent.
    pointer: str
    #: In the channel `c`.
    value: str


def write_layer(call: Call) -> Function:
    layer = call.arguments
    assert isinstance(layer, Layer) and call.epilogue
    scratch = [layer.scratch.buffer] if isinstance(layer, Dense) else []
    function = Function([call.result.buffer, *scratch])
    function.pointer(call.result.buffer, "out")
    function.pointer(layer.input.buffer, "image")
    function.pointer(layer.weights.buffer, "weights")
    function.headers.update(filter(None, [layer.tile.header]))
    if isinstance(layer, Dense):
        function.body = _dense(function, layer, call.epilogue)
    else:
        assert isinstance(layer, Depthwise)
        function.body = _depthwise(function, layer, call.epilogue)
    return function


def _depthwise(function: Function, layer: Depthwise, epilogue: Loop) -> list[str]:
    tile, taps = layer.tile, math.prod(layer.window.kernel)
    element = scalars.memory_type(tile.dtype)
    if taps <= _MOST_UNROLLED_TAPS:
        sums = [line for tap in range(taps) for line in tile.filter(f"taps[{tap}]", tap)]
        sums.append(f"w += {taps * tile.filter_step};")
    else:
        sums = counted("tap", taps, [*tile.filter("taps[tap]", 0), f"w += {tile.filter_step};"])
    channels = fixed(epilogue.shape[-1])
    finish = finish_tile(function, epilogue, layer, "pixel", "channel", channels)
    body = [
        f"const {element} *taps[{taps}];",
        *_each_tap(
            function,
            layer,
            "",
            lambda tap: [f"taps[{function.linear(tap.place)}] = {tap.pointer};"],
        ),
        _weights(layer.weights),
        *counted("channel", channels, [*tile.start_filter(), *sums, *finish], tile.columns),
    ]
    return counted("pixel", _pixels(layer), body)


def _dense(function: Function, layer: Dense, epilogue: Loop) -> list[str]:
    tile, pixels = layer.tile, _pixels(layer)
    share = fixed(layer.input.layout.shape[-1]) // layer.groups
    columns, length = fixed(epilogue.shape[-1]) // layer.groups, layer.scratch.layout.shape[1]
    patches = function.pointer(layer.scratch.buffer, "patches")

    def stage(tap: _Tap) -> list[str]:
        place = function.linear((index, stride * share) for index, stride in tap.place)
        if tile.copies_runs(share):
            return [f"smith_stage(line, {place}, {tap.pointer}, {share});"]
        return counted("c", share, [tile.stage(f"{place} + c".removeprefix("0 + "), tap.value)])

    group = "group" * (layer.groups > 1)
    more = f" && first + lane < {pixels}" * (pixels % tile.pixels != 0)
    staging = [
        *["const int32_t pixel = first + lane;"] * (pixels > 1),
        f"{patch_type(tile)} *const line = {patches} + lane * {length};",
        *_each_tap(function, layer, group and f"group * {share}", stage),
    ]
    column = f"group * {columns} + column" if group else "column"
    panel = [
        *tile.start(),
        f"const {patch_type(tile)} *x = {patches};",
        *_products(layer),
        *finish_tile(function, epilogue, layer, "first", column, columns),
    ]
    body = [
        *counted("lane", f"{tile.pixels}{more}", staging),
        *counted("column", columns, panel, tile.columns),
    ]
    body = [_weights(layer.weights), *(counted(group, layer.groups, body) if group else body)]
    if layer.scales:
        body.insert(0, f"const float *scale = {function.pointer(layer.scales.buffer, 'scales')};")
    return counted("first", pixels, body, tile.pixels)


def _pixels(layer: Layer) -> int:
    return fixed(layer.input.layout.shape[0]) * math.prod(layer.window.positions)


def _weights(weights: View) -> str:
    return f"const {scalars.memory_type(weights.buffer.dtype)} *w = weights;"


def _each_tap(
    function: Function, layer: Layer, channel: str, use: Callable[[_Tap], list[str]]
) -> list[str]:
    """Loops over the window of `pixel`. `channel` is C for the first to be read, if not 0."""
    image, window = layer.input.layout, layer.window
    patches, rank = window.patches(image), len(window.kernel)
    sizes = list(map(fixed, patches.shape))
    positions = list(digits("pixel", sizes[: rank + 1]))
    taps = [f"k{axis}" if size > 1 else "0" for axis, size in enumerate(window.kernel)]
    pairs = [*zip(positions + taps, patches.strides), (channel or "0", image.strides[-1])]
    place = function.linear([pair for pair in pairs if pair[0] != "0"], patches.offset)
    tests = []
    for axis, size in enumerate(map(fixed, image.shape[1:-1])):
        if window.leaves(axis, size):
            steps = (
                (positions[axis + 1], window.strides[axis]),
                (taps[axis], window.dilations[axis]),
            )
            tests.append(f"(uint32_t)({function.linear(steps, -window.before[axis])}) < {size}")

    element = f"image[{function.linear([('at', 1), ('c', image.strides[-1])])}]"
    pointer, value = "image + at", scalars.decode(element, layer.input.buffer.dtype)
    lines = [f"const int32_t at = {place};"]
    if layer.padding:
        outside = function.pointer(layer.padding.buffer, "padding")
        pointer, value = f"inside ? {pointer} : {outside}", f"inside ? {value} : *{outside}"
        lines.append(f"const bool inside = {' && '.join(tests)};")
    lines += use(_Tap(list(zip(taps, Layout.dense(window.kernel).strides)), pointer, value))
    for index, size in reversed(list(zip(taps, window.kernel))):
        lines = counted(index, size, lines) if size > 1 else lines
    return lines


def _products(layer: Dense) -> list[str]:
    """Adds the products along the whole depth to the tile's sums."""
    tile, coding, (_, _, depth, *inner) = layer.tile, layer.coding, layer.weights.layout.shape
    steps = coding.block if coding else fixed(depth)
    most = 2 * tile.unrolling - 1
    count = (
        steps if steps <= most else max(n for n in range(1, tile.unrolling + 1) if steps % n == 0)
    )
    stride = fixed(layer.scratch.layout.shape[1])
    products = (tile.multiply(step, stride, _weight(layer)) for step in range(count))
    weights = count * math.prod(map(fixed, inner))
    lines = [
        *itertools.chain(*products),
        f"x += {tile.patch_length(count * tile.step)}, w += {weights};",
    ]
    lines = counted("turn", steps // count, lines) if steps > count else lines
    if not coding:
        return lines
    parameters = tile.columns * (2 if coding.zero is None else 1)
    blocks = f"for (int32_t done = 0; done < {depth}; done += {steps}, scale += {parameters})"
    return block(blocks, lines)


def _weight(layer: Dense) -> Callable[[int, int], str]:
    coding, columns = layer.coding, layer.tile.columns

    def weight(place: int, column: int) -> str:
        if not coding:
            return scalars.decode(f"w[{place}]", layer.weights.buffer.dtype)
        nibble = f"(w[{place // 2}] {'>> 4' if place % 2 else '& 15'})"
        own = f"scale[{columns + column}]"
        zero = own if coding.zero is None else scalars.literal(coding.zero, FLOAT32)
        return f"({nibble if coding.nibbles else f'w[{place}]'} - {zero}) * scale[{column}]"

    return weight
