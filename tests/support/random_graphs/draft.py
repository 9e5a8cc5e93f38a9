"""A random model in the making.

A size is the tuple of its values in each of the runs, so shapes follow by plain arithmetic. Values
stay near 1, and only those that every engine computes exactly are compared or rounded.
"""

import itertools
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
        self._serials = itertools.count()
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
        self.nodes.append(helper.make_node(op, names, [self.name()], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, array, dtype=np.int64):
        self.weights.append(
            numpy_helper.from_array(np.array(array, dtype), f"c{len(self.weights)}")
        )
        return self.weights[-1].name

    def number(self, value):
        return self.constant(value, np.float32)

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

    def subgraph(self, first, inputs, outputs):
        """Move the nodes from `first` on into a graph. Its interface maps names to types."""
        nodes, self.nodes = self.nodes[first:], self.nodes[:first]
        declared = [
            [helper.make_tensor_value_info(name, *type) for name, type in side.items()]
            for side in (inputs, outputs)
        ]
        return helper.make_graph(nodes, self.name(), *declared)

    def name(self):
        return f"v{next(self._serials)}"

    def size(self, x, start, end):
        """The product of some of the sizes of `x`, computed in the graph."""
        return self.node("ReduceProd", self.node("Shape", x, start=start, end=end))


def scaled(draft, name, terms):
    return draft.node("Mul", name, draft.number(1 / max(*terms, 1)))
