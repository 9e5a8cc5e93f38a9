"""`onnxsmith convert`."""

from __future__ import annotations

from typing import Annotated

import typer

from onnxsmith.cli import options, rewriting
from onnxsmith.cli.printing import console, print_json, print_table, progress

Opset = Annotated[
    int | None, typer.Option("--opset", help="The opset to reach.", show_default="the model's")
]


def convert(
    model: options.Model,
    inputs: options.Inputs = None,
    opset: Opset = None,
    output: options.Output = None,
    only: rewriting.Only = None,
    without: rewriting.Without = None,
    max_rank: rewriting.MaxRank = None,
    dims: options.Dims = None,
    shapes: options.Shapes = None,
    values: options.Values = None,
    no_check: rewriting.NoCheck = False,
    seed: options.Seed = 0,
    force: options.Force = False,
    json: options.Json = False,
) -> None:
    """Convert a model to another opset or other operators, and check that its outputs stay.

    The result goes to MODEL.opsetN.onnx or MODEL.converted.onnx unless -o says otherwise.
    """
    from onnxsmith.verbs.rewrite.checked import write_checked
    from onnxsmith.verbs.rewrite.convert import converted_model
    from onnxsmith.verbs.rewrite.destination import destination

    keywords = options.keywords(dims, shapes, values)
    limits = {"only": only, "without": without, "max_rank": max_rank}
    if opset is None and not any(limits.values()):
        raise typer.BadParameter("give --opset, --only, --without or --max-rank")
    with (
        destination(
            model, output, "converted" if opset is None else f"opset{opset}", force
        ) as output,
        progress("converting") as status,
    ):
        converted, report = converted_model(model, opset, limits, **keywords)
        status("writing" if no_check else "checking")
        comparison = write_checked(
            model, converted, output, check=not no_check, feeds=inputs, seed=seed, **keywords
        )
    rows = [(name, way, count) for (name, way), count in sorted(report.rewritten.items())]
    if json:
        print_json(
            {
                "output": output,
                "from": report.source,
                "to": report.target,
                "ir_version": converted.ir_version,
                "rewritten": [dict(zip(("operator", "how", "nodes"), row)) for row in rows],
                "stepped_over": report.stepped_over,
                "check": rewriting.check_as_json(comparison),
            }
        )
        return
    console.print(f"opset {report.source} -> {report.target}, IR version {converted.ir_version}")
    rows += [(name, "stepped over", count) for name, count in sorted(report.stepped_over.items())]
    if rows:
        print_table(["operator", "how", "nodes"], rows, left=2)
    else:
        console.print("no node had to change")
    rewriting.print_outcome(comparison, output)
