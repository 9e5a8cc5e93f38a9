"""Loads a shared library, so that what happens to its file afterwards does not matter."""

from __future__ import annotations

import ctypes
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from onnxsmith.errors import BuildError
from onnxsmith.runtime import digests

CODE = {"win32": "model.dll", "darwin": "model.dylib"}.get(sys.platform, "model.so")

#: By digest. Nothing is ever unloaded.
_loaded: dict[str, ctypes.CDLL] = {}
#: For these, the system would give the code that it has, whatever the file holds now.
_paths_in_use: set[Path] = set()


class Code(NamedTuple):
    path: Path
    content: bytes

    @staticmethod
    def read(path: Path) -> Code:
        try:
            return Code(path.absolute(), path.read_bytes())
        except OSError as error:
            raise BuildError(f"cannot read {path}: {error.strerror}") from None

    def load(self) -> ctypes.CDLL:
        if (digest := digests.digest(self.content)) not in _loaded:
            # Windows guards a file that is loaded, and would not let the copy be deleted.
            first, second = _load_copy, _load_in_place
            if sys.platform == "win32":
                first, second = second, first
            try:
                _loaded[digest] = first(self)
            except OSError:  # The temporary folder may be read-only, or mounted noexec.
                try:
                    _loaded[digest] = second(self)
                except OSError as error:
                    noexec = "failed to map segment" in str(error)
                    hint = ". Its disk may be mounted noexec" * noexec
                    raise BuildError(f"cannot load {self.path}: {error}{hint}") from error
        return _loaded[digest]


def _load_copy(code: Code) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory(prefix="onnxsmith-", ignore_cleanup_errors=True) as scratch:
        (copy := Path(scratch, code.path.name)).write_bytes(code.content)
        return ctypes.CDLL(str(copy))


def _load_in_place(code: Code) -> ctypes.CDLL:
    if code.path in _paths_in_use:
        raise OSError("this process has loaded another version of it")
    library = ctypes.CDLL(str(code.path))
    _paths_in_use.add(code.path)
    return library
