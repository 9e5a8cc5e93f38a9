"""`onnxsmith quantize`."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

import typer

from onnxsmith.cli import options
from onnxsmith.cli.printing import console, format_bytes, print_json, print_table, progress_bar

_SHOWN_LAYERS = 10

Samples = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="SAMPLE",
        help="A FILE.npz of named arrays for each typical call, or a folder of them.",
        show_default=False,
    ),
]
To = Annotated[
    Literal["int8", "int4", "float16"],
    typer.Option("--to", help="int8 for weights and activations, int4 for weights alone."),
]
MaxError = Annotated[
    float | None,
    typer.Option(
        "--max-error", help="Leave the fewest layers in float that meet this relative error."
    ),
]
Activations = Annotated[
    Literal["auto", "static"],
    typer.Option("--activations", help="static forbids scales that are found at run time."),
]
PerTensor = Annotated[
    bool, typer.Option("--per-tensor", help="One scale for a weight, not one for each channel.")
]
Symmetric = Annotated[
    bool, typer.Option("--symmetric", help="Signed activations with a zero point of 0.")
]
NoCheck = Annotated[
    bool, typer.Option("--no-check", help="Do not measure the error or rank the layers.")
]


def quantize(
    model: options.Model,
    samples: Samples = None,
    to: To = "int8",
    output: options.Output = None,
    max_error: MaxError = None,
    activations: Activations = "auto",
    per_tensor: PerTensor = False,
    symmetric: Symmetric = False,
    target: options.Target = "cpu",
    no_check: NoCheck = False,
    force: options.Force = False,
    json: options.Json = False,
) -> None:
    """Quantise a model to standard ONNX, and report the error that each layer adds.

    The result goes to MODEL.int8.onnx, or the like, unless -o says otherwise.
    """
    from onnxsmith import files
    from onnxsmith.verbs.quantize import quantised_model
    from onnxsmith.verbs.rewrite.destination import destination

    with destination(model, output, to, force) as output, progress_bar() as progress:
        quantised, report = quantised_model(
            model,
            to,
            samples=samples or None,
            max_error=max_error,
            activations=activations,
            per_tensor=per_tensor,
            symmetric=symmetric,
            target=target,
            progress=progress,
            measure=not no_check,
        )
        before, after = report.bytes_before, files.stored_bytes(quantised)
        progress("writing", 0, 0)
        files.save(quantised, output)
    if json:
        layers = [
            {"name": name, "method": report.methods[name], "error": report.ranking.get(name)}
            for name in report.ranking or report.methods
        ]
        counts = {"calibration": report.calibrated_on, "held_out": report.held_out}
        sizes = {"before": before, "after": after}
        print_json(
            {
                "output": output,
                "weight_bytes": sizes,
                "samples": counts,
                "error": report.error,
                "layers": layers,
            }
        )
        return
    if rows := [(name, report.methods[name], f"{x:.2g}") for name, x in report.ranking.items()]:
        print_table(["layer", "method", "error alone"], rows[:_SHOWN_LAYERS], left=2)
    counted = Counter(report.methods.values()).most_common()
    console.print("nodes: " + ", ".join(f"{count} {method}" for method, count in counted))
    console.print(f"weights: {format_bytes(before)} -> {format_bytes(after)}")
    if report.error is not None:
        total = report.held_out + report.calibrated_on
        basis = f"{report.held_out} of the {total} samples, kept out of the calibration"
        console.print(
            f"relative error: {report.error:.2g}, on {basis if total > 1 else 'the one sample'}"
        )
    console.print(f"wrote {output}")
