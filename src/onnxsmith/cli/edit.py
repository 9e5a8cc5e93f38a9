"""`onnxsmith edit`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from onnxsmith.cli import options, rewriting
from onnxsmith.cli.printing import print_json, print_table, progress
from onnxsmith.options import CutKeywords

Join = Annotated[
    Path | None, typer.Option("--join", metavar="MODEL", help="A model that reads the outputs.")
]
Connect = Annotated[
    list[str] | None,
    typer.Option("--connect", metavar="OUTPUT=INPUT", help="What the joined model reads where."),
]
Inline = Annotated[bool, typer.Option("--inline", help="Replace functions by their bodies.")]
AddOutputs = Annotated[
    list[str] | None,
    typer.Option("--add-outputs", metavar="NAMES", help="Make these values outputs too: a,b."),
]
DropUnused = Annotated[
    bool, typer.Option("--drop-unused-inputs", help="Remove inputs that no output depends on.")
]
RenameDims = Annotated[
    list[str] | None, typer.Option("--rename-dim", metavar="OLD=NEW", help="Rename a dimension.")
]
Rename = Annotated[
    list[str] | None,
    typer.Option(
        "--rename", metavar="OLD=NEW", help="Rename an input, an output or another value."
    ),
]


@options.taking(CutKeywords)
def edit(
    model: options.Model,
    feeds: options.Inputs = None,
    output: options.Output = None,
    join: Join = None,
    connect: Connect = None,
    inline: Inline = False,
    add_outputs: AddOutputs = None,
    drop_unused_inputs: DropUnused = False,
    rename_dims: RenameDims = None,
    rename: Rename = None,
    no_check: rewriting.NoCheck = False,
    seed: options.Seed = 0,
    force: options.Force = False,
    json: options.Json = False,
    **keywords: Any,
) -> None:
    """Rename, cut, inline or join, and check that what is kept gives the same values.

    The result goes to MODEL.edited.onnx unless -o says otherwise.
    """
    from onnxsmith import files
    from onnxsmith.verbs.rewrite.destination import destination
    from onnxsmith.verbs.rewrite.edit import Edits, edited_model

    keywords |= {
        "join": join,
        "connect": dict(options.pairs("--connect", connect)),
        "inline": inline,
        "add_outputs": options.split_list(",".join(add_outputs or ())),
        "drop_unused_inputs": drop_unused_inputs,
        "rename_dims": dict(options.pairs("--rename-dim", rename_dims)),
        "rename": dict(options.pairs("--rename", rename)),
    }
    if not any(keywords.values()):
        raise typer.BadParameter("say what to edit; --help lists the ways")
    with destination(model, output, "edited", force) as output, progress("editing"):
        edited, comparison = edited_model(
            model, Edits.check(keywords), check=not no_check, feeds=feeds or (), seed=seed
        )
        files.save(edited, output)
    ports = {
        "inputs": [value for value in edited.graph.inputs if value.const_value is None],
        "outputs": list(edited.graph.outputs),
    }
    if json:
        names = {side: [value.name for value in values] for side, values in ports.items()}
        print_json({"output": output, **names, "check": rewriting.check_as_json(comparison)})
        return
    rows = [
        (side[:-1], value.name, "" if value.shape is None else value.shape)
        for side, values in ports.items()
        for value in values
    ]
    print_table(["", "name", "shape"], rows, left=3)
    rewriting.print_outcome(comparison, output)
