"""`onnxsmith export`."""

from __future__ import annotations

from enum import StrEnum
from typing import Annotated

import typer

import onnxsmith
from onnxsmith.cli import options
from onnxsmith.cli.printing import format_bytes, print_json, print_table, progress


class Format(StrEnum):
    torch = "torch"


To = Annotated[Format, typer.Option("--to", help="What to write.", show_default=False)]


def export(
    model: options.Model,
    to: To,
    output: options.Output = None,
    dims: options.Dims = None,
    shapes: options.Shapes = None,
    values: options.Values = None,
    outputs: options.Outputs = None,
    json: options.Json = False,
) -> None:
    """Write a model as a folder that works without onnxsmith.

    The folder is MODEL_FORMAT, beside the model, unless -o says otherwise.
    """
    keywords = options.keywords(dims, shapes, values, outputs)
    folder = output or model.parent / f"{model.stem}_{to.value}"
    with progress("exporting"):
        written = onnxsmith.export(model, folder, to=to.value, **keywords)
    sizes = {str(path): path.stat().st_size for path in written}
    if json:
        print_json({"folder": folder, "files": sizes})
    else:
        print_table(["file", "size"], [(name, format_bytes(size)) for name, size in sizes.items()])
