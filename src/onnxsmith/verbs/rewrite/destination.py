"""Where a verb puts the model that it has made."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import onnx
import onnx_ir as ir

from onnxsmith import files
from onnxsmith.errors import InputError, OnnxsmithError
from onnxsmith.files.write import output_format
from onnxsmith.runtime import cache
from onnxsmith.runtime.digests import file_digest


def returned_or_saved(
    model: ir.Model, output: str | os.PathLike[str] | None
) -> onnx.ModelProto | None:
    if output is None:
        return files.to_proto(model)
    files.save(model, output)
    return None


@contextmanager
def destination(source: Path, output: Path | None, tag: str, force: bool) -> Iterator[Path]:
    """The `output` that the user named, or else `MODEL.TAG.onnx`.

    Without `force`, that replaces only an earlier result, which the cache knows by its digest.
    """
    if output:
        output_format(output)  # Before the work, not after it.
        yield output
        return
    path = source.with_name(f"{source.stem}.{tag}{_suffix(source)}")
    if not force and path.exists() and not _is_earlier_result(path, source):
        raise InputError(
            f"{path} exists, and is not known as an earlier result."
            " Name the output with -o, or pass --force"
        )
    yield path
    with suppress(OnnxsmithError, OSError), warnings.catch_warnings(action="ignore"):
        if path.is_file():
            cache.put(_key(path), {})


def _suffix(source: Path) -> str:
    """A text model stays one."""
    with suppress(InputError):
        output_format(source)
        return source.suffix or ".onnx"
    return ".onnx"


def _is_earlier_result(path: Path, source: Path) -> bool:
    with suppress(OSError):
        return path.is_file() and not path.samefile(source) and bool(cache.find(_key(path)))
    return False


def _key(path: Path) -> str:
    return cache.digest("result", path.name, file_digest(path))
