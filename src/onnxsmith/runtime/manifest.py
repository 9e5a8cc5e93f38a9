"""Records what a folder holds, so that damage to it is noticed at little cost."""

from __future__ import annotations

import json
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

NAME = ".manifest"

#: Smaller files are read on each check. Larger ones are trusted while their time is unchanged.
_ALWAYS_READ = 1 << 17


def write(folder: Path, label: str) -> None:
    files = {}
    for parent, _, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            status = os.stat(path)
            record = [status.st_size, status.st_mtime_ns, file_crc32(path)]
            files[os.path.relpath(path, folder)] = record
    (folder / NAME).write_text(json.dumps({"label": label, "files": files}))


def describe(folder: str | Path) -> tuple[str, list[int]]:
    """The label and the sizes of the files; nothing for a folder without a sound manifest."""
    try:
        manifest = _read(folder)
        return manifest["label"], [int(size) for size, _, _ in manifest["files"].values()]
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return "", []


def is_intact(folder: str | Path) -> bool:
    try:
        for name, (size, modified, checksum) in _read(folder)["files"].items():
            path = os.path.join(folder, name)
            status = os.stat(path)
            if status.st_size != size:
                return False
            touched = status.st_mtime_ns != modified
            if (touched or size < _ALWAYS_READ) and file_crc32(path) != checksum:
                return False
            if touched:  # The folder was copied. Spare the next check from reading it all.
                with suppress(OSError):
                    os.utime(path, ns=(status.st_atime_ns, modified))
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return False
    return True


def _read(folder: str | Path) -> Any:
    with open(os.path.join(folder, NAME), "rb", buffering=0) as file:
        return json.loads(file.read())


def file_crc32(path: str | Path) -> int:
    checksum = 0
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(_ALWAYS_READ):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
