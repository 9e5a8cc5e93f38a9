"""`onnxsmith bench`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from onnxsmith.cli import options, viewing
from onnxsmith.cli.drift import drift_figures, print_drift
from onnxsmith.cli.printing import (
    console,
    format_bytes,
    format_seconds,
    print_json,
    print_problem,
    print_table,
    progress,
)
from onnxsmith.errors import InputError, OnnxsmithError
from onnxsmith.options import RunKeywords

if TYPE_CHECKING:
    from onnxsmith.runtime.library import KernelTime
    from onnxsmith.verbs.bench.profile import Limits
    from onnxsmith.verbs.bench.timing import Timing

_SHOWN_INPUTS = 4
_SHOWN_KERNELS = 30
_SHOWN_NODES = 2
_MAX_REPEATS = 1000


@options.taking(RunKeywords)
def bench(
    model: options.Model,
    inputs: options.Inputs = None,
    peers: Annotated[
        bool, typer.Option("--peers", help="Check and time onnxruntime and OpenVINO too.")
    ] = False,
    profile: Annotated[bool, typer.Option("--profile", help="Time each kernel.")] = False,
    trace: Annotated[Path | None, typer.Option(help="Write a trace for Perfetto here.")] = None,
    view: viewing.View = False,
    seconds: Annotated[float, typer.Option(min=0, help="How long to time each engine.")] = 2.0,
    target: options.Target = "cpu",
    seed: options.Seed = 0,
    json: options.Json = False,
    **keywords: Any,
) -> None:
    """Measure compile time, latency and peak memory."""
    from onnxsmith.cli.running import describe_value, first_call
    from onnxsmith.runtime import machine
    from onnxsmith.verbs.bench import profile as profiler
    from onnxsmith.verbs.bench.timing import PEERS, installed_peers, time_engines

    if view:
        viewing.check()
    profile = profile or view
    if peers and keywords.keys() & {"values", "outputs"}:
        raise InputError("--peers runs the whole model, so it takes neither --value nor --outputs")
    engines = ["onnxsmith", *(installed_peers() if peers else ())]
    for absent in (name for name in PEERS if peers and name not in engines):
        print_problem("warning", f"{absent} is not installed")
    threads = keywords.setdefault("threads", machine.default_threads())
    keywords["target"] = target
    call = first_call(model, inputs, seed, keywords)
    with progress("Timing") as report:
        timings = time_engines(engines, model, call.inputs, call.outputs, keywords, seconds, report)
        if timings[0].failure:
            raise OnnxsmithError(f"the model could not be timed: {timings[0].failure}")
        kernels, limits = [], None
        if profile or trace:
            report("Profiling")
            repeats = max(3, min(len(timings[0].calls), _MAX_REPEATS))
            kernels = profiler.profile(call.variants, call.inputs, repeats)
            limits = profiler.measure_limits(call.variants, threads) if profile else None
    if trace:
        profiler.write_trace(trace, kernels)

    result: dict[str, Any] = {
        "threads": threads,
        "level": machine.native_level(),
        "inputs": {name: describe_value(value).get("shape") for name, value in call.inputs.items()},
        "compile_seconds": call.compile_seconds,
        "cached": call.variants.engine.was_cached,
        "engines": list(map(_figures, timings)),
    }
    if limits:
        result["limits"] = limits._asdict()
        result["kernels"] = [_kernel_figures(*x, limits) for x in profiler.added_up(kernels)]
    if json:
        print_json(result | drift_figures(call.drift))
    else:
        _print_engines(model, result)
        print_drift(call.drift, bool(call.random))
        if limits:
            _print_kernels(result["kernels"], limits)
    if view:
        viewing.show(model, _times_by_node(result["kernels"]), keywords)


def _figures(timing: Timing) -> dict[str, Any]:
    if timing.failure:
        return {"engine": timing.engine, "failure": timing.failure}
    return {
        "engine": timing.engine,
        "calls": len(timing.calls),
        **{name: timing.percentile(n) for name, n in [("median", 50), ("p90", 90), ("p99", 99)]},
        "start": timing.start,
        "peak_memory": timing.peak_memory,
        "mismatch": timing.mismatch,
    }


def _kernel_figures(kernel: KernelTime, calls: int, limits: Limits) -> dict[str, Any]:
    fields = {name: value for name, value in kernel._asdict().items() if name != "start"}
    return {**fields, "calls": calls, "share_of_limit": limits.share(kernel)}


def _times_by_node(kernels: Sequence[dict[str, Any]]) -> dict[str, dict[str, str]]:
    """Nodes that are fused into one kernel each show all of its time."""
    total = sum(kernel["seconds"] for kernel in kernels) or 1
    by_node = defaultdict(list)
    for kernel in kernels:
        for node in kernel["nodes"]:
            by_node[node].append(kernel)
    properties = {}
    for node, own in by_node.items():
        seconds = sum(kernel["seconds"] for kernel in own)
        properties[node] = {
            "time": f"{format_seconds(seconds)} ({seconds / total:.1%})",
            "kernels": ", ".join(kernel["name"] for kernel in own),
        }
    return properties


def _print_engines(model: Path, result: dict[str, Any]) -> None:
    shapes = [f"{name} {shape}" for name, shape in result["inputs"].items()]
    console.print(f"{model}: {_abridged(shapes, _SHOWN_INPUTS) or 'no inputs'}")
    how = "Loaded from the cache" if result["cached"] else "Compiled"
    seconds = format_seconds(result["compile_seconds"])
    console.print(f"{how} in {seconds}; threads: {result['threads']}; level: {result['level']}\n")
    timed = [engine for engine in result["engines"] if "median" in engine]
    rows = [
        [
            engine["engine"],
            *(format_seconds(engine[name]) for name in ("median", "p90", "p99")),
            f"{engine['median'] / timed[0]['median']:.2f}x",
            format_seconds(engine["start"]),
            format_bytes(engine["peak_memory"]) if engine["peak_memory"] else "?",
            engine["calls"],
        ]
        for engine in timed
    ]
    headings = ["engine", "median", "p90", "p99", "time", "start", "peak memory", "calls"]
    print_table(headings, rows)
    for engine in result["engines"]:
        if problem := engine.get("failure") or engine["mismatch"]:
            print_problem("warning", f"{engine['engine']}: {problem}")


def _print_kernels(kernels: Sequence[dict[str, Any]], limits: Limits) -> None:
    flops, bandwidth = (limit / 1e9 for limit in limits)
    console.print(f"\nThis machine reaches {flops:.0f} GFLOP/s and {bandwidth:.0f} GB/s.\n")
    total = sum(kernel["seconds"] for kernel in kernels) or 1
    slowest = sorted(kernels, key=lambda kernel: -kernel["seconds"])
    rows = [
        [
            kernel["name"],
            _abridged(kernel["nodes"], _SHOWN_NODES),
            kernel["calls"],
            format_seconds(kernel["seconds"]),
            f"{kernel['seconds'] / total:.1%}",
            *(f"{kernel[n] / 1e9 / (kernel['seconds'] or 1):.1f}" for n in ("flops", "bytes")),
            f"{kernel['share_of_limit']:.0%}",
        ]
        for kernel in slowest[:_SHOWN_KERNELS]
    ]
    print_table(
        ["kernel", "nodes", "calls", "time", "share", "GFLOP/s", "GB/s", "of limit"], rows, left=2
    )
    if rest := slowest[_SHOWN_KERNELS:]:
        share = sum(kernel["seconds"] for kernel in rest) / total
        console.print(f"{len(rest)} more kernels take {share:.1%}; --json lists all.")


def _abridged(items: Sequence[str], shown: int) -> str:
    text, rest = ", ".join(items[:shown]), len(items) - shown
    return f"{text} and {rest} more" if rest > 0 else text
