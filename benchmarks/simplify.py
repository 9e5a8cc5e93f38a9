"""Compare `onnxsmith.simplify` with onnxslim: `python benchmarks/simplify.py MODEL.onnx ...`.

Both start from the file and end with a `ModelProto`. Times are processor seconds, the best of a
few runs taken in turns. The exit status is 1 if onnxslim is faster on any model.
"""

import sys
import time
from pathlib import Path

import onnx
import onnxslim

import onnxsmith

TOOLS = {
    "onnxsmith": onnxsmith.simplify,
    "onnxslim": lambda path: onnxslim.slim(onnx.load(path)),
}
MOST_RUNS = 5
#: A model gets no further run once it has taken this long.
PATIENCE_SECONDS = 3


def measure(path):
    """For each tool, its best time and the nodes that it leaves."""
    best, deadline = {}, time.process_time() + PATIENCE_SECONDS
    for _ in range(MOST_RUNS):
        for name, tool in TOOLS.items():
            start = time.process_time()
            nodes = len(tool(path).graph.node)
            result = time.process_time() - start, nodes
            best[name] = min(result, best.get(name, result))
        if time.process_time() > deadline:
            break
    return best.values()


def main(paths):
    print("| model | nodes | onnxsmith | onnxslim | onnxsmith, s | onnxslim, s |")
    print("|---|--:|--:|--:|--:|--:|")
    slower = False
    for path in paths:
        name = path.parent.name if path.stem == "model" else path.stem
        nodes = len(onnx.load(path, load_external_data=False).graph.node)
        (ours, our_nodes), (theirs, their_nodes) = measure(path)
        print(f"| {name} | {nodes} | {our_nodes} | {their_nodes} | {ours:.3f} | {theirs:.3f} |")
        slower |= ours > theirs
    return int(slower)


if __name__ == "__main__":
    sys.exit(main([Path(argument) for argument in sys.argv[1:]]))
