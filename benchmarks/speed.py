"""Time onnxsmith beside onnxruntime and OpenVINO: `python benchmarks/speed.py FOLDER`.

FOLDER holds NAME/model.onnx, and may hold NAME/set_0.npz with the inputs as in0, in1, ...; other
inputs are random. Every figure comes from `onnxsmith bench --peers`, in which each engine has a
process of its own and the engines take turns. Tables are printed as Markdown.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ENGINES = "onnxsmith", "onnxruntime", "openvino"
#: Further sizes for the models of get_models.py, as (batch, tokens).
SIZES = {"minilm": [(1, 16), (1, 512), (8, 128)], "resnet50": [(8, None)]}


def bench(model, arrays, threads, seconds, scratch):
    """The report of `onnxsmith bench`, with a cache that only this model has used."""
    files = [scratch / f"in{index}.npy" for index in range(len(arrays))]
    for file, array in zip(files, arrays):
        np.save(file, array)
    command = [Path(sys.executable).with_name("onnxsmith"), "bench", model, *files, "--peers"]
    command += ["--json", "--threads", str(threads), "--seconds", str(seconds)]
    environment = os.environ | {"ONNXSMITH_CACHE": str(scratch / "cache")}
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    report = json.loads(done.stdout)
    return report | {entry["engine"]: entry for entry in report["engines"]}


def stored_inputs(folder):
    if not (folder / "set_0.npz").exists():
        return []
    with np.load(folder / "set_0.npz") as data:
        return [data[f"in{i}"] for i in range(sum(name.startswith("in") for name in data))]


def sized_inputs(batch, tokens):
    generator = np.random.default_rng(0)
    if tokens is None:
        return [generator.standard_normal((batch, 3, 224, 224), np.float32)]
    ids = generator.integers(1000, 20_000, (batch, tokens))
    return [ids, np.ones_like(ids), np.zeros_like(ids)]


def medians(report):
    return [report.get(engine, {}).get("median", float("nan")) for engine in ENGINES]


def lead(report):
    ours, *theirs = medians(report)
    return float(np.nanmin(theirs)) / ours


def print_latency(reports):
    print(
        "| Model | onnxsmith, ms | onnxruntime, ms | OpenVINO, ms | Lead |\n|---|--:|--:|--:|--:|"
    )
    for name, report in reports.items():
        times = " | ".join(f"{seconds * 1e3:.3g}" for seconds in medians(report))
        print(f"| {name} | {times} | {lead(report):.2f} |")
    leads = [lead(report) for name, report in reports.items() if not name.startswith("tiny")]
    print(
        f"\nGeometric mean, less any tiny models: {statistics.geometric_mean(leads or [1]):.2f}\n"
    )


def print_starts(reports):
    print(
        "| Model | Cold compile, s | Warm start, s | onnxruntime, s | Peak MB | onnxruntime, MB |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    for name, report in reports.items():
        pair = report["onnxsmith"], report["onnxruntime"]
        starts = " | ".join(f"{entry['start']:.2f}" for entry in pair)
        peaks = " | ".join(f"{entry['peak_memory'] / 1e6:.0f}" for entry in pair)
        print(f"| {name} | {report['compile_seconds']:.1f} | {starts} | {peaks} |")


def draw(reports, path):
    """A bar for each model's lead, as SVG."""
    leads = sorted(((lead(report), name) for name, report in reports.items()), reverse=True)
    left, scale, step = 140, 440 / max(leads[0][0], 1), 24
    height = step * len(leads) + 40
    parts = [f'<rect width="640" height="{height}" fill="#fff"/>']
    for row, (ratio, name) in enumerate(leads):
        y, width = 10 + row * step, round(ratio * scale)
        parts += [
            f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{name}</text>',
            f'<rect x="{left}" y="{y}" width="{width}" height="17" fill="#3b78b5"/>',
            f'<text x="{left + width + 6}" y="{y + 13}">{ratio:.2f}&#215;</text>',
        ]
    x = left + round(scale)
    parts += [
        f'<path d="M{x} 4V{height - 26}" stroke="#222" stroke-dasharray="4 3"/>',
        f'<text x="{x}" y="{height - 10}" text-anchor="middle">'
        "the faster of onnxruntime and OpenVINO</text>",
    ]
    head = f'xmlns="http://www.w3.org/2000/svg" width="640" height="{height}"'
    lines = [f'<svg {head} font-family="sans-serif" font-size="13">', *parts, "</svg>", ""]
    path.write_text("\n".join(lines))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="all by default")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=2, help="for each engine")
    parser.add_argument("--chart", type=Path, help="write an SVG file")
    args = parser.parse_args()
    usual, resized = {}, {}
    for name in args.names or sorted(p.parent.name for p in args.folder.glob("*/model.onnx")):
        model = args.folder / name / "model.onnx"
        with tempfile.TemporaryDirectory() as scratch:
            settings = args.threads, args.seconds, Path(scratch)
            usual[name] = bench(model, stored_inputs(model.parent), *settings)
            for batch, tokens in SIZES.get(name, ()):
                label = f"{name}, batch {batch}" + (f", {tokens} tokens" if tokens else "")
                resized[label] = bench(model, sized_inputs(batch, tokens), *settings)
                assert resized[label]["cached"], "one build must serve every size"
    print_latency(usual)
    if resized:
        print_latency(resized)
    print_starts(usual)
    if args.chart:
        draw(usual, args.chart)


if __name__ == "__main__":
    main()
