"""Write a file whole or not at all."""

from __future__ import annotations

import errno
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from onnxsmith.errors import InputError, OnnxsmithError, ResourceError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete."""
    try:
        if path.is_dir():
            raise IsADirectoryError(errno.EISDIR, "it is a folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{secrets.token_hex(8)}.partial")
        try:
            with draft.open("xb") as file:
                yield file
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise write_failure(f"cannot write {path}", error) from None


def write_failure(subject: str, error: OSError) -> OnnxsmithError:
    kind = ResourceError if error.errno in (errno.ENOSPC, errno.EDQUOT) else InputError
    return kind(f"{subject}: {error.strerror or error}")
