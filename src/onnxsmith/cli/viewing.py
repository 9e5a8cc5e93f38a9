"""`--view`, for the commands that learn something about each node."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from onnxsmith.cli.printing import messages
from onnxsmith.errors import InputError

View = Annotated[bool, typer.Option("--view", help="Then show the model in Netron, until Ctrl-C.")]


def check() -> None:
    """Before the work, not after it."""
    if not importlib.util.find_spec("netron"):
        raise InputError("--view needs Netron: pip install 'onnxsmith[view]'")


def show(
    model: Path, properties: Mapping[str, Mapping[str, str]], keywords: Mapping[str, Any]
) -> None:
    from onnxsmith.verbs.viewing import view

    messages.print("Ctrl-C ends the view.")
    view(model, properties, keywords)
