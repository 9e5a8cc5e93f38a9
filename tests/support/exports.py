"""Export a model as C, build the folder, and run what comes out."""

import shlex
import shutil
import subprocess

import numpy as np
import pytest

from onnxsmith.runtime.toolchain import zig_compiler
from tests.support.models import assert_same, model, normal, run_onnxruntime

#: Quick to compile. The tests that are about optimised code say so.
STRICT = "-O0 -Wall -Wextra -Werror"
SANITISED = f"{STRICT} -g -fsanitize=address,undefined -fno-sanitize-recover=all"

_EVERY_KERNEL = """
(float[n,3,h,w] image, float[1,t,16] frames, int64[t] ids)
=> (scores, pooled, mixed, memory, order, whole, places, total) {
    a = Conv<pads = [1,1,1,1]>(image, w1, b1)
    b = Relu(a)
    c = Conv<pads = [1,1,1,1]>(b, w2)
    d = Conv<pads = [1,1,1,1], strides = [2,2], group = 32>(c, w3)
    pooled = MaxPool<kernel_shape = [3,3], pads = [1,1,1,1]>(d)
    e = ReduceMax<keepdims = 0>(pooled, axes)
    f = MatMul(e, w4)
    scores = Softmax(f)

    rows = Gather(table, ids)
    g = Add(frames, rows)
    i = LayerNormalization(g, scale)
    keys = Transpose<perm = [0,2,1]>(i)
    j = MatMul(i, keys)
    k = Softmax(j)
    mixed = MatMul(k, g)
    steps = Transpose<perm = [1,0,2]>(frames)
    memory = LSTM<hidden_size = 5>(steps, w5, w6)
    best, order = TopK(frames, three)
    bytes = QuantizeLinear(frames, step, middle)
    whole = MatMulInteger(bytes, w7, middle)
    places = NonZero(ids)
    total = Loop(three, "", frames) <body = body (int64 turn, bool go, float[1,?,16] old)
        => (bool again, float[1,?,16] new) {again = Identity(go) new = Tanh(old)}>
}"""
#: Its outputs whose sizes follow from those of the inputs.
FIXED_OUTPUTS = ["scores", "pooled", "mixed", "memory", "order", "whole"]


def every_kernel():
    """A small model that needs most of the hand-written kernels."""
    shapes = {"w1": (32, 3, 3, 3), "b1": (32,), "w2": (32, 32, 3, 3), "w3": (32, 1, 3, 3)}
    shapes |= {"w4": (32, 7), "table": (9, 16), "scale": (16,), "w5": (1, 20, 16), "w6": (1, 20, 5)}
    return model(
        _EVERY_KERNEL,
        **{name: normal(*shape) / 4 for name, shape in shapes.items()},
        w7=(normal(16, 11) * 15).astype(np.int8),
        axes=[2, 3],
        three=[3],
        step=np.float32(0.125),
        middle=np.uint8(128),
    )


def every_kernel_feeds(n, h, w, t):
    return {"image": normal(n, 3, h, w), "frames": normal(1, t, 16), "ids": np.arange(t) % 9 - 2}


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def zig(*words):
    """A command of the `zig` extra, as make takes it."""
    return shlex.join([zig_compiler().command[0], *words])


def call(*command, cwd, status=0, text=True, **options):
    """What a program prints: on standard error, if it is to fail."""
    need(*(word for word in command[:1] if "/" not in str(word)))
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=text, **options)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def make(folder, *goals, **variables):
    settings = (f"{name}={value}" for name, value in ({"CFLAGS": STRICT} | variables).items())
    call("make", "-s", *goals, *settings, cwd=folder)
    return folder


def run_exported(folder, feeds, *options, emulator=()):
    for old in folder.glob("out*.npy"):
        old.unlink()
    files = [f"in{index}.npy" for index in range(len(feeds))]
    for file, array in zip(files, feeds.values()):
        np.save(folder / file, array)
    call(*emulator, "./model_run", *options, *files, cwd=folder)
    return [np.load(folder / f"out{n}.npy") for n in range(len(list(folder.glob("out*.npy"))))]


def check_exported(folder, proto, feeds, *options, emulator=()):
    got = run_exported(folder, feeds, *options, emulator=emulator)
    assert_same(got, run_onnxruntime(proto, feeds), rtol=1e-3, atol=2e-4)
