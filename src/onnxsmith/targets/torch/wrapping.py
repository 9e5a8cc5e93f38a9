"""Break long lines as `ruff format` would leave them: an item to a line, each with its comma."""

from __future__ import annotations

from onnxsmith.targets.torch.syntax import Code, Level, Namer, Operand, Slot, render

WIDTH = 88
INDENT = "    "
_CLOSERS = {"(": ")", "[": "]"}


def wrap(before: str, operand: Operand, name: Namer, after: str = "") -> list[str]:
    """The lines of `before + operand + after`. Some may be too long, if nothing can be broken."""
    line = before + render(operand, name) + after
    if len(line) <= WIDTH or not isinstance(operand, Code):
        return [line]
    parts = operand.parts
    if len(parts) == 2 and isinstance(parts[0], str) and parts[0].endswith("="):
        return wrap(before + parts[0], operand.slots[0].operand, name, after)
    if operand.level == Level.ANY:
        parts = ["(", *parts, ")"]
    start = next((at for at in (0, 1) if parts[at : at + 1] in (["("], ["["])), None)
    if start is None:
        return [line]
    opener = str(parts[start])
    head = render(Code(parts[:start]), name)
    items = [part.operand for part in parts[start:] if isinstance(part, Slot)]
    # In a subscript, a comma after the only item is no reason for ruff to keep the break.
    if "(" in head or len(items) < (2 if head and opener == "[" else 1):
        return [line]
    indent = before[: len(before) - len(before.lstrip())]
    inner = [line for item in items for line in wrap(indent + INDENT, item, name, ",")]
    return [before + head + opener, *inner, indent + _CLOSERS[opener] + after]


def fits(lines: list[str]) -> bool:
    return all(len(line) <= WIDTH for line in lines)
