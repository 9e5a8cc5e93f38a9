"""`onnxsmith export`."""

from __future__ import annotations

from collections import Counter
from typing import Annotated, Any, Literal

import typer

import onnxsmith
from onnxsmith.cli import options
from onnxsmith.cli.drift import drift_figures, print_drift
from onnxsmith.cli.printing import console, format_bytes, print_json, print_table, progress
from onnxsmith.engine.targets import EXPORTERS, open_exporter
from onnxsmith.options import LOSSY, BuildKeywords, ExportKeywords, Options

To = Annotated[
    Literal[*EXPORTERS],  # type: ignore[valid-type]
    typer.Option("--to", help="What to write.", show_default=False),
]


@options.taking(ExportKeywords)
def export(
    model: options.Model,
    to: To,
    output: options.Output = None,
    force: options.Force = False,
    json: options.Json = False,
    **keywords: Any,
) -> None:
    """Write a model as a folder that works without onnxsmith.

    The folder is MODEL_FORMAT, beside the model, unless -o says otherwise.
    """
    from onnxsmith.verbs.comparing.drift import drift_on_samples

    checked = Options.check(keywords, ExportKeywords)
    folder = output or model.parent / f"{model.stem}_{to}"
    drift = None
    with progress("exporting") as report:
        written = onnxsmith.export(model, folder, to=to, force=force, **keywords)
        facts = open_exporter(to, checked).facts(folder, written)
        if any(map(keywords.get, LOSSY)):
            report("measuring how far the outputs moved")
            drift = drift_on_samples(
                model, inputs=checked.inputs, **checked.keywords(BuildKeywords)
            )
    sizes = {str(path): path.stat().st_size for path in written}
    if json:
        print_json({"folder": folder, "files": sizes, **facts, **drift_figures(drift)})
    else:
        entries = Counter[str]()  # A subfolder takes one row.
        for path in written:
            entries[str(folder / path.relative_to(folder).parts[0])] += sizes[str(path)]
        print_table(["file", "size"], [(name, format_bytes(n)) for name, n in entries.items()])
        _print_facts(facts)
        print_drift(drift, random=True)


def _print_facts(facts: dict[str, Any]) -> None:
    for key in "cpu", "system":
        if key in facts:
            console.print(f"{key}: {facts[key]}")
    if "ram_bytes" in facts:
        weights, code = facts["weights_bytes"], facts["code_bytes"]
        parts = (
            f"({weights} of weights, about {code} of code)" if code else "of weights, and the code"
        )
        console.print(f"flash: {facts['flash_bytes']} bytes {parts}")
        stack = facts["stack_bytes"]
        rest = (
            f"and about {stack} of stack, beside the inputs"
            if stack
            else "beside the inputs and the stack"
        )
        console.print(f"RAM: {facts['ram_bytes']} bytes of arena, {rest}")
