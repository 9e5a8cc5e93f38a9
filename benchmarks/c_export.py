"""Time exported C beside `compile`: `python benchmarks/c_export.py MODELS [NAME...]`.

MODELS has a folder for each network, with `model.onnx` and its inputs in `set_0.npz` as `in0`,
`in1` and so on. The two take turns, so a busy machine slows both alike. The exit status is 1 if
an export is slower by more than the margin.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import onnxsmith

SECONDS_IN_A_TURN = 0.5


def time_compiled(compiled: onnxsmith.CompiledModel, feeds: dict, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        compiled.run(feeds)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_exported(folder: Path, files: list[str], threads: int, repeats: int) -> float:
    command = ["./model_run", "--threads", str(threads), "--repeat", str(repeats), *files]
    return float(subprocess.check_output(command, cwd=folder, text=True).split()[0]) / 1e3


def measure(network: Path, threads: int, turns: int) -> tuple[float, float]:
    """The seconds that a call takes compiled and exported, once their outputs agree."""
    compiled = onnxsmith.compile(network / "model.onnx", threads=threads)
    with np.load(network / "set_0.npz") as data:
        feeds = {port.name: data[f"in{index}"] for index, port in enumerate(compiled.inputs)}
    outputs = compiled.run(feeds)
    repeats = max(5, round(SECONDS_IN_A_TURN / time_compiled(compiled, feeds, 3)))
    with tempfile.TemporaryDirectory() as scratch:
        folder, files = Path(scratch), [f"in{index}.npy" for index in range(len(feeds))]
        onnxsmith.export(network / "model.onnx", folder, to="c")
        subprocess.run(["make", "-s", f"-j{threads}"], cwd=folder, check=True)
        for file, array in zip(files, feeds.values()):
            np.save(folder / file, array)
        subprocess.run(["./model_run", *files], cwd=folder, check=True)
        for index, want in enumerate(outputs):
            got = np.load(folder / f"out{index}.npy")
            np.testing.assert_allclose(got, want, 1e-4, 1e-5 * np.abs(want).max())
        pairs = [
            (
                time_compiled(compiled, feeds, repeats),
                time_exported(folder, files, threads, repeats),
            )
            for _ in range(turns)
        ]
    first, second = (statistics.median(side) for side in zip(*pairs))
    return first, second


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("names", nargs="*", default=["minilm", "resnet50"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--turns", type=int, default=9)
    parser.add_argument("--margin", type=float, default=5, help="in percent")
    given = parser.parse_args()
    print(f"{'network':16}{'compile, ms':>12}{'export, ms':>12}{'export/compile':>16}")
    worst = 0.0
    for name in given.names:
        compiled, exported = measure(given.models / name, given.threads, given.turns)
        print(f"{name:16}{1e3 * compiled:12.3f}{1e3 * exported:12.3f}{exported / compiled:16.3f}")
        worst = max(worst, exported / compiled)
    return int(worst > 1 + given.margin / 100)


if __name__ == "__main__":
    sys.exit(main())
