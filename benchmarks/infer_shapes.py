"""Compare `infer_shapes` with onnx-shape-inference: `python benchmarks/infer_shapes.py MODEL ...`.

Both start from the file and end with a `ModelProto`. Times are processor seconds, the best of a
few runs taken in turns. The exit status is 1 if the other tool is faster on any model.
"""

import gc
import logging
import sys
import time
from pathlib import Path

import onnx
import onnx_ir
from onnx_shape_inference import infer_symbolic_shapes

import onnxsmith

TOOLS = [
    onnxsmith.infer_shapes,
    lambda path: onnx_ir.to_proto(infer_symbolic_shapes(onnx_ir.from_proto(onnx.load(path)))),
]
MOST_RUNS = 5
#: A model gets no further run once it has taken this long.
PATIENCE_SECONDS = 2


def seconds(tool, path):
    gc.collect()
    start = time.process_time()
    tool(path)
    return time.process_time() - start


def main(paths):
    logging.disable()
    print("| model | onnxsmith, s | onnx-shape-inference, s |\n|---|--:|--:|")
    slower = False
    for path in paths:
        runs = []
        while len(runs) < MOST_RUNS and sum(map(sum, runs)) < PATIENCE_SECONDS:
            runs.append([seconds(tool, path) for tool in TOOLS])
        ours, theirs = map(min, zip(*runs))
        name = path.parent.name if path.stem == "model" else path.stem
        print(f"| {name} | {ours:.3f} | {theirs:.3f} |", flush=True)
        slower |= ours > theirs
    return int(slower)


if __name__ == "__main__":
    sys.exit(main(map(Path, sys.argv[1:])))
