"""Write files whole or not at all.

What is there keeps its mode and its owner, a link is followed, and a pipe is written into.
"""

from __future__ import annotations

import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from onnxsmith.errors import InputError, OnnxsmithError, ResourceError

#: Names in these stand for devices and open descriptors, even where they lead to a plain file.
_DEVICE_FOLDERS = Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd")


@contextmanager
def replacing(path: Path, like: Path | None = None) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete. A new one has `like`'s mode."""
    try:
        if path.is_dir():
            raise IsADirectoryError(errno.EISDIR, "it is a folder")
        if is_stream(path):
            with tempfile.TemporaryFile() as spool:  # Writers may seek, or fail halfway.
                yield spool
                spool.seek(0)
                _pour(spool, path)
            return
        target = followed(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = _name_beside(target)
        try:
            original = next((file for file in (target, like) if file and file.is_file()), None)
            draft.touch(0o600 if original else 0o666, exist_ok=False)
            with draft.open("wb") as file:
                yield file
            if original:
                _copy_permissions(original, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise write_failure(f"cannot write {path}", error) from None


def replace_all(sources: Mapping[Path, Path]) -> None:
    """Move to each place its new file. After a failure, every place is as it was."""
    streams = {place: source for place, source in sources.items() if is_stream(place)}
    with ExitStack() as leftovers, ExitStack() as undo:
        drafts, replaced = {}, []
        for place, source in sources.items():
            if place not in streams:
                target = followed(place)
                drafts[target] = draft = _name_beside(target)
                leftovers.callback(draft.unlink, missing_ok=True)
                if target.exists():
                    _copy_permissions(target, source)
                shutil.move(source, draft)  # A link may lead to another disk.
        for target, draft in drafts.items():
            if target.exists():
                replaced.append(old := target.rename(_name_beside(target)))
                undo.callback(old.rename, target)
            draft.rename(target)
            undo.callback(target.unlink)
        for place, source in streams.items():
            with source.open("rb") as file:
                _pour(file, place)
        undo.pop_all()
    for old in replaced:
        with suppress(OSError):  # Windows keeps a file that is mapped.
            old.unlink()


def check_suffix(path: Path, *suffixes: str) -> None:
    """A name must not promise another format than its file has."""
    if path.suffix.lower() not in ("", *suffixes):
        raise InputError(f"cannot write {path} as {path.suffix}: use {' or '.join(suffixes)}")


def is_stream(path: Path) -> bool:
    """Whether it is a pipe or a device, which takes bytes and cannot be replaced."""
    if not path.exists() or path.is_dir():
        return False
    return not path.is_file() or path.absolute().parent in _DEVICE_FOLDERS


def followed(path: Path) -> Path:
    """The file that a write to this path reaches. It need not exist."""
    with suppress(FileNotFoundError):
        path.stat()  # This raises for a loop of links.
    return Path(os.path.realpath(path))


def write_failure(subject: str, error: OSError) -> OnnxsmithError:
    kind = ResourceError if error.errno in (errno.ENOSPC, errno.EDQUOT) else InputError
    return kind(f"{subject}: {error.strerror or error}")


def _name_beside(path: Path) -> Path:
    return path.with_name(f".{os.urandom(8).hex()}.partial")


def _pour(file: BinaryIO, stream: Path) -> None:
    with stream.open("ab") as sink:
        shutil.copyfileobj(file, sink)


def _copy_permissions(original: Path, new: Path) -> None:
    status = original.stat()
    if hasattr(os, "chown"):
        for owner in status.st_uid, -1:  # Only root may give a file away.
            with suppress(OSError):
                os.chown(new, owner, status.st_gid)
                break
    with suppress(OSError):  # Some file systems have no modes.
        new.chmod(stat.S_IMODE(status.st_mode))
