"""Write a model as a folder that works without onnxsmith."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import onnx_ir as ir

from onnxsmith import files
from onnxsmith.core.tensor import NeedsValueError
from onnxsmith.engine.keywords import as_names, check_state, check_tables, check_weights
from onnxsmith.engine.state_pairs import trace_with_state
from onnxsmith.errors import InputError, UnsupportedError
from onnxsmith.operators import NeedsShapeError, TracedModel, trace_model
from onnxsmith.passes.compression import compress_weights
from onnxsmith.runtime.exported import Manifest
from onnxsmith.targets.c import export as c
from onnxsmith.targets.torch import write_torch
from onnxsmith.verbs.export.folders import file_names, filling

_FORMATS = "c", "library", "torch"
#: Writes files into an empty folder, from the model and a function that traces it with the
#: user's options.
_Writer: TypeAlias = Callable[[ir.Model, Callable[..., TracedModel], Path], None]


def export(
    model: files.Source,
    folder: str | os.PathLike[str],
    *,
    to: str,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    values: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    state: Mapping[str, str] | None = None,
    weights: str | None = None,
    name: str | None = None,
    cpu: str | None = None,
    system: str | None = None,
    static: bool = False,
    exact: bool = False,
    force: bool = False,
) -> list[Path]:
    """Export a model, and return the files written.

    `dims` fixes named sizes, `shapes` sets the shapes of inputs, `values` turns inputs into
    constants, and `outputs` cuts the graph. In a folder that exists, only files that an
    export wrote, and nobody has edited, are replaced; `force` replaces any that are in the way. All
    others stay. After an error the folder is as it was.

    The other options are for `to="c"` and `to="library"`. `name` starts every C name, in place of
    "model". `cpu` is the instruction set; by default, this machine's. `system` cross-compiles a
    library for "linux", "macos" or "windows". `static` makes C that needs no heap, threads or
    files. `state`, `weights` and `exact` are as for `compile`.
    """
    check_tables(dims=dims, shapes=shapes, values=values)
    outputs = as_names("outputs", outputs)
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"export takes the path of a folder, not {type(folder).__name__}")
    state, weights = check_state(state), check_weights(weights)
    write = _writer(
        to, state, weights, name=name, cpu=cpu, system=system, static=static, exact=exact
    )
    loaded = files.load(model)

    def trace(**more: Any) -> TracedModel:
        try:
            return trace_model(
                loaded, dims=dims, shapes=shapes, values=values, outputs=outputs, **more
            )
        except NeedsValueError as error:
            options = [f"--value {name}=VALUE" for name in error.inputs]
            options += [f"--dim {name}=SIZE" for name in error.symbols]
            if isinstance(error, NeedsShapeError):
                options += [f"--shape {name}=SIZES" for name in error.unranked]
            advice = f"; an export needs that fixed: {' '.join(options)}" if options else ""
            raise UnsupportedError(f"{error}{advice}") from None

    inputs = [Path(model)] if isinstance(model, str | os.PathLike) else []
    with filling(Path(folder), inputs + files.external_files(loaded), force) as staging:
        write(loaded, trace, staging)
        return [Path(folder, name) for name in file_names(staging)]


def _writer(to: str, state: Mapping[str, str], weights: str | None, **native: Any) -> _Writer:
    if to not in _FORMATS:
        raise InputError(f"cannot export to {to!r}: choose from {', '.join(map(repr, _FORMATS))}")
    given = {key: value for key, value in native.items() if value not in (None, False)}
    if to == "torch":
        if given or state or weights:
            option = next(iter(given), "state" if state else "weights")
            raise InputError(f"--{option} is for --to c and --to library")
        return write_torch
    settings = c.resolve(to == "library", **given)
    write = c.write_library if to == "library" else c.write_c

    def write_native(model: ir.Model, trace: Callable[..., TracedModel], folder: Path) -> None:
        traced, pairs = trace_with_state(trace, state)
        traced = replace(traced, graph=compress_weights(traced.graph, weights))
        write(traced, pairs, folder, settings)

    return write_native


def describe_export(folder: Path, written: Sequence[Path]) -> dict[str, Any]:
    """The instruction set of exported C and, if it is static, the bytes that it needs."""
    manifest = Manifest.read(folder)
    facts: dict[str, Any] = {"cpu": manifest.cpu}
    if library := manifest.library:
        facts["system"] = library.system
    if manifest.arena_bytes is not None:
        code = c.code_bytes(written, manifest.cpu)
        facts |= {"weights_bytes": manifest.weights_bytes, "code_bytes": code}
        facts["flash_bytes"] = manifest.weights_bytes + (code or 0)
        facts["ram_bytes"] = manifest.arena_bytes
    return facts
