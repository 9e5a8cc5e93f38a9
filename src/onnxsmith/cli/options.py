"""The arguments and options that commands share, and how their text is read."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from onnxsmith.errors import InputError

_BOOLEANS = {"true": "True", "false": "False"}


class TargetName(StrEnum):
    cpu = "cpu"
    reference = "reference"


class WeightsName(StrEnum):
    float16 = "float16"
    int8 = "int8"
    int4 = "int4"


Model = Annotated[Path, typer.Argument(help="The ONNX file.", show_default=False)]
Inputs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="INPUT",
        help="NAME=FILE.npy, a FILE.npy for each input in order, or a FILE.npz of named arrays."
        " Inputs that are left out are random.",
        show_default=False,
    ),
]
Dims = Annotated[
    list[str] | None,
    typer.Option("--dim", metavar="NAME=SIZE", help="Fix a named dimension: batch=1."),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="INPUT=SIZES", help="Set an input's shape: x=1,3,224,224."),
]
Values = Annotated[
    list[str] | None,
    typer.Option(
        "--value",
        metavar="INPUT=VALUE",
        help="Make an input a constant: axes=1, pads=0,1, or table=FILE.npy.",
    ),
]
Outputs = Annotated[
    str | None,
    typer.Option("--outputs", metavar="NAMES", help="Cut the graph at these values: a,b."),
]
State = Annotated[
    list[str] | None,
    typer.Option(
        "--state",
        metavar="OUTPUT=INPUT",
        help="Keep an output as an input of the next call: 'present.*=past.*'.",
    ),
]
Threads = Annotated[
    int | None,
    typer.Option("--threads", min=1, help="Threads for each call.", show_default="physical cores"),
]
Target = Annotated[TargetName, typer.Option("--target", help="Native code, or NumPy.")]
Exact = Annotated[
    bool, typer.Option("--exact", help="Use no method that can spread a NaN, such as Winograd's.")
]
Weights = Annotated[
    WeightsName | None,
    typer.Option("--weights", help="Compress large float weights, and say how far outputs move."),
]
Seed = Annotated[int, typer.Option("--seed", min=0, help="The seed of random inputs.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Output = Annotated[Path | None, typer.Option("-o", "--output", help="Where to write the result.")]
Force = Annotated[
    bool, typer.Option("--force", help="Replace files in the way, even if they are your own.")
]


def keywords(
    dims: Sequence[str] | None = None,
    shapes: Sequence[str] | None = None,
    values: Sequence[str] | None = None,
    outputs: str | None = None,
    state: Sequence[str] | None = None,
    weights: WeightsName | None = None,
) -> dict[str, Any]:
    """The keywords that the library's functions take for these options. Absent ones are omitted."""
    parsed = {
        "dims": {name: _size(name, text) for name, text in _pairs("--dim", dims)},
        "shapes": {name: _shape(text) for name, text in _pairs("--shape", shapes)},
        "values": {name: _value(text) for name, text in _pairs("--value", values)},
        "outputs": split_list(outputs or ""),
        "state": dict(_pairs("--state", state)),
        "weights": weights and weights.value,
    }
    return {keyword: value for keyword, value in parsed.items() if value}


def _pairs(option: str, settings: Sequence[str] | None) -> Iterator[tuple[str, str]]:
    for setting in settings or ():
        name, _, text = setting.rpartition("=")
        if not name:
            raise InputError(f"{option} takes NAME=VALUE, not {setting!r}")
        yield name, text


def split_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _size(name: str, text: str) -> int:
    if not text.strip().isdecimal():
        raise InputError(f"--dim {name}={text}: a size is a whole number, 0 or more")
    return int(text)


def _shape(text: str) -> list[int | str]:
    """A word among the numbers is the name of a dimension that stays free."""
    return [int(item) if item.removeprefix("-").isdecimal() else item for item in split_list(text)]


def _value(text: str) -> Any:
    if text.lower().endswith(".npy"):
        from onnxsmith.tools.arrays import read_array

        return read_array(Path(text).expanduser())
    # A quoted string matches as a whole, and so stays as it is.
    python = re.sub(r"""'[^']*'|"[^"]*"|true|false""", lambda m: _BOOLEANS.get(m[0], m[0]), text)
    try:
        return ast.literal_eval(python)
    except (ValueError, SyntaxError, TypeError):
        return text
