"""`simplify` as the command does it: from file to file, checked and counted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxsmith import files
from onnxsmith.operators.survey import operator_name
from onnxsmith.rewrites.cutting import expose
from onnxsmith.rewrites.fitting import simplify_within
from onnxsmith.runtime.replacing import is_stream
from onnxsmith.verbs.comparing.compare import Comparison
from onnxsmith.verbs.rewrite.checked import draft_file, write_checked
from onnxsmith.verbs.rewrite.limits import read_limits
from onnxsmith.verbs.rewrite.simplify import set_interface


@dataclass(frozen=True)
class Census:
    """What a file is made of, with its subgraphs, functions and external data."""

    operators: dict[str, int]
    weight_bytes: int
    file_bytes: int

    @staticmethod
    def of(model: ir.Model, file_bytes: int) -> Census:
        names = Counter(operator_name(node) for graph in files.all_graphs(model) for node in graph)
        return Census(dict(names.most_common()), files.stored_bytes(model), file_bytes)


def simplify_file(
    source: Path,
    output: Path,
    limits: Mapping[str, Any],
    inputs: Sequence[str] = (),
    *,
    check: bool = True,
    feeds: Sequence[str] | None = None,
    seed: int = 0,
    **options: Any,
) -> tuple[Census, Census, Comparison]:
    """Write the result unless it computes something else, and count both models."""
    model = files.load(source)
    before = Census.of(model, _bytes_on_disk(model, source))
    bounds = read_limits(model, **limits)
    is_inlined = expose(model, [*inputs, *options.get("outputs", ())])
    set_interface(model, inputs=inputs, **options)
    with draft_file() as cut:
        if (
            inputs or is_inlined
        ) and check:  # The original cannot be entered there, so its cut stands in for it.
            source, options = cut, {}
            files.save(model, source, external=True)
        simplify_within(model, bounds)
        comparison = write_checked(
            source, model, output, check=check, feeds=feeds, seed=seed, **options
        )
    if is_stream(output):  # What went in cannot be read back.
        return before, Census.of(model, files.to_proto(model).ByteSize()), comparison
    written = files.load(output)
    return before, Census.of(written, _bytes_on_disk(written, output)), comparison


def _bytes_on_disk(model: ir.Model, path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *files.external_files(model)))
