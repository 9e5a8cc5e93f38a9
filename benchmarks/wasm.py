"""Time the npm package beside onnxruntime-web: `python benchmarks/wasm.py MODELS [NAME...]`.

Run it in a folder where `npm install onnxruntime-web` has been. MODELS is as `get_models.py` fills
it. Both engines run in one Node process, on one thread, and take turns, so a busy machine slows
them alike. The exit status is 1 if the package's lead on a network is less than the bar.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import onnxsmith

TIMER = Path(__file__).with_suffix(".mjs")


def measure(network: Path, turns: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch, np.load(network / "set_0.npz") as data:
        onnxsmith.export(network / "model.onnx", scratch, to="wasm")
        for name in data:
            np.save(Path(scratch, name), data[name])
        command = ["node", TIMER, scratch, network / "model.onnx", str(turns)]
        figures = json.loads(subprocess.check_output(command))
        return figures | {"code": Path(scratch, "model.wasm").stat().st_size}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("names", nargs="*", default=["mobilenetv2", "minilm", "minilm_int8"])
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--bar", type=float, default=1.5)
    given = parser.parse_args()
    titles = "ours, ms", "theirs, ms", "theirs/ours", "difference", "code, kB"
    print(f"{'network':16}", *(f"{title:>12}" for title in titles), sep="")
    leads = []
    for name in given.names:
        found = measure(given.models / name, given.turns)
        times = (f"{found[key]:12.2f}" for key in ("ours", "theirs", "lead"))
        rest = f"{found['difference']:12.1e}{found['code'] / 1e3:12.0f}"
        print(f"{name:16}", *times, rest, sep="", flush=True)
        leads.append(found["lead"])
    return int(min(leads) < given.bar)


if __name__ == "__main__":
    sys.exit(main())
