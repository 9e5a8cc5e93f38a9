"""Records what a folder holds, so that damage to it is noticed."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from onnxsmith.runtime.digests import file_digest
from onnxsmith.runtime.weights import WEIGHTS

NAME = ".manifest"


def write(folder: Path, label: str) -> None:
    files = {}
    for parent, _, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            files[os.path.relpath(path, folder)] = os.path.getsize(path), file_digest(path)
    (folder / NAME).write_text(json.dumps({"label": label, "files": files}))


def describe(folder: str | Path) -> tuple[str, list[int]]:
    """The label and the sizes of the files; nothing for a folder without a sound manifest."""
    try:
        manifest = _read(folder)
        return manifest["label"], [int(record[0]) for record in manifest["files"].values()]
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return "", []


def is_intact(folder: str | Path) -> bool:
    """Packed weights are read only once, by whoever opens them: see `recorded_digest`."""
    try:
        for name, (size, digest) in _read(folder)["files"].items():
            path = os.path.join(folder, name)
            if os.path.getsize(path) != size or (name != WEIGHTS and file_digest(path) != digest):
                return False
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return False
    return True


def recorded_digest(path: Path) -> str:
    return str(_read(path.parent)["files"][path.name][1])


def _read(folder: str | Path) -> Any:
    with open(os.path.join(folder, NAME), "rb", buffering=0) as file:
        return json.loads(file.read())
