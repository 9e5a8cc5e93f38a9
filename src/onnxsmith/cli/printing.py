"""How commands print: results on standard output, all else on standard error."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

# Names and shapes hold brackets and colons, which must not be read as markup.
console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
messages = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)

#: A table that goes to a file or a pipe is never folded.
_UNLIMITED_WIDTH = 10_000


def print_json(result: Any) -> None:
    print(json.dumps(_finite(result), indent=2, default=str))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """The first `left` columns are aligned left, and the others right."""
    table = Table(box=None, header_style="bold", pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="left" if index < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    Console(markup=False, width=None if console.is_terminal else _UNLIMITED_WIDTH).print(table)


def print_problem(kind: str, message: object) -> None:
    colour = "red" if kind == "error" else "yellow"
    messages.print(Text.assemble((f"{kind}: ", f"bold {colour}"), str(message)))


@contextmanager
def progress(first: str) -> Iterator[Callable[[str], None]]:
    """A spinner on the terminal, and the function that changes its text."""
    if not messages.is_terminal:
        yield lambda text: None
        return
    spinner = "line" if messages.options.ascii_only else "dots"
    with messages.status(Text(first), spinner=spinner) as status:
        yield lambda text: status.update(Text(text))


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """The function takes a text, the steps done, and their number or 0 if that is not known."""
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn()
    with Progress(
        *columns, console=messages, transient=True, disable=not messages.is_terminal
    ) as bar:

        def show(text: str, done: int, total: int) -> None:
            for task in bar.task_ids:
                bar.remove_task(task)
            bar.add_task(text, total=total or None, completed=done)

        yield show


def format_bytes(count: float) -> str:
    return _scaled(count, [("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1)])


def format_seconds(seconds: float) -> str:
    return _scaled(seconds, [("s", 1), ("ms", 1e-3), ("us", 1e-6)])


def _scaled(amount: float, units: Sequence[tuple[str, float]]) -> str:
    unit, scale = next((item for item in units if amount >= item[1]), units[-1])
    value = amount / scale
    return f"{value:.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def _finite(value: Any) -> Any:
    """JSON has no NaN and no infinity, so they become strings."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
