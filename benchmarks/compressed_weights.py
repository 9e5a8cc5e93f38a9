"""What `weights=` gains and costs: `python benchmarks/compressed_weights.py MODEL`.

MODEL is a float model's file, or a folder with `model.onnx` and perhaps its inputs in `set_0.npz`
as in0, in1, ...; otherwise they are random. The builds take turns, and each figure is the median
of its calls. The exit status is 1 if int8 misses `--at-least`.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import onnxsmith
from onnxsmith.engine.preparing import prepare
from onnxsmith.verbs.comparing.samples import run_on_samples

KINDS = "float16", "int8", "int4"
#: Long enough for the last build's threads to stop spinning.
PAUSE_SECONDS = 0.05


def feeds_for(file, compiled):
    if not (inputs := file.with_name("set_0.npz")).exists():
        return run_on_samples(prepare(file))[0]
    with np.load(inputs) as arrays:
        return {port.name: arrays[f"in{index}"] for index, port in enumerate(compiled.inputs)}


def take_turns(builds, feeds, rounds, seconds):
    """The median seconds of a call, for each build."""
    calls = {kind: [] for kind in builds}
    for _ in range(rounds):
        for kind, compiled in builds.items():
            time.sleep(PAUSE_SECONDS)
            compiled.run(feeds)
            deadline = time.perf_counter() + seconds
            while (start := time.perf_counter()) < deadline:
                compiled.run(feeds)
                calls[kind].append(time.perf_counter() - start)
    return {kind: statistics.median(own) for kind, own in calls.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.3, help="of each turn")
    parser.add_argument("--at-least", type=float, default=0, help="the least speed-up of int8")
    arguments = parser.parse_args()
    path, threads = arguments.model, arguments.threads
    file = path if path.is_file() else path / "model.onnx"
    builds = {k: onnxsmith.compile(file, weights=k, threads=threads) for k in (None, *KINDS)}
    feeds = feeds_for(file, builds[None])
    seconds = take_turns(builds, feeds, arguments.rounds, arguments.seconds)

    print("| weights | ms a call | speed-up | first output moves by |")
    print("|---|--:|--:|--:|")
    wanted = builds[None].run(feeds)[0].astype(np.float64)
    for kind, compiled in builds.items():
        gap = np.abs(compiled.run(feeds)[0] - wanted).max() / np.abs(wanted).max()
        gain = seconds[None] / seconds[kind]
        print(f"| {kind or 'as they are'} | {seconds[kind] * 1e3:.2f} | {gain:.2f} | {gap:.1e} |")
    return 0 if seconds[None] / seconds["int8"] >= arguments.at_least else 1


if __name__ == "__main__":
    sys.exit(main())
