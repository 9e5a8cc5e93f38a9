"""Small random models with symbolic sizes, and inputs for them at several sizes.

A size is the tuple of its values in each of the runs, so shapes follow by plain arithmetic. Values
stay near 1, and only those that every engine computes exactly are compared or rounded.
"""

import math
import random
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper, numpy_helper

RUNS = 4
SYMBOLS = {(0, 1, 3, 2): "n", (2, 1, 7, 0): "m", (3, 1, 9, 6): "h", (2, 1, 19, 33): "w"}
N, M, H, W = SYMBOLS
#: On both sides of the usual vector widths and register tiles.
FIXED = [1, 2, 3, 4, 5, 8, 13, 16, 24, 35]
MOST_ELEMENTS = 150_000


def fixed(size):
    return (size,) * RUNS


ONE = fixed(1)


def is_fixed(size):
    return len(set(size)) == 1


def each(function, *sizes):
    return tuple(map(function, *sizes))


def product(sizes):
    return each(lambda *values: math.prod(values), ONE, *sizes)


def changed(shape, axis, *sizes):
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


@dataclass(frozen=True)
class Value:
    """A float32 tensor."""

    name: str
    shape: tuple
    exact: bool

    @property
    def rank(self):
        return len(self.shape)


class Draft:
    """A model in the making."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.weights, self.inputs, self.values = [], [], [], []
        self.feeds = [{} for _ in range(RUNS)]

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def axis(self, x, wanted=lambda size: True):
        """An axis whose size will do, or None."""
        return self.pick(*[axis for axis, size in enumerate(x.shape) if wanted(size)] or [None])

    def node(self, op, *inputs, **attributes):
        names = [getattr(x, "name", x) for x in inputs]
        self.nodes.append(helper.make_node(op, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, array, dtype=np.int64):
        self.weights.append(
            numpy_helper.from_array(np.array(array, dtype), f"c{len(self.weights)}")
        )
        return self.weights[-1].name

    def weight(self, *shape, fan_in=1):
        return self.constant(self.numbers.standard_normal(shape) / fan_in**0.5, np.float32)

    def input(self, shape, below=None):
        """Floats, or indices that count from either end of an axis of size `below`."""
        name = f"x{len(self.inputs)}"
        dims = [
            size[0] if is_fixed(size) else SYMBOLS.get(size, f"{name}_{axis}")
            for axis, size in enumerate(shape)
        ]
        element = TensorProto.INT64 if below else TensorProto.FLOAT
        self.inputs.append(helper.make_tensor_value_info(name, element, dims))
        for run, feeds in enumerate(self.feeds):
            sizes = [size[run] for size in shape]
            if below:
                feeds[name] = np.asarray(self.numbers.integers(-below[run], below[run], sizes))
            else:
                feeds[name] = np.asarray(self.numbers.standard_normal(sizes), np.float32)
        return Value(name, tuple(shape), True)

    def operand(self, shape):
        """An earlier value, a weight or a new input, with this shape."""
        known = [x for x in self.values if x.shape == shape]
        if known and self.chance(0.8):
            return self.pick(*known)
        if all(map(is_fixed, shape)) and self.chance(0.8):
            return Value(self.weight(*(size[0] for size in shape)), shape, True)
        return self.input(shape)

    def partner(self, x):
        """Something that broadcasts to `x`; whether it has to may only show at run time."""

        def shrunk(size):
            return self.pick(size, size, ONE, each(lambda n: self.pick(n, 1), size))

        if self.chance(0.4):
            return self.operand(x.shape)
        return self.operand(tuple(map(shrunk, x.shape[self.random.randint(0, x.rank) :])))

    def size(self, x, start, end):
        """The product of some of the sizes of `x`, computed in the graph."""
        return self.node("ReduceProd", self.node("Shape", x, start=start, end=end))


# Each move adds an operation on `x` and returns the result, or None if `x` does not suit it.


def unary(draft, x):
    exact = draft.pick("Relu", "Neg", "Abs", *["Floor", "Sign"] * x.exact)
    op = draft.pick(exact, "Tanh", "Sigmoid", "Erf", "LeakyRelu", "HardSwish", "Gelu", "Softplus")
    return Value(draft.node(op, x), x.shape, x.exact and op == exact)


def binary(draft, x):
    other, op = draft.partner(x), draft.pick("Add", "Add", "Sub", "Mul", "Div", "Max", "Min")
    if op == "Div":
        divisor = draft.node("Add", draft.node("Abs", other), draft.constant(1, np.float32))
        return Value(draft.node(op, x, divisor), x.shape, False)
    result = draft.node(op, *draft.pick((x, other), (other, x)))
    return Value(result, x.shape, x.exact and other.exact and op in ("Max", "Min"))


def select(draft, x):
    probe, other = draft.partner(x), draft.partner(x)
    if not probe.exact:
        return None
    mask = draft.node("Greater", probe, draft.constant(0.25, np.float32))
    return Value(draft.node("Where", mask, x, other), x.shape, x.exact and other.exact)


def round_trip(draft, x):
    if not x.exact:
        return None
    to = draft.pick(TensorProto.FLOAT16, TensorProto.INT32, TensorProto.BOOL, TensorProto.DOUBLE)
    return Value(draft.node("Cast", draft.node("Cast", x, to=to), to=1), x.shape, True)


def transpose(draft, x):
    if x.rank < 2:
        return None
    order = draft.random.sample(range(x.rank), x.rank)
    return Value(draft.node("Transpose", x, perm=order), tuple(x.shape[i] for i in order), x.exact)


def reshape(draft, x):
    """Merge two axes, or split a fixed one."""
    if (axis := draft.axis(x)) is None:
        return None
    size = x.shape[axis]
    if is_fixed(size) and size[0] and x.rank < 5 and draft.chance():
        factor = draft.pick(*[n for n in range(1, size[0] + 1) if size[0] % n == 0])
        end, sizes = axis + 1, [fixed(factor), fixed(size[0] // factor)]
        middle = draft.constant([factor, size[0] // factor])
    else:
        end = min(axis + 2, x.rank)
        sizes, middle = [product(x.shape[axis:end])], draft.size(x, axis, end)
    before, after = draft.node("Shape", x, end=axis), draft.node("Shape", x, start=end)
    target = draft.node("Concat", before, middle, after, axis=0)
    shape = (*x.shape[:axis], *sizes, *x.shape[end:])
    return Value(draft.node("Reshape", x, target, allowzero=1), shape, x.exact)


def expand(draft, x):
    if x.rank > 4:
        return None
    axis, source = draft.random.randint(0, x.rank), draft.pick(*draft.values)
    taken = draft.axis(source)
    size = ONE if taken is None else source.shape[taken]
    result = draft.node("Unsqueeze", x, draft.constant([axis]))
    if taken is not None:
        ones = draft.constant([1] * (x.rank - axis))
        target = draft.node("Concat", draft.size(source, taken, taken + 1), ones, axis=0)
        result = draft.node("Expand", result, target)
    return Value(result, (*x.shape[:axis], size, *x.shape[axis:]), x.exact)


def cut(draft, x):
    if (axis := draft.axis(x)) is None:
        return None
    far = 2**62
    bounds = draft.pick(
        (1, far, 1), (0, -1, 1), (0, far, 2), (-1, -far, -1), (-1, 0, -2), (-3, 9, 1)
    )
    size = each(lambda n: len(range(n)[slice(*bounds)]), x.shape[axis])
    start, end, step = ([bound] for bound in bounds)
    result = draft.node("Slice", x, *map(draft.constant, [start, end, [axis], step]))
    return Value(result, changed(x.shape, axis, size), x.exact)


def concat(draft, x):
    if (axis := draft.axis(x)) is None:
        return None
    other = draft.operand(changed(x.shape, axis, draft.pick(x.shape[axis], fixed(3), M)))
    size = each(int.__add__, x.shape[axis], other.shape[axis])
    result = draft.node("Concat", *draft.pick((x, other), (other, x)), axis=axis)
    return Value(result, changed(x.shape, axis, size), x.exact and other.exact)


def pad(draft, x):
    if (axis := draft.axis(x)) is None:
        return None
    before, after = draft.pick(0, 1, 2), draft.pick(0, 1, 3)
    mode = draft.pick("constant", "edge") if min(product(x.shape)) else "constant"
    fill = draft.constant(draft.pick(0, 0.5), np.float32)
    pads, axes = draft.constant([before, after]), draft.constant([axis])
    shape = changed(x.shape, axis, each(lambda n: n + before + after, x.shape[axis]))
    return Value(draft.node("Pad", x, pads, fill, axes, mode=mode), shape, x.exact)


def gather(draft, x):
    if (axis := draft.axis(x, min)) is None or x.rank > 4:
        return None
    if draft.chance(0.3):
        indices = draft.input(changed(x.shape, axis, fixed(3)), below=x.shape[axis])
        return Value(draft.node("GatherElements", x, indices, axis=axis), indices.shape, x.exact)
    indices = draft.input(draft.pick((), (M,), (fixed(4),), (N, fixed(2))), below=x.shape[axis])
    shape = changed(x.shape, axis, *indices.shape)
    return Value(draft.node("Gather", x, indices, axis=axis), shape, x.exact)


def reduce(draft, x):
    if not x.rank:
        return None
    axes, keep = (
        draft.random.sample(range(x.rank), draft.random.randint(1, x.rank)),
        draft.pick(0, 1),
    )
    op = draft.pick("ReduceSum", "ReduceL2")
    if min(product(x.shape[axis] for axis in axes)):
        op = draft.pick(op, "ReduceMean", "ReduceMean", "ReduceMax", "ReduceMin")
    shape = tuple(ONE if i in axes else n for i, n in enumerate(x.shape) if keep or i not in axes)
    result = draft.node(op, x, draft.constant(axes), keepdims=keep)
    if op in ("ReduceSum", "ReduceL2"):
        result = _scaled(draft, result, product(x.shape[axis] for axis in axes))
    if keep and draft.chance():
        return Value(draft.node("Sub", x, result), x.shape, False)
    return Value(result, shape, x.exact and op in ("ReduceMax", "ReduceMin"))


def _scaled(draft, name, terms):
    return draft.node("Mul", name, draft.constant(1 / max(*terms, 1), np.float32))


def along_axis(draft, x):
    if (axis := draft.axis(x, min)) is None:
        return None
    op = draft.pick("Softmax", "Softmax", "LogSoftmax", "CumSum", "LayerNormalization", "ArgMax")
    if op == "ArgMax" and x.exact:
        result = draft.node("Cast", draft.node(op, x, axis=axis), to=TensorProto.FLOAT)
        return Value(_scaled(draft, result, x.shape[axis]), changed(x.shape, axis, ONE), False)
    if op == "CumSum":
        result = draft.node(op, x, draft.constant(axis), reverse=draft.pick(0, 1))
        return Value(_scaled(draft, result, x.shape[axis]), x.shape, False)
    if op == "LayerNormalization" and min(x.shape[-1]):
        scale, bias = draft.operand(x.shape[-1:]), draft.operand(x.shape[-1:])
        return Value(draft.node(op, x, scale, bias, epsilon=0.1), x.shape, False)
    return Value(draft.node(op, x, axis=axis), x.shape, False) if "Softmax" in op else None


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
    return Value(_scaled(draft, result, inner) if max(inner) > 8 else result, shape, False)


def attend(draft, x):
    if x.rank < 2 or not min(x.shape[-2]):
        return None
    order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    keys = draft.node("Transpose", draft.operand(x.shape), perm=order)
    scores = _scaled(draft, draft.node("MatMul", x, keys), x.shape[-1])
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


ELEMENTWISE = [unary, unary, binary, binary, binary, select, round_trip]
VIEWS = [transpose, transpose, reshape, reshape, expand, cut, cut, concat, pad, gather]
HEAVY = [reduce, reduce, along_axis, matmul, matmul, attend]


def random_model(seed):
    """A model, and a list of feeds."""
    draft = Draft(seed)
    moves = ELEMENTWISE + VIEWS + HEAVY
    some = [fixed(draft.pick(*FIXED)) for _ in range(3)]
    if draft.chance(0.4):
        shape = draft.pick((N, some[0], H, W), (N, some[0], W), (ONE, *some))
        moves += [conv] * 12 + [pool] * 4 + ELEMENTWISE
    else:
        shape = [draft.pick(N, M, H, W, *some) for _ in range(draft.pick(1, 2, 2, 3, 3, 4))]
    draft.values.append(draft.input(shape))
    length = draft.random.randint(4, 12)
    while len(draft.values) < length:
        x = draft.values[-1] if draft.chance(0.75) else draft.pick(*draft.values)
        result = draft.pick(*moves)(draft, x)
        if result and max(product(result.shape)) <= MOST_ELEMENTS:
            draft.values.append(result)
    return _finish(draft)


def _finish(draft):
    """Keep what the values need. Those that nothing reads are outputs, and so are a few others."""
    needed, nodes = {x.name for x in draft.values}, []
    for node in reversed(draft.nodes):
        if node.output[0] in needed:
            nodes.insert(0, node)
            needed.update(node.input)
    read = {name for node in nodes if node.op_type != "Shape" for name in node.input}
    outputs = [
        helper.make_tensor_value_info(x.name, TensorProto.FLOAT, [None] * x.rank)
        for x in draft.values[1:]
        if x.name not in read or draft.chance(0.1)
    ]
    inputs = [x for x in draft.inputs if x.name in needed]
    weights = [x for x in draft.weights if x.name in needed]
    graph = helper.make_graph(nodes, "random", inputs, outputs, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    return model, [{x.name: feeds[x.name] for x in inputs} for feeds in draft.feeds]
