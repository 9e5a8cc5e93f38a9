"""A model as an npm package: a WebAssembly module, and the JavaScript that loads and calls it."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path

import onnx_ir as ir

from onnxsmith.errors import BuildError, InputError
from onnxsmith.options import Options
from onnxsmith.runtime.toolchain import zig_compiler
from onnxsmith.runtime.weights import WEIGHTS
from onnxsmith.targets.c import building
from onnxsmith.targets.c.bindings.folders import render_folder
from onnxsmith.targets.c.bindings.signature import Signature, Value
from onnxsmith.targets.c.export.contents import Contents, side_by_side, write_files
from onnxsmith.targets.c.export.exporters import Sources
from onnxsmith.targets.c.export.settings import DEFAULT_NAME, Settings
from onnxsmith.targets.exporter import Traced

_CPU = "wasm32"
_MODULE = "model.wasm"
_STACK_BYTES = 1 << 20
#: What `runtime.js` calls.
_FUNCTIONS = (
    "malloc",
    "free",
    "model_create_from_memory",
    "model_run_flat",
    "model_message",
    "model_status_text",
)


class NpmPackage(Sources):
    def __init__(self, name: str, options: Options) -> None:
        if options.static or options.system or options.cpu not in (None, _CPU):
            option = "static" if options.static else "system" if options.system else "cpu"
            raise InputError(f"--to wasm takes no --{option}: the package runs on any machine")
        super().__init__(name, replace(options, cpu=_CPU))

    def write(self, model: ir.Model, trace: Callable[..., Traced], folder: Path) -> None:
        # A module has its C names to itself, so only the package takes the user's.
        contents = Contents(*trace(), folder, replace(self.settings, name=DEFAULT_NAME))
        manifest = contents.manifest()
        signature = Signature.of(manifest, contents.program.call)
        sources = contents.sources() | {
            "model.h": contents.fill("model.h"),
            "flat.c": signature.flat_source(DEFAULT_NAME),
        }
        del sources["library.c"]  # It is for Python.
        functions = [*_FUNCTIONS, *["model_reset"] * manifest.has_state]
        _build_module(side_by_side(sources), functions, folder / _MODULE, self.settings)
        values = {
            "package": self.settings.name.lower(),
            "inputs": signature.inputs,
            "outputs": signature.outputs,
            "state": manifest.has_state,
            "strings": any(member.is_coded for member in signature.members),
            "vocabulary": manifest.vocabulary,
            "weights_bytes": (folder / WEIGHTS).stat().st_size,
            "fingerprint": manifest.fingerprint,
            "json": json.dumps,
            "entry": _entry,
            "typescript": _typescript,
        }
        write_files(folder, render_folder(resources.files(__package__) / "templates", values))
        manifest.write(folder)


def _build_module(
    sources: dict[str, str], functions: Sequence[str], module: Path, settings: Settings
) -> None:
    if not (compiler := zig_compiler()):
        raise BuildError("--to wasm needs the zig extra: pip install 'onnxsmith[zig]'")
    flags = ["-target", building.WASI, *building.machine_flags(settings.level, compiler)]
    link_flags = ["-s", f"-Wl,-z,stack-size={_STACK_BYTES}"]
    link_flags += [f"-Wl,--export={function}" for function in functions]
    building.build_library(sources, module, compiler, flags, link_flags)


def _entry(value: Value) -> str:
    """What `runtime.js` knows of a value, as an object literal."""
    fields: dict[str, object] = {
        "name": value.name,
        "type": value.dtype.name,
        "dims": value.shape,
        "form": value.form,
        "optional": value.is_optional,
        "description": value.type,
        "ranks": [member.rank for member in value.members],
        "npy": value.npy_type,
    }
    if value.form == "sequence":
        fields["width"] = value.width
    if value.grid:
        fields |= {"scale": value.grid["scale"], "zeroPoint": value.grid["zero_point"]}
    texts = {key: json.dumps(field) for key, field in fields.items()}
    if table := value.labels:
        items = (json.dumps(v) if isinstance(v, str) else f"{v}n" for v in table.values)
        texts["labels"] = f"[{', '.join(items)}]"
    return f"{{ {', '.join(f'{key}: {text}' for key, text in texts.items())} }}"


def _typescript(value: Value, is_input: bool) -> str:
    """The value as a property of an interface."""
    type = f'{"Input" if is_input else "Tensor"}<"{value.dtype.name}">'
    if value.form == "sequence":
        type = f"{'readonly ' * is_input}{type}[]"
    mark = "?" * (value.is_optional and is_input)
    return f"{json.dumps(value.name)}{mark}: {type}{' | null' * value.is_optional};"
