"""`simplify`: a smaller model that computes the same."""

from __future__ import annotations

import os
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import onnx
import onnx_ir as ir

from onnxsmith import files
from onnxsmith.operators.interface import DeclaredShape
from onnxsmith.rewrites.cutting import cut
from onnxsmith.rewrites.simplify import simplify_model
from onnxsmith.rewrites.specialise import specialise

if TYPE_CHECKING:
    from onnxsmith.tools.comparing.compare import Comparison


@overload
def simplify(
    model: files.Source,
    *,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, DeclaredShape] | None = None,
    values: Mapping[str, Any] | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    output: None = None,
) -> onnx.ModelProto: ...


@overload
def simplify(
    model: files.Source,
    *,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, DeclaredShape] | None = None,
    values: Mapping[str, Any] | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    output: str | os.PathLike[str],
) -> None: ...


def simplify(
    model: files.Source,
    *,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, DeclaredShape] | None = None,
    values: Mapping[str, Any] | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    output: str | os.PathLike[str] | None = None,
) -> onnx.ModelProto | None:
    """A copy of the model with fewer nodes, at the same opset and valid for the same inputs.

    Args:
        model: A path, bytes or a `ModelProto`. It is never modified.
        dims: Sizes for named dimensions, such as `{"batch": 1}`.
        shapes: Shapes that replace those of inputs. A name or None leaves a size free.
        values: Inputs to make constants.
        inputs: The names of values that become inputs. What computes them is cut off.
        outputs: The names of the values to compute, in place of the model's outputs.
        output: A path to write the result to, instead of returning it. Needed past 2 GB.
    """
    loaded = files.load(model)
    prepare(loaded, dims, shapes, values, inputs, outputs)
    simplify_model(loaded)
    if output is None:
        return files.to_proto(loaded)
    files.save(loaded, output)
    return None


def prepare(
    model: ir.Model,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, DeclaredShape] | None = None,
    values: Mapping[str, Any] | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
) -> None:
    """Settle what the model takes and gives, in place. `shapes` may name new inputs too."""
    starts, ends = ([x] if isinstance(x, str) else list(x or ()) for x in (inputs, outputs))
    new = set(starts).difference(value.name for value in model.graph.inputs)
    before = {name: shape for name, shape in (shapes or {}).items() if name not in new}
    after = {name: shape for name, shape in (shapes or {}).items() if name in new}
    specialise(model, dims, before, values)
    if starts or ends:
        cut(model, starts, ends)
        specialise(model, shapes=after)


@dataclass(frozen=True)
class Census:
    """What a file is made of, with its subgraphs, functions and external data."""

    operators: dict[str, int]
    weight_bytes: int
    file_bytes: int

    @staticmethod
    def of(model: ir.Model, path: Path) -> Census:
        nodes = (node for graph in files.all_graphs(model) for node in graph)
        names = Counter(f"{node.domain}.{node.op_type}".lstrip(".") for node in nodes)
        on_disk = sum(file.stat().st_size for file in (path, *files.external_files(model)))
        return Census(dict(names.most_common()), files.stored_bytes(model), on_disk)


def simplify_file(
    source: Path,
    output: Path,
    inputs: Sequence[str] = (),
    *,
    check: bool = True,
    feeds: Sequence[str] | None = None,
    seed: int = 0,
    **options: Any,
) -> tuple[Census, Census, Comparison]:
    """The command: write the result unless it computes something else, and count both models."""
    # Checking needs most of onnxsmith, which `simplify` should not have to import.
    from onnxsmith.tools.rewrite.checked import write_checked

    model = files.load(source)
    before = Census.of(model, source)
    prepare(model, inputs=inputs, **options)
    with tempfile.TemporaryDirectory(prefix="onnxsmith-") as folder:
        if inputs and check:  # The original cannot be entered there, so its cut stands in for it.
            source, options = Path(folder, source.name), {}
            files.save(model, source, external=True)
        simplify_model(model)
        comparison = write_checked(
            source, model, output, check=check, inputs=feeds, seed=seed, **options
        )
    return before, Census.of(files.load(output), output), comparison
