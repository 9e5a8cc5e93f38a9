"""Moves that are layers of networks, or nearly: what has kernels and what rewrites look for."""

import math

import numpy as np
from onnx import TensorProto

from tests.support.random_graphs.draft import (
    FIXED,
    ONE,
    M,
    Value,
    W,
    changed,
    fixed,
    is_fixed,
    product,
    scaled,
)


def matmul(draft, x):
    if x.rank < 2:
        return None
    free = draft.pick(M, W, *map(fixed, FIXED))
    batch = draft.pick((), (), x.shape[:-2], tuple(draft.pick(n, ONE) for n in x.shape[:-2]))
    if draft.chance(0.75):
        inner, shape = x.shape[-1], (*x.shape[:-1], free)
        result = draft.node("MatMul", x, draft.operand((*batch, inner, free)))
    else:
        inner, shape = x.shape[-2], changed(x.shape, x.rank - 2, free)
        result = draft.node("MatMul", draft.operand((*batch, free, inner)), x)
    return Value(scaled(draft, result, inner) if max(inner) > 8 else result, shape, False)


def attend(draft, x):
    if x.rank < 2 or not min(x.shape[-2]):
        return None
    order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    keys = draft.node("Transpose", draft.operand(x.shape), perm=order)
    scores = scaled(draft, draft.node("MatMul", x, keys), x.shape[-1])
    square = (*x.shape[:-1], x.shape[-2])
    if draft.chance(0.4):
        scores = draft.node("Add", scores, draft.partner(Value(scores, square, False)))
    if draft.chance(0.4):
        sizes = draft.node("Shape", scores, start=-2)
        ones = draft.node("Expand", draft.constant(1), sizes)
        triangle = draft.node("Trilu", ones, draft.constant(draft.pick(0, 0, 1)), upper=0)
        seen = draft.node("Cast", triangle, to=TensorProto.BOOL)
        scores = draft.node("Where", seen, scores, draft.number(draft.pick(-np.inf, -1e4, -1)))
    result = draft.node("MatMul", draft.node("Softmax", scores), draft.operand(x.shape))
    return Value(result, x.shape, False)


