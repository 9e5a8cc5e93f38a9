"""`onnxsmith run`."""

from __future__ import annotations

from typing import Any

from onnxsmith.cli import options
from onnxsmith.cli.drift import drift_figures, print_drift
from onnxsmith.cli.printing import print_json, print_table
from onnxsmith.options import CallKeywords


@options.taking(CallKeywords)
def run(
    model: options.Model,
    files: options.Inputs = None,
    output: options.Output = None,
    target: options.Target = "cpu",
    seed: options.Seed = 0,
    json: options.Json = False,
    **keywords: Any,
) -> None:
    """Compile a model and run it once. -o saves the outputs as .npz, or one as .npy or .pb."""
    from onnxsmith.cli.running import describe_value, first_call
    from onnxsmith.verbs.arrays import write_outputs

    keywords["target"] = target
    call = first_call(model, files, seed, keywords)
    if output:
        write_outputs(output, call.outputs)
    taken = [
        {"name": name, **describe_value(value), "random": name in call.random}
        for name, value in call.inputs.items()
    ]
    given = [{"name": name, **describe_value(value)} for name, value in call.outputs.items()]
    if json:
        result = {"inputs": taken, "outputs": given, "interpreted": call.interpreted}
        print_json(result | drift_figures(call.drift))
        return
    rows = [_row("random input" if item["random"] else "input", item) for item in taken]
    rows += [_row("output", item) for item in given]
    print_table(["", "name", "type", "shape", "range"], rows, left=5)
    print_drift(call.drift, bool(call.random))


def _row(role: str, item: dict[str, Any]) -> list[str]:
    notes = [f"{_number(item['min'])} to {_number(item['max'])}"] if "min" in item else []
    if item.get("nans"):
        notes.append(f"{item['nans']} NaN")
    return [role, item["name"], item["type"], str(item.get("shape", "")), ", ".join(notes)]


def _number(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else repr(value)[:24]
