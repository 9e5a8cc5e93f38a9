"""What the commands say about `--weights` and `--precision`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from onnxsmith.cli.printing import console, print_problem

if TYPE_CHECKING:
    from onnxsmith.verbs.comparing.differences import Difference
    from onnxsmith.verbs.comparing.drift import Drift

_SHOWN_OUTPUTS = 3


def drift_figures(drift: Drift | None) -> dict[str, Any]:
    """What `--json` gains."""
    if drift is None:
        return {}
    outputs = [
        {"name": item.name, "error": item.error}
        if math.isfinite(item.error)
        else {"name": item.name, "error": None, "problem": item.problem}
        for item in drift.differences
    ]
    return {"drift": {"outputs": outputs, "unchecked": drift.unchecked}}


def print_drift(drift: Drift | None, random: bool) -> None:
    if drift is None:
        return
    flags = " and ".join(f"--{name}" for name in drift.causes)
    if drift.unchecked:
        print_problem("warning", f"the effect of {flags} was not measured: {drift.unchecked}")
        return
    moved = sorted((item for item in drift.differences if item.error), key=lambda x: -x.error)
    lines = list(map(_spelt, moved[:_SHOWN_OUTPUTS])) or ["no output moved"]
    if rest := len(moved[_SHOWN_OUTPUTS:]):
        lines.append(f"{rest} more moved, but no further")
    inputs = "random inputs" if random else "these inputs"
    console.print(f"With {flags}, on {inputs}:", *lines, sep="\n  ")


def _spelt(item: Difference) -> str:
    if math.isfinite(item.error):
        return f"{item.name!r} moved by up to {100 * item.error:.2g}% of its largest value"
    return str(item)
