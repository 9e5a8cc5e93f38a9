"""Write several files into a folder: all of them, or none."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from onnxsmith.errors import InputError
from onnxsmith.runtime.replacing import write_failure


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """An empty folder, whose entries move to `folder` if the block ends without an error."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"cannot write to {folder}: it is not a folder")
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Inside the folder, so that moving is renaming even if it is a mount point.
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            new.mkdir()
            old.mkdir()
            yield new
            _swap(new, folder, old)
    except OSError as error:
        raise write_failure(f"cannot write to {folder}", error) from None
    finally:
        for path in missing:
            with suppress(OSError):  # It stays unless it is empty.
                path.rmdir()


def _swap(new: Path, folder: Path, old: Path) -> None:
    """Move what is in the way to `old`, and the new entries in. Undo that after a failure."""
    entries = sorted(new.iterdir())
    moves = []
    for entry in entries:
        place = folder / entry.name
        if place.is_dir() and not entry.is_dir():
            raise InputError(f"cannot write {place}: it is a folder")
        if place.exists() or place.is_symlink():
            moves.append((place, old / entry.name))
    moves += [(entry, folder / entry.name) for entry in entries]
    done = []
    try:
        for source, target in moves:
            source.rename(target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.rename(source)
        raise
