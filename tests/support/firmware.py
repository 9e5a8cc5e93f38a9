"""Quantised models for firmware, and a way to run firmware on this machine."""

import numpy as np

import onnxsmith
from tests.support.exports import make, run_exported
from tests.support.models import generator, model, normal, run_onnxruntime

#: Any stray byte, and anything that is not C99, is an error.
CHECKED = "-O0 -Wall -Wextra -Werror -pedantic-errors -fsanitize=address,undefined"
CHECKED += " -fno-sanitize-recover=all"


def run_here(folder, proto, feeds, cpu="cortex-m4", **options):
    """The code for a microcontroller, but for Helium's, is also plain C."""
    onnxsmith.export(proto, folder, to="c", cpu=cpu, static=True, **options)
    make(folder, "model_run", CC="gcc", CPU_FLAGS="", CFLAGS=CHECKED)
    return run_exported(folder, feeds)


class Quantised:
    """Collects operators between quantisers. Each takes inputs of its own, and gives an output."""

    def __init__(self):
        self.lines, self.constants, self.feeds, self.outputs = [], {}, {}, []

    def constant(self, array):
        self.constants[name := f"c{len(self.constants)}"] = array
        return name

    def node(self, operator, *operands):
        self.lines.append(f"{(name := f't{len(self.lines)}')} = {operator}({', '.join(operands)})")
        return name

    def grid(self, scale, zero):
        return self.constant(np.float32(scale)), self.constant(zero)

    def input(self, *shape, scale=0.031, zero=np.int8(-7)):  # noqa: B008
        self.feeds[name := f"x{len(self.feeds)}"] = codes(shape, zero.dtype)
        return self.node("DequantizeLinear", name, *self.grid(scale, zero))

    def weights(self, *shape, axis=0, zero=np.int8(0)):  # noqa: B008
        """With a scale for each channel, such that sums are about as large as inputs."""
        count = shape[axis]
        scales = np.linspace(0.5, 1.5, count, dtype="f") / np.float32(
            74 * (np.prod(shape) / count) ** 0.5
        )
        operands = codes(shape, zero.dtype), scales, np.full(count, zero)
        return self.node(f"DequantizeLinear<axis = {axis}>", *map(self.constant, operands))

    def requantised(self, real, scale=0.043, zero=np.int8(5)):  # noqa: B008
        grid = self.grid(scale, zero)
        return self.node("DequantizeLinear", self.node("QuantizeLinear", real, *grid), *grid)

    def output(self, real, scale=0.047, zero=np.int8(3)):  # noqa: B008
        self.outputs.append(self.node("QuantizeLinear", real, *self.grid(scale, zero)))

    def conv(self, x, weights, attributes="group = 1", **options):
        bias = self.constant(normal(weights[0]))
        return self.node(f"Conv<{attributes}>", x, self.weights(*weights, **options), bias)

    def model(self):
        inputs = (f"{x.dtype}{list(x.shape)} {name}" for name, x in self.feeds.items())
        head = f"({', '.join(inputs)}) => ({', '.join(self.outputs)})"
        return model(f"{head} {{{' '.join(self.lines)}}}", **self.constants)

    def check(self, got, share=0.005):
        """No code is off by more than a step, and at most this share of them at all."""
        wanted = run_onnxruntime(self.model(), self.feeds)
        gaps = []
        for name, x, want in zip(self.outputs, got, wanted, strict=True):
            assert (x.dtype, x.shape) == (want.dtype, want.shape), name
            gaps += [np.abs(x.astype(int) - want).ravel()]
            assert gaps[-1].max() <= 1, name
        assert np.concatenate(gaps).mean() <= share


def codes(shape, dtype):
    ends = np.iinfo(dtype)
    return generator(shape).integers(ends.min, ends.max, shape, dtype, endpoint=True)


def every_layer():
    """Sizes that fill tiles and sizes that do not, with every way of padding and grouping."""
    q, pads = Quantised(), "pads = [1,1,1,1]"
    q.output(q.node("Relu", q.conv(q.input(1, 3, 7, 5), (7, 3, 3, 3), f"{pads}, strides = [2,1]")))
    q.output(q.conv(q.input(2, 20, 3, 3), (12, 20, 1, 1)))
    q.output(q.conv(q.input(1, 8, 9), (6, 4, 3), "group = 2, dilations = [2], pads = [3,0]"))
    q.output(q.conv(q.input(1, 2, 3, 4, 3), (4, 2, 2, 3, 2), "pads = [0,1,1,1,0,0]"))
    q.output(q.conv(q.input(1, 8, 6, 5), (8, 1, 3, 3), f"group = 8, {pads}, strides = [2,2]"))
    q.output(q.conv(q.input(1, 4, 5, 5), (4, 1, 5, 3), f"group = 4, {pads}"))
    q.output(q.conv(q.input(1, 6, 4, 4), (6, 1, 3, 3), "group = 6"))
    q.output(q.node("MatMul", q.input(1, 70), q.weights(70, 9, axis=1)))
    q.output(q.node("MatMul", q.input(1, 5, 33), q.weights(33, 8, axis=1)))
    unsigned = q.input(1, 4, 4, 4, zero=np.uint8(100))
    q.output(q.conv(unsigned, (5, 4, 3, 3), pads, zero=np.uint8(90)), zero=np.uint8(130))
    q.output(q.conv(unsigned, (4, 1, 3, 3), f"group = 4, {pads}", zero=np.uint8(150)))
    return q
