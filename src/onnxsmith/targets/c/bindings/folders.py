"""Fills in a folder of templates."""

from __future__ import annotations

from collections.abc import Mapping
from importlib.resources.abc import Traversable

from onnxsmith.targets.c.export import templates


def render_folder(folder: Traversable, values: Mapping[str, object]) -> dict[str, str]:
    """The path and text of each file in and below it. Only `.jinja` files are changed."""
    files: dict[str, str] = {}
    for entry in folder.iterdir():
        if entry.is_dir():
            below = render_folder(entry, values)
            files |= {f"{entry.name}/{path}": text for path, text in below.items()}
        elif entry.name.endswith(".jinja"):
            files[entry.name.removesuffix(".jinja")] = templates.render(entry.read_text(), values)
        else:
            files[entry.name] = entry.read_text()
    return files
