"""The arguments and options that commands share, and how their text is read."""

from __future__ import annotations

import ast
import functools
import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, get_args

import typer

from onnxsmith.engine.targets import ENGINES
from onnxsmith.errors import InputError
from onnxsmith.options import Group, IoType, Precision, WeightType, keywords_of

_BOOLEANS = {"true": "True", "false": "False"}
#: Ways to leave a size free without naming it.
_UNNAMED = "?", "None", "-1"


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
CutInputs = Annotated[
    str | None,
    typer.Option("--inputs", metavar="NAMES", help="Make these values the inputs: a,b."),
]
Outputs = Annotated[
    str | None,
    typer.Option("--outputs", metavar="NAMES", help="Cut the graph at these values: a,b."),
]
Target = Annotated[
    Literal[*ENGINES],  # type: ignore[valid-type]
    typer.Option("--target", help="What runs the model."),
]
Seed = Annotated[int, typer.Option("--seed", min=0, help="The seed of random inputs.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Output = Annotated[Path | None, typer.Option("-o", "--output", help="Where to write the result.")]
Force = Annotated[
    bool, typer.Option("--force", help="Replace files in the way, even if they are your own.")
]


class Flag(NamedTuple):
    """How the command line gives one of `onnxsmith.options`."""

    annotation: Any
    #: From what was typed to the keyword's value.
    read: Callable[[Any], Any] = lambda typed: typed


def _flag(type: Any, name: str, help: str, **details: Any) -> Any:
    return Annotated[type, typer.Option(name, help=help, **details)]


FLAGS = {
    "dims": Flag(
        Dims,
        lambda typed: {
            name: _size(f"--dim {name}={text}", text) for name, text in pairs("--dim", typed)
        },
    ),
    "shapes": Flag(
        Shapes, lambda typed: {name: _shape(name, text) for name, text in pairs("--shape", typed)}
    ),
    "values": Flag(
        Values, lambda typed: {name: _value(text) for name, text in pairs("--value", typed)}
    ),
    "outputs": Flag(Outputs, lambda typed: split_list(typed) or None),
    "inputs": Flag(CutInputs, lambda typed: split_list(typed) or None),
    "state": Flag(
        _flag(
            list[str] | None,
            "--state",
            "Keep an output as an input of the next call: 'present.*=past.*'.",
            metavar="OUTPUT=INPUT",
        ),
        lambda typed: dict(pairs("--state", typed)),
    ),
    "weights": Flag(
        _flag(WeightType | None, "--weights", "Compress large float weights. It moves the outputs.")
    ),
    "precision": Flag(
        _flag(Precision | None, "--precision", "Multiply in 16 bits. It moves the outputs.")
    ),
    "exact": Flag(_flag(bool, "--exact", "Use no method that rounds more, such as Winograd's.")),
    "threads": Flag(
        _flag(
            int | None, "--threads", "Threads for each call.", min=1, show_default="physical cores"
        )
    ),
    "name": Flag(_flag(str | None, "--name", "The start of every C name.", show_default="model")),
    "cpu": Flag(
        _flag(
            str | None,
            "--cpu",
            "native, x86-64-v3, x86-64-v4, aarch64, wasm32, cortex-m0, cortex-m4, cortex-m7,"
            " cortex-m55, riscv32 or generic.",
            show_default="native",
        )
    ),
    "system": Flag(
        _flag(str | None, "--system", "Cross-compile a library for linux, macos or windows.")
    ),
    "static": Flag(_flag(bool, "--static", "C for firmware: no heap, no threads and no files.")),
    "io": Flag(
        _flag(IoType | None, "--io", "Take and give the codes of a quantised model, not floats.")
    ),
}


def taking(group: Group) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command the flags of a group of options, which it receives as `**keywords`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        names = keywords_of(group)

        @functools.wraps(command)
        def with_flags(**typed: Any) -> None:
            given = keywords(**{name: typed.pop(name) for name in names})
            command(**typed, **given)

        *own, _ = inspect.signature(command, eval_str=True).parameters.values()
        for name in names:
            annotation = FLAGS[name].annotation
            default = False if get_args(annotation)[0] is bool else None
            kind = inspect.Parameter.KEYWORD_ONLY
            own.append(inspect.Parameter(name, kind, default=default, annotation=annotation))
        vars(with_flags)["__signature__"] = inspect.Signature(own)
        with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in own}
        return with_flags

    return decorate


def keywords(*in_order: Any, **by_name: Any) -> dict[str, Any]:
    """The library's keywords for what was typed after these `FLAGS`. Absent ones are omitted."""
    typed = dict(zip(FLAGS, in_order)) | by_name
    return {name: FLAGS[name].read(x) for name, x in typed.items() if x not in (None, False, [])}


def pairs(option: str, settings: Sequence[str] | None) -> Iterator[tuple[str, str]]:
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
