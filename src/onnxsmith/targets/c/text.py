"""Names and text from a model, made safe to stand in C."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]


def wrapped(statement: str) -> list[str]:
    if '"' in statement:
        return [statement]
    first, *items = statement.split(", ")
    lines = [first]
    for item in items:
        if len(lines[-1]) + len(item) + 2 <= 92:
            lines[-1] += f", {item}"
        else:
            lines[-1:] = [f"{lines[-1]},", f"    {item}"]
    return lines


def identifier(name: str) -> str:
    """Letters, digits and underscores. The caller adds a prefix, and keeps results apart."""
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:48]


def string(text: str) -> str:
    """A string literal. Question marks are escaped too, or two of them could be a trigraph."""
    escaped = {ord('"'): '\\"', ord("\\"): "\\\\", ord("?"): "\\?"}
    characters = (
        escaped.get(byte) or (chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}")
        for byte in text.encode(errors="replace")
    )
    return f'"{"".join(characters)}"'


def verbatim(text: str) -> str:
    """Text for `smith_fail`, in which '#' is not to stand for a number."""
    return re.sub(r"\\(?=#|$)", "/", text).replace("#", "\\#")


def comment(text: str, width: int = 92) -> list[str]:
    safe = re.sub(r"[^ -~]|\\|\?(?=\?)|\*(?=/)|(?<=/)\*", "_", text)
    lines = textwrap.wrap(safe, width, break_on_hyphens=False) or [""]
    lines = [f"{' *' if index else '/*'} {line}" for index, line in enumerate(lines)]
    return [*lines[:-1], f"{lines[-1]} */"]
