"""A model as a Rust crate: the C sources, a build script for them, and a safe interface."""

from __future__ import annotations

from collections.abc import Callable
from importlib import resources
from pathlib import Path

import onnx_ir as ir

from onnxsmith.errors import InputError
from onnxsmith.options import Options
from onnxsmith.targets.c.bindings.folders import render_folder
from onnxsmith.targets.c.bindings.rust import syntax
from onnxsmith.targets.c.bindings.signature import Signature
from onnxsmith.targets.c.export.contents import Contents, write_files
from onnxsmith.targets.c.export.exporters import Sources
from onnxsmith.targets.c.export.recipes import SOURCE_FOLDER, model_flags
from onnxsmith.targets.exporter import Traced

#: Cargo's architecture for each level whose layouts suit only that one.
_ARCHITECTURES = {
    "x86-64-v3": "x86_64",
    "x86-64-v4": "x86_64",
    "aarch64": "aarch64",
    "wasm32": "wasm32",
}
#: Crates that this one uses or that the compiler brings, and folders that Cargo makes.
_TAKEN_CRATES = frozenset(
    ["alloc", "build", "cc", "core", "deps", "examples", "ndarray", "proc_macro", "std", "test"]
)
_NEED_A_HEAP = "src/model/owned.rs", "src/model/weights.rs"


class Crate(Sources):
    def __init__(self, name: str, options: Options) -> None:
        super().__init__(name, options)
        self.crate = syntax.snake_case(self.settings.name)
        if self.crate in syntax.KEYWORDS | _TAKEN_CRATES:
            raise InputError(f"a crate cannot be named {self.crate!r}: choose another --name")

    def write(self, model: ir.Model, trace: Callable[..., Traced], folder: Path) -> None:
        contents = Contents(*self.traced(trace), folder, self.settings)
        manifest = contents.manifest()
        signature = Signature.of(manifest, contents.program.call)
        contents.write_sources({"flat.c": signature.flat_source(self.settings.name)})
        if self.settings.static:  # Sequences and their kin need a heap.
            signature = signature.flattened()
        architecture = _ARCHITECTURES.get(self.settings.level.name, "")
        values = {
            "crate": self.crate,
            "name": self.settings.name,
            "cpu": self.settings.level.name,
            "architecture": architecture,
            "static": self.settings.static,
            "state": manifest.has_state,
            "strings": any(member.is_coded for member in signature.members),
            "arena_bytes": manifest.arena_bytes,
            "inputs": syntax.variables(signature.inputs),
            "outputs": syntax.variables(signature.outputs),
            "array_count": len(signature.members),
            "size_count": sum(member.rank for member in signature.members),
            "literal": syntax.literal,
        }
        files = render_folder(resources.files(__package__) / "templates", values)
        for path in _NEED_A_HEAP * self.settings.static:
            del files[path]
        # For a microcontroller, Cargo's target says more about the processor than the level does.
        flags = ["-O2", *model_flags(self.settings.options)]
        flags += self.settings.level.flags if architecture else ()
        files[f"{SOURCE_FOLDER}/compile_flags.txt"] = "".join(f"{flag}\n" for flag in flags)
        write_files(folder, files)
        manifest.write(folder)
