"""`onnxsmith cache`."""

from __future__ import annotations

import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from onnxsmith.cli import options
from onnxsmith.cli.printing import console, format_bytes, print_json, print_problem, print_table
from onnxsmith.options import CompileKeywords
from onnxsmith.runtime import cache as store


class Action(StrEnum):
    list = "list"
    clear = "clear"
    path = "path"
    warm = "warm"


@options.taking(CompileKeywords)
def cache(
    action: Annotated[Action, typer.Argument(help="What to do.")] = Action.list,
    models: Annotated[list[Path] | None, typer.Argument(help="The models to warm it with.")] = None,
    target: options.Target = "cpu",
    json: options.Json = False,
    **keywords: Any,
) -> None:
    """List or clear the build cache, or warm it.

    `warm` builds models, so that they start with no compiler, as any user, and from a read-only
    disk. Give it the options that they will be compiled with.
    """
    if action is Action.warm and not models:
        raise typer.BadParameter("warm needs one model or more")
    if action is not Action.warm and (models or keywords):
        raise typer.BadParameter("only warm takes models and their options")
    for model in models or ():
        _warm(model, target, keywords)
    if models:
        store.share()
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


def _warm(model: Path, target: str, keywords: dict[str, Any]) -> None:
    from onnxsmith.engine.preparing import prepare

    variants = prepare(model, target, **keywords)
    if needs := variants.first.needs:
        advice = "Its calls decide what is built, so also run it on each kind of input"
        print_problem("warning", f"{model}: {needs.reason.splitlines()[0]}. {advice}")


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
