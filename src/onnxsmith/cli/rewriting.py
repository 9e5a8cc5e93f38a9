"""What the commands that rewrite a model have in common."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from onnxsmith.cli.printing import console

if TYPE_CHECKING:
    from onnxsmith.verbs.comparing.compare import Comparison

NoCheck = Annotated[
    bool, typer.Option("--no-check", help="Do not compare the outputs of the two models.")
]
Only = Annotated[
    list[str] | None,
    typer.Option(
        "--only", metavar="OPERATORS", help="Use no others: Conv,Relu, or a file of them."
    ),
]
Without = Annotated[
    list[str] | None,
    typer.Option("--without", metavar="OPERATORS", help="Do without these: Einsum,Erf."),
]
MaxRank = Annotated[
    int | None, typer.Option("--max-rank", min=1, help="The most axes that a tensor may have.")
]


def check_as_json(comparison: Comparison) -> dict[str, Any]:
    if comparison.unchecked:
        return {"checked": False, "reason": comparison.unchecked}
    return {"checked": True, "error": comparison.error}


def print_outcome(comparison: Comparison, output: Path) -> None:
    console.print(str(comparison))
    console.print(f"wrote {output}")
