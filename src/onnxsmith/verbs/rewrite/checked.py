"""Check a rewritten model against its original, and only then write it."""

from __future__ import annotations

import gc
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxsmith import files
from onnxsmith.core.dtypes import dtype_name
from onnxsmith.engine.source import Model
from onnxsmith.errors import OnnxsmithError
from onnxsmith.files.elements import dtype_from_onnx
from onnxsmith.verbs.arrays import read_inputs
from onnxsmith.verbs.comparing.compare import Comparison, compare_models
from onnxsmith.verbs.comparing.samples import Scale

#: Two sets of sizes, so that a formula that holds for only one of them shows.
_SCALES = (Scale(2, 16), Scale(1, 7))


@contextmanager
def draft_file() -> Iterator[Path]:
    """A temporary place for a model. It is unmapped before it is deleted, as Windows demands."""
    with tempfile.TemporaryDirectory(prefix="onnxsmith-", ignore_cleanup_errors=True) as folder:
        try:
            yield Path(folder, "model.onnx")
        except BaseException as error:
            cause: BaseException | None = error
            while cause:
                traceback.clear_frames(cause.__traceback__)
                cause = cause.__context__
            raise
        finally:
            gc.collect()  # A graph is full of cycles.


def write_checked(
    original: Path,
    rewritten: ir.Model,
    output: Path,
    *,
    check: bool = True,
    feeds: Sequence[str] | None = None,
    seed: int = 0,
    **options: Any,
) -> Comparison:
    """Write `rewritten`, unless it computes something else than the original.

    `feeds` name files, as on the command line. The options are those of `compare_models`.
    """
    comparison = Comparison(unchecked="--no-check was given")
    if check:
        comparison = check_rewritten(original, rewritten, feeds or (), seed, **options)
    files.save(rewritten, output)
    return comparison


def check_rewritten(
    original: Model, rewritten: ir.Model, feeds: Sequence[str] = (), seed: int = 0, **options: Any
) -> Comparison:
    """Raises if the two differ."""
    old_names = {new: old for old, new in options.get("renamed", {}).items()}
    declared = [value for value in rewritten.graph.inputs if value.const_value is None]
    types = {
        x.name or "": dtype_name(dtype_from_onnx(x.dtype)) if x.dtype else "" for x in declared
    }
    given = {old_names.get(name, name): x for name, x in read_inputs(feeds, types).items()}
    fixed = all(value.shape is not None and value.shape.is_static() for value in declared)
    scales = _SCALES[:1] if given or fixed else _SCALES
    # What is checked has been through a file, whose weights are mapped rather than held twice.
    with draft_file() as draft:
        files.save(rewritten, draft, external=True)
        comparison = compare_models(
            original, draft, given=given, scales=scales, seed=seed, **options
        )
    refuse_if_different(comparison)
    return comparison


def refuse_if_different(comparison: Comparison) -> None:
    if comparison.problems:
        raise OnnxsmithError(
            f"nothing was written, because the result differs from the original: {comparison}."
            " --no-check writes it all the same"
        )
