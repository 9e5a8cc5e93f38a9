"""The GPU target beside PyTorch, at batch 1 in float16: `python benchmarks/gpu.py`.

The networks have random weights, so nothing is downloaded. Each runs in a process of its own with
empty compiler caches, and all end within ten minutes. Each engine's outputs are held against
PyTorch's in float32 before it is timed; inputs and outputs stay on the device. The exit status is 1
if onnxsmith is wrong, or misses `--at-least` times the speed of `torch.compile`.

`--emulated` checks this script without a GPU, on small networks, and times nothing.
"""

import argparse
import copy
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

import onnxsmith

SECONDS = 560
ROUNDS, CALLS = 7, 100
#: Of the norm of the difference, over that of the result in float32.
TOLERANCE = 0.02
#: How many of the decoder's heads share their keys.
GROUP = 4


def heads_first(x, width):
    return x.unflatten(-1, (-1, width)).transpose(1, 2)


class BertLayer(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(hidden, hidden) for _ in range(4))
        self.up, self.down = nn.Linear(hidden, 4 * hidden), nn.Linear(4 * hidden, hidden)
        self.norms = nn.ModuleList(nn.LayerNorm(hidden) for _ in range(2))

    def forward(self, x, mask):
        parts = (heads_first(layer(x), 64) for layer in (self.query, self.key, self.value))
        attended = functional.scaled_dot_product_attention(*parts, mask)
        x = self.norms[0](x + self.out(attended.transpose(1, 2).flatten(2)))
        return self.norms[1](x + self.down(functional.gelu(self.up(x))))


class Bert(nn.Module):
    def __init__(self, small):
        super().__init__()
        hidden, layers, words = (128, 2, 100) if small else (768, 12, 30522)
        self.words, self.places = nn.Embedding(words, hidden), nn.Embedding(512, hidden)
        self.norm = nn.LayerNorm(hidden)
        self.layers = nn.ModuleList(BertLayer(hidden) for _ in range(layers))
        self.inputs = torch.randint(words, [1, 128]), (torch.arange(128) < 120).long()[None]

    def forward(self, tokens, present):
        x = self.norm(self.words(tokens) + self.places.weight[: tokens.shape[1]])
        mask = (present[:, None, None] - 1).to(x.dtype) * 10000
        for layer in self.layers:
            x = layer(x, mask)
        return (x,)


def convolution(inputs, outputs, size, stride=1):
    """With its batch norm folded in, as for any deployment."""
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    return layer


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.body = nn.Sequential(
            *(convolution(inputs, width, 1), nn.ReLU()),
            *(convolution(width, width, 3, stride), nn.ReLU()),
            convolution(width, 4 * width, 1),
        )
        changes = inputs != 4 * width
        self.shortcut = convolution(inputs, 4 * width, 1, stride) if changes else nn.Identity()

    def forward(self, x):
        return functional.relu(self.body(x) + self.shortcut(x))