def _window(draft, x, dilations=(1, 1, 2)):
    """Attributes of a window that fits at every size, and the sizes of its result."""
    spatial = x.shape[2:]
    if not 1 <= len(spatial) <= 3 or not min(product(x.shape[1:])):
        return None, None
    square = draft.chance(0.7)

    def per_axis(*options):
        drawn = [draft.pick(*options) for _ in spatial]
        return drawn[:1] * len(drawn) if square else drawn

    kernel, strides, gaps = per_axis(1, 2, 3, 3, 3, 5), per_axis(1, 1, 2), per_axis(*dilations)
    before, after, sizes = [], [], []
    for size, taps, stride, gap in zip(spatial, kernel, strides, gaps):
        span = (taps - 1) * gap
        total = span if min(size) <= span else draft.pick(0, span)
        before.append(total // 2)
        after.append(total - total // 2)
        sizes.append(tuple((n + total - span - 1) // stride + 1 for n in size))
    window = {"kernel_shape": kernel, "strides": strides, "dilations": gaps, "pads": before + after}
    return window, sizes


def conv(draft, x):
    window, sizes = _window(draft, x)
    if window is None or not is_fixed(x.shape[1]) or (channels := x.shape[1][0]) > 64:
        return None
    group = draft.pick(1, 1, channels, 2 - channels % 2)
    maps = group * (draft.pick(1, 1, 2) if group == channels > 1 else draft.pick(*FIXED))
    kernel, bias = window["kernel_shape"], [draft.weight(maps)] * draft.chance()
    fan_in = channels // group * math.prod(kernel)
    if draft.chance(0.8):
        op, weight = "Conv", draft.weight(maps, channels // group, *kernel, fan_in=fan_in)
    else:
        op, weight = "ConvTranspose", draft.weight(channels, maps // group, *kernel, fan_in=fan_in)
        steps = zip(x.shape[2:], kernel, window["strides"], window["dilations"])
        sizes = [tuple((n - 1) * s + (k - 1) * d + 1 for n in size) for size, k, s, d in steps]
        del window["pads"]
    result = draft.node(op, x, weight, *bias, group=group, **window)
    return Value(result, (x.shape[0], fixed(maps), *sizes), False)


def pool(draft, x):
    window, sizes = _window(draft, x, dilations=[1])
    if window is None:
        return None
    op = draft.pick("MaxPool", "MaxPool", "AveragePool", "AveragePool", "GlobalAveragePool")
    if op == "GlobalAveragePool":
        window, sizes = {}, [ONE] * len(sizes)
    elif op == "AveragePool":
        window["count_include_pad"] = draft.pick(0, 1)
    return Value(draft.node(op, x, **window), (*x.shape[:2], *sizes), x.exact and op == "MaxPool")


def dense(draft, x):
    """One or several products by weights, which may be merged and folded."""
    if not x.rank or not is_fixed(x.shape[-1]) or not 0 < (depth := x.shape[-1][0]) < 200:
        return None
    for _ in range(draft.pick(1, 1, 2, 3)):
        width = draft.pick(*FIXED)
        result = draft.node("MatMul", x, draft.weight(depth, width, fan_in=depth))
        for op in draft.pick((), ("Add",), ("Add", "Mul"), ("Mul", "Sub")):
            result = draft.node(op, *draft.random.sample([result, draft.weight(width)], 2))
        draft.values.append(Value(result, (*x.shape[:-1], fixed(width)), False))
    return draft.values.pop()


def batch_norm(draft, x):
    if x.rank < 2 or not is_fixed(x.shape[1]) or not min(product(x.shape[1:])):
        return None
    scale, bias, mean = (draft.weight(x.shape[1][0]) for _ in range(3))
    variance = draft.number(draft.numbers.uniform(1, 2, x.shape[1][0]))
    return Value(draft.node("BatchNormalization", x, scale, bias, mean, variance), x.shape, False)


def residual(draft, x):
    """A 3 x 3 convolution that keeps the shape, with the input added to it."""
    if x.rank != 4 or not is_fixed(x.shape[1]) or not 0 < (width := x.shape[1][0]) <= 64:
        return None
    if not min(product(x.shape[2:])):
        return None
    weight, source, pads = draft.weight(width, width, 3, 3, fan_in=9 * width), x, [1] * 4
    if draft.chance(0.3):
        fill, pads = draft.number(draft.pick(0, 0, 1)), [0] * 4
        source = draft.node("Pad", x, draft.constant([0, 0, 1, 1] * 2), fill)
    result = draft.node("Conv", source, weight, draft.weight(width), pads=pads)
    for op in draft.pick(("Add",), ("Add", "Relu"), ("Relu", "Add")):
        result = draft.node(op, result, *[x] * (op == "Add"))
    return Value(result, x.shape, False)


def spelt_out(draft, x):
    """Softmax or a normalisation from its parts, at times over axes that do not match."""
    if (axis := draft.axis(x, min)) is None:
        return None

    def over(op, source):
        chosen = axis if draft.chance(0.8) else draft.axis(x, min)
        return draft.node(op, source, draft.constant([chosen]))

    if not min(product(x.shape)):
        return None
    if draft.chance(0.4):
        bounded = draft.node("Tanh", x)
        weights = draft.node("Exp", draft.node("Sub", bounded, over("ReduceMax", bounded)))
        return Value(draft.node("Div", weights, over("ReduceSum", weights)), x.shape, False)
    centred = draft.node("Sub", x, over("ReduceMean", x)) if draft.chance(0.7) else x
    variance = over("ReduceMean", draft.node("Pow", centred, draft.number(2)))
    spread = draft.node("Sqrt", draft.node("Add", variance, draft.number(0.1)))
    result = draft.node("Div", centred, spread)
    for op in draft.pick((), ("Mul",), ("Mul", "Add"), ("Add", "Mul")):
        result = draft.node(op, result, draft.partner(x))
    return Value(result, x.shape, False)


PRODUCTS = [matmul, matmul, dense, dense, attend, spelt_out, spelt_out]
WINDOWS = [conv] * 10 + [pool] * 4 + [residual] * 4 + [batch_norm] * 3
