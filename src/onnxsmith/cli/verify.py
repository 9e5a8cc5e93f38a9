"""`onnxsmith verify`."""

from __future__ import annotations

from dataclasses import asdict
from typing import Annotated, Any

import typer

from onnxsmith.cli import options
from onnxsmith.cli.printing import console, print_json, progress
from onnxsmith.options import RunKeywords


@options.taking(RunKeywords)
def verify(
    model: options.Model,
    inputs: options.Inputs = None,
    against: Annotated[
        str, typer.Option(metavar="JUDGE", help="reference, onnxruntime, or another model's file.")
    ] = "reference",
    tolerance: Annotated[
        float | None,
        typer.Option(
            help="For floats, as a share of each element's scale.", show_default="by type"
        ),
    ] = None,
    output: options.Output = None,
    target: options.Target = "cpu",
    seed: options.Seed = 0,
    force: options.Force = False,
    json: options.Json = False,
    **keywords: Any,
) -> None:
    """Check the outputs against a judge. -o saves the first node that diverges, in a folder."""
    from onnxsmith.engine.preparing import prepare
    from onnxsmith.verbs.arrays import read_inputs
    from onnxsmith.verbs.verify import verify

    with progress(f"Verifying {model.name}"):
        ports = prepare(model, "reference", **keywords).first.inputs if inputs else ()
        result = verify(
            model,
            against,
            target=target,
            inputs=read_inputs(inputs or (), {port.name: port.dtype for port in ports}),
            tolerance=tolerance,
            seed=seed,
            output=output,
            force=force,
            **keywords,
        )
    if json:
        print_json({"ok": result.ok, **asdict(result)})
    else:
        console.print(str(result))
    raise typer.Exit(0 if result.ok else 1)
