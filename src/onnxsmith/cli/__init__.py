"""The command line: arguments and printing only.

Each command is a function in the module of its name. It imports its tool when it is called, so
that no command pays for the imports of another.
"""

from __future__ import annotations

import importlib
import io
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

import onnxsmith
from onnxsmith.cli.printing import print_problem
from onnxsmith.errors import OnnxsmithError

COMMANDS = [
    "run",
    "export",
    "convert",
    "simplify",
    "edit",
    "quantize",
    "inspect",
    "verify",
    "bench",
    "cache",
]

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _name in COMMANDS:
    app.command(_name)(getattr(importlib.import_module(f"onnxsmith.cli.{_name}"), _name))


def _print_version(asked: bool) -> None:
    if asked:
        print(f"onnxsmith {onnxsmith.__version__}")
        raise typer.Exit


@app.callback()
def _onnxsmith(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """An ONNX compiler: fast native code, standalone C, PyTorch source, or another opset."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 1 for an error, 2 for wrong usage."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A model's names may be outside its encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_problem("warning", message)
            app(sys.argv[1:] if arguments is None else list(arguments), prog_name="onnxsmith")
    except SystemExit as stop:
        return int(stop.code or 0)
    except (OnnxsmithError, OSError) as error:
        print_problem("error", error)
        return 1
    except MemoryError:
        print_problem("error", "not enough memory")
        return 1
    return 0
