"""`onnxsmith export`."""

from __future__ import annotations

from collections import Counter
from enum import StrEnum
from typing import Annotated, Any

import typer

import onnxsmith
from onnxsmith.cli import options
from onnxsmith.cli.drift import drift_figures, print_drift
from onnxsmith.cli.printing import console, format_bytes, print_json, print_table, progress


class Format(StrEnum):
    c = "c"
    library = "library"
    torch = "torch"


To = Annotated[Format, typer.Option("--to", help="What to write.", show_default=False)]
Name = Annotated[
    str | None, typer.Option("--name", help="The start of every C name.", show_default="model")
]
Cpu = Annotated[
    str | None,
    typer.Option(
        "--cpu",
        help="native, x86-64-v3, x86-64-v4, aarch64, wasm32, cortex-m4 or generic.",
        show_default="native",
    ),
]
System = Annotated[
    str | None,
    typer.Option("--system", help="Cross-compile a library for linux, macos or windows."),
]
Static = Annotated[
    bool, typer.Option("--static", help="C for firmware: no heap, no threads and no files.")
]


def export(
    model: options.Model,
    to: To,
    output: options.Output = None,
    dims: options.Dims = None,
    shapes: options.Shapes = None,
    values: options.Values = None,
    outputs: options.Outputs = None,
    state: options.State = None,
    weights: options.Weights = None,
    name: Name = None,
    cpu: Cpu = None,
    system: System = None,
    static: Static = False,
    exact: options.Exact = False,
    force: options.Force = False,
    json: options.Json = False,
) -> None:
    """Write a model as a folder that works without onnxsmith.

    The folder is MODEL_FORMAT, beside the model, unless -o says otherwise.
    """
    from onnxsmith.verbs.comparing.drift import drift_on_samples
    from onnxsmith.verbs.export import describe_export

    keywords = options.keywords(dims, shapes, values, outputs, state, weights)
    keywords |= {"name": name, "cpu": cpu, "system": system, "static": static, "exact": exact}
    folder = output or model.parent / f"{model.stem}_{to.value}"
    drift = None
    with progress("exporting") as report:
        written = onnxsmith.export(model, folder, to=to.value, force=force, **keywords)
        facts = {} if to is Format.torch else describe_export(folder, written)
        if weights:
            report("measuring how far the outputs moved")
            stateless = options.keywords(dims, shapes, values, outputs, weights=weights)
            drift = drift_on_samples(model, **stateless)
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
        console.print(f"RAM: {facts['ram_bytes']} bytes of arena, beside the inputs and the stack")
