"""Speed against error for every choice: `python benchmarks/precision.py FOLDER --chart FILE.svg`.

FOLDER is that of get_models.py, with resnet50 and minilm. The inputs are crops of scikit-learn's
two photographs, and passages of Python's manual. `quantize` calibrates on some of them, and errors
are measured on the others, against the exact build. Needs the `bench` extra.
"""

import argparse
import math
import pydoc_data.topics
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from compressed_weights import take_turns
from sklearn.datasets import load_sample_images
from tokenizers import Tokenizer

import onnxsmith
from onnxsmith.verbs.bench.worker import open_engine

OPTIONS = {
    "default": {},
    "fast": {"precision": "fast"},
    "weights float16": {"weights": "float16"},
    "weights int8": {"weights": "int8"},
    "weights int4": {"weights": "int4"},
    "weights int8, fast": {"weights": "int8", "precision": "fast"},
    "weights int4, fast": {"weights": "int4", "precision": "fast"},
}
CALIBRATING, MEASURING = 8, 4
#: A panel's size in the chart, and the powers of ten on its axis of errors.
WIDTH, HEIGHT, MARGIN, DECADES = 440, 340, 50, range(-7, 1)


def crops(count):
    generator, photographs = np.random.default_rng(0), load_sample_images().images
    for index in range(count):
        photograph = photographs[index % 2]
        top, left = generator.integers(np.subtract(photograph.shape[:2], 224))
        pixels = photograph[top : top + 224, left : left + 224] / 255
        pixels = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        yield [np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)]


def passages(count):
    tokenizer = Tokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    texts = [text for text in pydoc_data.topics.topics.values() if len(text) > 2000]
    for text in texts[:count]:
        ids = np.array([tokenizer.encode(text).ids])  # It stops at 128 tokens.
        yield [ids, np.ones_like(ids), np.zeros_like(ids)]


MODELS = {"resnet50": crops, "minilm": passages}


def measure(path, samples, arguments):
    """For each choice, its speed over the quicker peer's, and its relative error."""
    threads = arguments.threads
    exact = onnxsmith.compile(path, exact=True, threads=threads)
    feeds = [dict(zip((port.name for port in exact.inputs), arrays)) for arrays in samples]
    builds = {name: onnxsmith.compile(path, threads=threads, **x) for name, x in OPTIONS.items()}
    with tempfile.TemporaryDirectory() as scratch:
        for kind in "float16", "int8":
            file = Path(scratch, f"{kind}.onnx")
            onnxsmith.quantize(path, to=kind, samples=feeds[:CALIBRATING], output=file)
            builds[f"quantize {kind}"] = onnxsmith.compile(file, threads=threads)
        peers = {
            name: SimpleNamespace(run=open_engine(name, path, {"threads": threads}))
            for name in ("onnxruntime", "openvino")
        }
        seconds = take_turns(builds | peers, feeds[-1], arguments.rounds, arguments.seconds)

    def outputs(build):
        return np.stack([build.run(inputs)[0] for inputs in feeds[CALIBRATING:]])

    truth, peer = outputs(exact), min(seconds[name] for name in peers)
    errors = {name: np.linalg.norm(outputs(build) - truth) for name, build in builds.items()}
    return {name: (peer / seconds[name], errors[name] / np.linalg.norm(truth)) for name in builds}


def panel(title, points, top_speed):
    """The SVG elements of one model's plot."""
    right, bottom = WIDTH - 20, HEIGHT - MARGIN

    def place(error, speed):
        share = (math.log10(max(error, 10.0 ** DECADES[0])) - DECADES[0]) / (len(DECADES) - 1)
        return round(MARGIN + share * (right - MARGIN)), round(
            bottom - speed / top_speed * (bottom - 40)
        )

    yield f'<text x="{MARGIN}" y="22" font-weight="bold">{title}</text>'
    yield f'<text x="{right}" y="{HEIGHT - 12}" text-anchor="end">relative error</text>'
    for power in DECADES[::2]:
        x, y = place(10.0**power, 0)
        yield f'<text x="{x}" y="{y + 18}" text-anchor="middle">1e{power}</text>'
    for speed in range(top_speed + 1):
        x, y = place(0, speed)
        line = 'stroke="#222" stroke-dasharray="4 3"' if speed == 1 else 'stroke="#ddd"'
        yield f'<path d="M{x} {y}H{right}" {line}/>'
        yield f'<text x="{x - 6}" y="{y + 4}" text-anchor="end">{speed}&#215;</text>'
    x, y = place(0, 1)
    yield f'<text x="{x + 4}" y="{y + 14}" fill="#666">the quicker peer, in float32</text>'
    for number, (speed, error) in enumerate(points.values(), 1):
        x, y = place(error, speed)
        yield f'<circle cx="{x}" cy="{y}" r="8" fill="#3b78b5" fill-opacity=".85"/>'
        yield f'<text x="{x}" y="{y + 4}" text-anchor="middle" fill="#fff">{number}</text>'


def draw(results, path):
    top_speed = math.ceil(max(speed for points in results.values() for speed, _ in points.values()))
    width = len(results) * WIDTH + 150
    head = f'xmlns="http://www.w3.org/2000/svg" width="{width}" height="{HEIGHT}"'
    lines = [f'<svg {head} font-family="sans-serif" font-size="12">']
    lines += [f'<rect width="{width}" height="{HEIGHT}" fill="#fff"/>']
    for index, (title, points) in enumerate(results.items()):
        lines += [f'<g transform="translate({index * WIDTH})">', *panel(title, points, top_speed)]
        lines += ["</g>"]
    for number, name in enumerate(points, 1):
        lines += [f'<text x="{width - 150}" y="{30 + 20 * number}">{number}&#160; {name}</text>']
    path.write_text("\n".join([*lines, "</svg>", ""]))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.15, help="of each turn")
    parser.add_argument("--chart", type=Path, help="write an SVG file")
    arguments = parser.parse_args()
    results = {
        name: measure(
            arguments.folder / name / "model.onnx", inputs(CALIBRATING + MEASURING), arguments
        )
        for name, inputs in MODELS.items()
    }
    print("| Choice |", *(f"{name}: lead | error |" for name in results))
    print("|---|" + "--:|--:|" * len(results))
    for choice in results["minilm"]:
        cells = ("{:.2f} | {:.1e} |".format(*points[choice]) for points in results.values())
        print(f"| {choice} |", *cells)
    if arguments.chart:
        draw(results, arguments.chart)


if __name__ == "__main__":
    main()
