"""What the commands that run a model share: its first call, and facts about the values."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onnxsmith.cli.printing import messages, print_problem, progress
from onnxsmith.engine.dispatch import Variants
from onnxsmith.engine.feeds import listed
from onnxsmith.engine.preparing import prepare
from onnxsmith.options import LOSSY
from onnxsmith.verbs.arrays import read_inputs

if TYPE_CHECKING:
    from onnxsmith.verbs.comparing.drift import Drift


class FirstCall(NamedTuple):
    variants: Variants
    compile_seconds: float
    inputs: dict[str, Any]
    #: The names of the inputs that were made up.
    random: list[str]
    outputs: dict[str, Any]
    interpreted: list[str]
    #: How far the outputs are from those of uncompressed weights.
    drift: Drift | None


def first_call(
    model: Path, arguments: Sequence[str] | None, seed: int, options: Mapping[str, Any]
) -> FirstCall:
    with progress(f"Compiling {model.name}") as report:
        started = time.perf_counter()
        variants = prepare(model, progress=report if messages.is_terminal else None, **options)
        seconds = time.perf_counter() - started
        names = [port.name for port in variants.first.inputs]
        feeds = read_inputs(arguments or (), {x.name: x.dtype for x in variants.first.inputs})
        report("Running")
        if random := [name for name in names if name not in feeds]:
            from onnxsmith.verbs.comparing.samples import run_on_samples

            feeds, results = run_on_samples(variants, feeds, seed)
        else:
            results = variants.run(feeds)
        drift = None
        if any(map(options.get, LOSSY)):
            from onnxsmith.verbs.comparing.drift import drift_of_call

            report("Running without the options that move the outputs")
            drift = drift_of_call(model, feeds, results, **options)
    variant = variants.select(feeds)[0]
    if variant.interpreted and options["target"] != "reference":
        print_problem(
            "warning", f"not native, and run by NumPy: {listed(variant.interpreted, str)}"
        )
    feeds = {name: feeds[name] for name in names} | feeds
    outputs = {port.name: value for port, value in zip(variant.outputs, results)}
    return FirstCall(variants, seconds, feeds, random, outputs, list(variant.interpreted), drift)


def describe_value(value: Any) -> dict[str, Any]:
    """The type and the shape of an input or an output, and the range of its elements."""
    if value is None:
        return {"type": "none"}
    if isinstance(value, list | dict):
        return {"type": "map" if isinstance(value, dict) else "sequence", "shape": [len(value)]}
    is_text = value.dtype.kind in "OSU"
    facts: dict[str, Any] = {"type": "string" if is_text else value.dtype.name}
    facts["shape"] = list(value.shape)
    if "float" in value.dtype.name:
        numbers = value.astype(np.float32) if value.itemsize < 4 else value
        value = numbers[~np.isnan(numbers)]
        facts["nans"] = numbers.size - value.size
    if value.size and is_text:
        facts |= {"min": min(map(str, value.flat)), "max": max(map(str, value.flat))}
    elif value.size and value.dtype.type is not np.void:
        facts |= {"min": value.min().item(), "max": value.max().item()}
    return facts
