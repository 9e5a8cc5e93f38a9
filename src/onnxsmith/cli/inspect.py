"""`onnxsmith inspect`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from onnxsmith.cli import options, viewing
from onnxsmith.cli.printing import console, format_bytes, print_json, print_table, progress
from onnxsmith.engine.targets import ENGINES, EXPORTERS
from onnxsmith.options import ExportKeywords

Schedule = Annotated[
    bool, typer.Option("--schedule", help="Print only the steps that --target would run.")
]
Stage = Annotated[
    str | None,
    typer.Argument(help="After --schedule, an earlier stage: traced, optimised, lowered, ..."),
]
Target = Annotated[
    Literal[*ENGINES, *EXPORTERS],  # type: ignore[valid-type]
    typer.Option("--target", help="Whose schedule to print."),
]
Nodes = Annotated[bool, typer.Option("--nodes", help="List each node with its tensors.")]
Around = Annotated[
    str | None,
    typer.Option("--around", metavar="NAME", help="Print only the nodes near a node or a tensor."),
]
Opset = Annotated[
    int | None, typer.Option("--opset", help="Also say what stands in the way of this opset.")
]

#: Of each target's notes, this many are printed. JSON has them all.
_SHOWN_NOTES = 8


@options.taking(ExportKeywords)
def inspect(
    model: options.Model,
    stage: Stage = None,
    schedule: Schedule = False,
    target: Target = "cpu",
    nodes: Nodes = False,
    around: Around = None,
    view: viewing.View = False,
    opset: Opset = None,
    json: options.Json = False,
    **keywords: Any,
) -> None:
    """Show what a model takes, gives, holds and costs, and which targets take it."""
    from onnxsmith.verbs.inspect import inspect

    if stage and not schedule:
        raise typer.BadParameter(f"{stage!r} can only be a stage, after --schedule")
    if view:
        viewing.check()
    with progress("tracing"):
        report = inspect(
            model,
            around=around,
            opset=opset,
            schedule=stage or schedule,
            target=target,
            **keywords,
        )
    if json:
        print_json(report)
    elif schedule:
        print(report["schedule"])
    elif around is None:
        _print_summary(model, report)
    if (nodes or around is not None) and not (json or schedule):
        _print_nodes(report["nodes"])
    if view:
        viewing.show(model, {}, keywords)


def _print_summary(model: Path, report: dict[str, Any]) -> None:
    opsets = ", ".join(f"{domain} {version}" for domain, version in report["opsets"].items())
    maker = f", from {report['producer']}" if report["producer"] else ""
    console.print(f"{model}: IR version {report['ir_version']}, opset {opsets}{maker}")
    for side in "input", "output":
        _table([side, "type"], [(port["name"], port["type"]) for port in report[f"{side}s"]], 2)
    _table(["operator", "nodes"], list(report["operators"].items()), 1)
    _print_costs(report)
    conditions = [(item["condition"], item["node"]) for item in report["requirements"]]
    _table(["requirement", "from"], conditions, 2)
    _print_targets(report)


def _print_nodes(nodes: list[dict[str, Any]]) -> None:
    def lines(tensors: list[dict[str, Any]]) -> str:
        return "\n".join(
            f"{x['name']}: {x['type']}" + (f" = {x['value']}" if "value" in x else "")
            for x in tensors
        )

    rows = [
        (
            node["name"],
            node["operator"],
            lines(node["inputs"]),
            lines(node["outputs"]),
            "\n".join(f"{name} = {value}" for name, value in node["attributes"].items()),
            node["flops"] or "",
        )
        for node in nodes
    ]
    _table(["node", "operator", "inputs", "outputs", "attributes", "FLOPs"], rows, 5)


def _table(headings: list[str], rows: list[Any], left: int) -> None:
    if rows:
        console.print()
        print_table(headings, rows, left)


def _print_costs(report: dict[str, Any]) -> None:
    parameters, flops, memory = report["parameters"], report["flops"], report["activation_bytes"]
    least = "" if report["flops_complete"] else "at least "
    console.print(f"\nparameters   {parameters['count']:,} ({format_bytes(parameters['bytes'])})")
    console.print(f"FLOPs        {least}{flops if isinstance(flops, str) else f'{flops:,}'}")
    shown = f"{memory} bytes" if isinstance(memory, str) else format_bytes(memory)
    console.print(f"activations  {shown}")


def _print_targets(report: dict[str, Any]) -> None:
    entries = dict(report["targets"])
    if conversion := report.get("opset"):
        notes = conversion["notes"]
        if not conversion["possible"] and conversion["nearest"] is not None:
            notes = [f"the nearest opset is {conversion['nearest']}", *notes]
        entries[f"opset {conversion['version']}"] = conversion | {"notes": notes}
    rows = []
    for name, entry in entries.items():
        shown, rest = entry["notes"][:_SHOWN_NOTES], len(entry["notes"]) - _SHOWN_NOTES
        if rest > 0:
            shown.append(f"and {rest} more")
        rows.append((name, "yes" if entry["possible"] else "no", "\n".join(shown)))
    _table(["target", "possible", "notes" if any(row[2] for row in rows) else ""], rows, 3)
