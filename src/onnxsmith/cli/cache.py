"""`onnxsmith cache`."""

from __future__ import annotations

import time
from enum import StrEnum
from typing import Annotated

import typer

from onnxsmith.cli import options
from onnxsmith.cli.printing import console, format_bytes, print_json, print_table
from onnxsmith.runtime import cache as store


class Action(StrEnum):
    list = "list"
    clear = "clear"
    path = "path"


def cache(
    action: Annotated[Action, typer.Argument(help="What to do.")] = Action.list,
    json: options.Json = False,
) -> None:
    """List or clear the build cache."""
    entries = [] if action is Action.path else _entries(action)
    path, size = store.location(), sum(entry.size for entry in entries)
    if json:
        listed = [entry._asdict() for entry in entries]
        print_json({"path": path, "size": size, "limit": store.size_limit(), "entries": listed})
    elif action is Action.path:
        console.print(str(path))
    elif action is Action.clear:
        console.print(f"Removed {len(entries)} entries, {format_bytes(size)}, from {path}")
    else:
        if rows := [_row(group) for group in _by_model(entries)]:
            print_table(["model", "size", "last used"], rows)
        limit = format_bytes(store.size_limit())
        console.print(f"{len(entries)} entries, {format_bytes(size)} of {limit}, in {path}")


def _entries(action: Action) -> list[store.Entry]:
    return store.clear() if action is Action.clear else store.entries()


def _by_model(entries: list[store.Entry]) -> list[list[store.Entry]]:
    """The other entries are code and summaries, which are many and small."""
    from onnxsmith.engine.builds import RECORD
    from onnxsmith.runtime.weights import WEIGHTS

    groups: dict[str, list[store.Entry]] = {}
    for entry in entries:
        if (entry.path / WEIGHTS).exists() or (entry.path / RECORD).exists():
            groups.setdefault(entry.label, []).append(entry)
    return list(groups.values())


def _row(group: list[store.Entry]) -> list[str]:
    used = time.strftime("%Y-%m-%d %H:%M", time.localtime(group[0].last_used))
    return [group[0].label, format_bytes(sum(entry.size for entry in group)), used]