class ResNet(nn.Module):
    def __init__(self, small):
        super().__init__()
        width, counts, side = (8, (1, 2), 32) if small else (64, (3, 4, 6, 3), 224)
        layers, channels = [convolution(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], width
        for stage, count in enumerate(counts):
            for block in range(count):
                layers.append(Bottleneck(channels, width << stage, 2 if stage and not block else 1))
                channels = 4 * width << stage
        self.body, self.classes = nn.Sequential(*layers), nn.Linear(channels, 1000)
        self.inputs = (torch.randn(1, 3, side, side),)

    def forward(self, image):
        return (self.classes(self.body(image).mean((2, 3))),)


class RmsNorm(nn.RMSNorm):
    def forward(self, x):
        if not torch.onnx.is_in_onnx_export():
            return super().forward(x)
        wide = x.float()
        return self.weight * (wide * (wide.pow(2).mean(-1, True) + self.eps).rsqrt()).to(x.dtype)


def grouped_attention(query, keys, values):
    if not torch.onnx.is_in_onnx_export():
        return functional.scaled_dot_product_attention(query, keys, values, enable_gqa=True)
    spread = (x[:, :, None].expand(-1, -1, GROUP, -1, -1).flatten(1, 2) for x in (keys, values))
    return functional.scaled_dot_product_attention(query, *spread)


class DecoderLayer(nn.Module):
    def __init__(self, hidden, shared):
        super().__init__()
        widths = [(hidden, hidden), (hidden, shared), (hidden, shared), (hidden, hidden)]
        widths += [(hidden, 3 * hidden), (hidden, 3 * hidden), (3 * hidden, hidden)]
        layers = (nn.Linear(*sides, bias=False) for sides in widths)
        self.query, self.key, self.value, self.out, self.gate, self.up, self.down = layers
        self.norms = nn.ModuleList(RmsNorm(hidden, 1e-5) for _ in range(2))

    def forward(self, x, cos, sin, keys, values):
        def turned(heads):
            return heads * cos + torch.cat([-heads[..., 32:], heads[..., :32]], -1) * sin

        y = self.norms[0](x)
        q, k, v = (heads_first(layer(y), 64) for layer in (self.query, self.key, self.value))
        keys, values = torch.cat([keys, turned(k)], 2), torch.cat([values, v], 2)
        attended = grouped_attention(turned(q), keys, values)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        y = self.norms[1](x)
        return x + self.down(functional.silu(self.gate(y)) * self.up(y)), keys, values


class Decoder(nn.Module):
    """One step of a network like Llama, after 512 tokens, with the cache passed in and out.

    For the export, norms and shared heads are spelt out, as in the files that people have.
    """

    def __init__(self, small):
        super().__init__()
        hidden, layers, words, past = (256, 2, 100, 20) if small else (1024, 12, 32000, 512)
        self.words, self.norm = nn.Embedding(words, hidden), RmsNorm(hidden, 1e-5)
        self.layers = nn.ModuleList(DecoderLayer(hidden, hidden // GROUP) for _ in range(layers))
        self.logits = nn.Linear(hidden, words, bias=False)
        angles = (past * 10000 ** -torch.linspace(0, 31 / 32, 32)).repeat(2)
        cache = (torch.randn(1, hidden // GROUP // 64, past, 64) for _ in range(2 * layers))
        self.inputs = torch.randint(words, [1, 1]), angles.cos(), angles.sin(), *cache

    def forward(self, token, cos, sin, *cache):
        x, present = self.words(token), []
        for layer, keys, values in zip(self.layers, cache[::2], cache[1::2]):
            x, *grown = layer(x, cos, sin, keys, values)
            present += grown
        return self.logits(self.norm(x)), *present


NETWORKS = {"BERT-base": Bert, "ResNet-50": ResNet, "decoder step": Decoder}


def error(got, want):
    """Python's `max` would pass over a NaN."""
    errors = ((a.float() - b).norm() / b.norm() for a, b in zip(got, want, strict=True))
    return max(float(x.nan_to_num(torch.inf)) for x in errors)


def milliseconds(call):
    """The median over rounds, each of many calls."""
    rounds = []
    for _ in range(ROUNDS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        torch.cuda.synchronize()
        rounds.append((time.perf_counter() - start) * 1e3 / CALLS)
    return statistics.median(rounds)


def export(network, inputs, path, **names):
    """By TorchScript, which is quick and needs no package but `onnx`. On the CPU, so that the file
    is the same with a device and without."""
    network, inputs = copy.deepcopy(network).cpu(), tuple(x.cpu() for x in inputs)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, inputs, path, opset_version=20, dynamo=False, **names)
    return path


def check_stream(exact, network, inputs, path, target):
    """Decodes from an empty cache, which stays in the model and grows. Returns the next step.

    The time until it is ready includes all these steps, and PyTorch's beside them.
    """
    (token, cos, sin), cache = inputs[:3], inputs[3:]
    past, present = ([f"{tense}.{n}" for n in range(len(cache))] for tense in ("past", "present"))
    names = {"input_names": ["token", "cos", "sin", *past], "output_names": ["logits", *present]}
    export(network, inputs, path, dynamic_axes={x: {2: "past"} for x in past}, **names)
    stream = onnxsmith.compile(path, target, state={"present.*": "past.*"}).stream()
    state, worst = [x[:, :, :0].float() for x in cache], 0
    for word in torch.randint_like(token.expand(cache[0].shape[2], 1, 1), 100):
        want, *state = exact(word, cos.float(), sin.float(), *state)
        worst = max(error(stream.run({"token": word, "cos": cos, "sin": sin}), [want]), worst)
    return worst, partial(stream.run, {"token": token, "cos": cos, "sin": sin})


def check_bad_index(compiled, feeds):
    """A replayed graph must report it too."""
    name, tokens = next(iter(feeds.items()))
    try:
        compiled.run(feeds | {name: tokens + 10**6})
    except onnxsmith.OnnxsmithError:
        return
    sys.exit("onnxsmith did not report a token that is out of range")


@torch.no_grad()
def measure(name, emulated, at_least, folder):
    for cache in "ONNXSMITH_CACHE", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR":
        os.environ[cache] = str(folder / cache)
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False  # For the expected values.
    device, target = ("cpu", "gpu-emulated") if emulated else ("cuda", "gpu")
    exact = NETWORKS[name](emulated).eval().to(device)
    wide = [x.to(device) for x in exact.inputs]
    inputs = tuple(x.half() if x.is_floating_point() else x for x in wide)
    want, network = exact(*wide), copy.deepcopy(exact).half()
    path = export(network, inputs, folder / "model.onnx")
    network.to(memory_format=torch.channels_last)
    times = {}

    def checked(call):
        return max(error(call(), want) for _ in range(4)), call  # The last ones replay a graph.

    def report(engine, prepare):
        start = time.perf_counter()
        worst, call = prepare()
        line = f"{name:14}{engine:18}error {worst:.1e}"
        if not emulated:
            line += f"  ready in {time.perf_counter() - start:6.1f} s"
            times[engine] = milliseconds(call)
            line += f"  {times[engine]:7.3f} ms  {times[engine] / times['onnxsmith']:5.2f}x"
        print(line, flush=True)
        if engine.startswith("onnxsmith") and worst > TOLERANCE:
            sys.exit(1)

    def ours():
        compiled = onnxsmith.compile(path, target)
        feeds = {port.name: x for port, x in zip(compiled.inputs, inputs, strict=True)}
        result = checked(partial(compiled.run, feeds))
        if not inputs[0].is_floating_point():
            check_bad_index(compiled, feeds)
        return result

    report("onnxsmith", ours)
    if isinstance(network, Decoder):
        stream = exact, network, inputs, folder / "stream.onnx", target
        report("onnxsmith stream", partial(check_stream, *stream))
    report("eager", partial(checked, partial(network, *inputs)))
    if not emulated:
        tuned = torch.compile(network, mode="max-autotune")
        report("torch.compile", partial(checked, partial(tuned, *inputs)))
        sys.exit(int(times["torch.compile"] < at_least * times["onnxsmith"]))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", choices=NETWORKS, help="give all the time to this network")
    parser.add_argument("--at-least", type=float, default=0)
    parser.add_argument("--emulated", action="store_true")
    arguments = parser.parse_args()
    if not arguments.emulated:
        if not torch.cuda.is_available():
            sys.exit("there is no GPU; --emulated checks this script without one")
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}", flush=True)
    names = [arguments.only] if arguments.only else list(NETWORKS)
    failed, end = False, time.monotonic() + SECONDS
    for done, name in enumerate(names):
        seconds = (end - time.monotonic()) / (len(names) - done)
        with tempfile.TemporaryDirectory() as folder:
            job = name, arguments.emulated, arguments.at_least, Path(folder)
            process = multiprocessing.get_context("spawn").Process(target=measure, args=job)
            process.start()
            process.join(seconds)
            if process.is_alive():
                print(f"{name:14}stopped after {seconds:.0f} s", flush=True)
                process.kill()
                process.join()
            failed |= process.exitcode != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
