"""Write several files into a folder: all of them or none, and none over a file of the user's.

A record in the folder holds the digest of each file that was written. A file that is not in it, or
has changed since, is the user's.
"""

from __future__ import annotations

import filecmp
import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from onnxsmith.errors import InputError
from onnxsmith.runtime.digests import file_digest
from onnxsmith.runtime.exported import is_weights_of_an_export
from onnxsmith.runtime.replacing import replace_all, write_failure
from onnxsmith.runtime.weights import WEIGHTS

RECORD = ".onnxsmith-written.json"


@contextmanager
def filling(folder: Path, inputs: Sequence[Path] = (), force: bool = False) -> Iterator[Path]:
    """An empty folder, whose files move to `folder` if the block ends without an error.

    Without `force`, they replace none of the `inputs` and nothing of the user's.
    """
    missing = []
    try:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"cannot write to {folder}: it is not a folder")
        missing = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
        # Inside the folder, so that moving is renaming even if it is a mount point.
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
            yield Path(scratch)
            _move_in(Path(scratch), folder, inputs, force)
    except OSError as error:
        raise write_failure(f"cannot write to {folder}", error) from None
    finally:
        for path in missing:
            with suppress(OSError):  # It stays unless it is empty.
                path.rmdir()


def file_names(folder: Path) -> list[str]:
    """Of all files in and below it."""
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return [path.relative_to(folder).as_posix() for path in paths]


def _move_in(new: Path, folder: Path, inputs: Sequence[Path], force: bool) -> None:
    names, record = file_names(new), _read_record(folder)

    def objection(name: str) -> str | None:
        """Why the file of this name must stay."""
        place = folder / name
        if place.is_file() and name in names and filecmp.cmp(place, new / name, shallow=False):
            return None
        if any(path.exists() and place.samefile(path) for path in inputs):
            return "the model is read from it"
        if name == WEIGHTS and place.is_file() and is_weights_of_an_export(place):
            return None
        if name not in record or not place.is_file():
            return "onnxsmith has no record of writing it"
        return None if file_digest(place) == record[name] else "it has been edited"

    for name in names:
        if (folder / name).is_dir():
            raise InputError(f"cannot write {folder / name}: it is a folder")
    taken = [] if force else [name for name in names if (folder / name).exists()]
    if kept := [f"{name} ({reason})" for name in taken if (reason := objection(name))]:
        more = f" and {len(kept) - 4} more" * (len(kept) > 4)
        raise InputError(
            f"nothing was written to {folder}, because that would replace {', '.join(kept[:4])}"
            f"{more}. Choose another folder, or pass --force (force=True in Python)"
        )
    # An earlier export's sources would be taken for this one's.
    subfolders = {(folder / name).parent for name in names} - {folder}
    earlier = [n for n in record if n not in names and (folder / n).parent in subfolders]
    outdated = [name for name in earlier if (folder / name).is_file() and not objection(name)]
    record = {name: digest for name, digest in record.items() if name not in earlier}
    record |= {name: file_digest(new / name) for name in names}
    (new / RECORD).write_text(json.dumps(record, indent=2, sort_keys=True) + "\n", newline="\n")
    for subfolder in subfolders:
        subfolder.mkdir(parents=True, exist_ok=True)
    replace_all({folder / name: new / name for name in (*names, RECORD)})
    for name in outdated:
        (folder / name).unlink()


def _read_record(folder: Path) -> dict[str, str]:
    """One that is missing or damaged vouches for nothing."""
    with suppress(OSError, ValueError):
        if isinstance(record := json.loads((folder / RECORD).read_bytes()), dict):
            return record
    return {}
