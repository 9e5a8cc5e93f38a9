"""`onnxsmith verify`."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from onnxsmith.cli import options, viewing
from onnxsmith.cli.printing import console, print_json, print_table, progress
from onnxsmith.options import RunKeywords

if TYPE_CHECKING:
    from onnxsmith.verbs.comparing.layers import Layer

_MEASURES = "error", "added error", "note"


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
    layers: Annotated[bool, typer.Option("--layers", help="List the error at each layer.")] = False,
    view: viewing.View = False,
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

    if view:
        viewing.check()
    with progress(f"Verifying {model.name}"):
        ports = prepare(model, "reference", **keywords).first.inputs if inputs else ()
        result = verify(
            model,
            against,
            target=target,
            inputs=read_inputs(inputs or (), {port.name: port.dtype for port in ports}),
            tolerance=tolerance,
            layers=layers or view,
            seed=seed,
            output=output,
            force=force,
            **keywords,
        )
    rows = list(map(_row, result.layers))
    if json:
        print_json({"ok": result.ok, **asdict(result)})
    else:
        _print_layers(rows)
        console.print(str(result))
    if view:
        measures = {row["node"]: {k: row[k] for k in _MEASURES if row[k]} for row in rows}
        viewing.show(model, measures, keywords)
    raise typer.Exit(0 if result.ok else 1)


def _row(layer: Layer) -> dict[str, str]:
    return {
        "node": layer.node,
        "operator": layer.operator,
        "tensor": layer.tensor,
        "in the judge": "" if layer.counterpart == layer.tensor else layer.counterpart,
        "note": layer.note,
        "error": f"{layer.error:.1e}",
        "added error": "" if layer.added is None else f"{layer.added:.1e}",
    }


def _print_layers(rows: list[dict[str, str]]) -> None:
    if rows:
        headings = [key for key in rows[0] if any(row[key] for row in rows)]
        cells = ([row[key] for key in headings] for row in rows)
        print_table(headings, cells, left=headings.index("error"))
        console.print()
