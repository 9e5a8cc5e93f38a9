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
#: Ways to leave a size free without naming it.
_UNNAMED = "?", "None", "-1"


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
        help="NAME=FILE, a FILE.npy or FILE.pb for each input, or a FILE.npz of named arrays."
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
    bool, typer.Option("--exact", help="Use no method that rounds more, such as Winograd's.")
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
        "dims": {name: _size(f"--dim {name}={text}", text) for name, text in _pairs("--dim", dims)},
        "shapes": {name: _shape(name, text) for name, text in _pairs("--shape", shapes)},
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


def _size(setting: str, text: str) -> int:
    if not (digits := text.strip()).isdecimal():
        raise InputError(f"{setting}: a size is a whole number, 0 or more")
    if len(digits) > 19 or int(digits) >= 2**63:
        raise InputError(f"{setting}: the size is too large for int64")
    return int(digits)


def _shape(name: str, text: str) -> list[int | str | None]:
    """`1,3,8`, `[1, 3, 8]`, `(1, 3, 8)`, `1 3 8` or `1x3x8`. A word is a size that stays free."""
    setting, text = f"--shape {name}={text}", text.strip()
    if text[:1] + text[-1:] in ("[]", "()"):
        text = text[1:-1].strip()
    if "," in text:
        items = text.removesuffix(",").split(",")
    elif re.fullmatch(r"(?i)[-?\d\sx\u00d7*]*[?\d]", text) and not text.isidentifier():
        items = re.split(r"(?i)\s*[x\u00d7*]\s*|\s+", text)
    elif re.search(r"\d[xX]|[xX]\d|[A-Z]x[A-Z]|\sx\s", text):  # In Nx3, x may be part of a name.
        raise InputError(f"{setting}: put commas between sizes that have names, as in n,3,8,8")
    else:
        items = text.split()
    return [_dimension(setting, item.strip().strip("'\"")) for item in items]


def _dimension(setting: str, text: str) -> int | str | None:
    if text in _UNNAMED:
        return None
    if text.isdecimal():
        return _size(setting, text)
    if not re.fullmatch(r"[^\W\d][\w.-]*", text):
        raise InputError(f"{setting}: {text!r} is neither a size nor a name; write n,3,8,8")
    return text


def _value(text: str) -> Any:
    if text.lower().endswith((".npy", ".npz", ".pb")):
        from onnxsmith.verbs.arrays import read_array

        return read_array(Path(text).expanduser())
    # A quoted string matches as a whole, and so stays as it is.
    python = re.sub(r"""'[^']*'|"[^"]*"|true|false""", lambda m: _BOOLEANS.get(m[0], m[0]), text)
    try:
        return ast.literal_eval(python)
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return text
