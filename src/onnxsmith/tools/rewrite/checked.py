"""Check a rewritten model against its original, and only then write it."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxsmith import files
from onnxsmith.errors import OnnxsmithError
from onnxsmith.tools.arrays import read_inputs
from onnxsmith.tools.comparing.compare import Comparison, compare_models
from onnxsmith.tools.comparing.samples import Scale

#: Two sets of sizes, so that a formula that holds for only one of them shows.
_SCALES = (Scale(2, 16), Scale(1, 7))


def write_checked(
    original: Path,
    rewritten: ir.Model,
    output: Path,
    *,
    check: bool = True,
    inputs: Sequence[str] | None = None,
    seed: int = 0,
    **options: Any,
) -> Comparison:
    """Write `rewritten`, unless it computes something else than the original.

    `inputs` name files, as on the command line. The options (`dims`, `shapes`, `values`,
    `outputs`) are those that made the one model from the other.
    """
    comparison = Comparison(unchecked="--no-check was given")
    if check:
        comparison = _compare(original, rewritten, inputs or (), seed, options)
    if comparison.problems:
        raise OnnxsmithError(
            f"nothing was written, because the result differs from the original: {comparison}."
            " --no-check writes it all the same"
        )
    files.save(rewritten, output)
    return comparison


def _compare(
    original: Path, rewritten: ir.Model, inputs: Sequence[str], seed: int, options: dict[str, Any]
) -> Comparison:
    declared = [value for value in rewritten.graph.inputs if value.const_value is None]
    feeds = read_inputs(inputs, [value.name or "" for value in declared])
    fixed = all(value.shape is not None and value.shape.is_static() for value in declared)
    scales = _SCALES[:1] if feeds or fixed else _SCALES
    # What is checked has been through a file, whose weights are mapped rather than held twice.
    with tempfile.TemporaryDirectory(prefix="onnxsmith-") as folder:
        files.save(rewritten, draft := Path(folder, "model.onnx"), external=True)
        return compare_models(original, draft, inputs=feeds, scales=scales, seed=seed, **options)
