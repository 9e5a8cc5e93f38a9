"""The targets `to="c"` and `to="library"`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxsmith.options import Options
from onnxsmith.passes.strings import encode_strings
from onnxsmith.runtime.exported import Manifest
from onnxsmith.targets.c import pipeline_for, without_native_form
from onnxsmith.targets.c.export import measure, resolve, static, write_c, write_library
from onnxsmith.targets.c.export.quantisation import with_integer_ports
from onnxsmith.targets.exporter import Exporter, Traced


class Sources(Exporter):
    is_library = False

    def __init__(self, name: str, options: Options) -> None:
        super().__init__(name, options)
        self.settings = resolve(self.is_library, options)

    def write(self, model: ir.Model, trace: Callable[..., Traced], folder: Path) -> None:
        write_c(*self.traced(trace), folder, self.settings)

    def traced(self, trace: Callable[..., Traced]) -> Traced:
        """For static code, fixing one size fixes those that must equal it."""
        first = trace()
        sizes = static.implied_sizes(first[0]) if self.settings.static else {}
        return trace(dims={**self.options.dims, **sizes}) if sizes else first

    def obstacles(self, model: ir.Model, traced: Traced) -> list[str]:
        graph = encode_strings(traced[0].graph, traced[1]).graph
        if self.settings.static:
            static.require_fixed_inputs(traced[0])
        return [f"{name} has no form in C" for name in without_native_form(graph)]

    def schedule(self, traced: Traced, stage: str | None) -> str:
        (whole, pairs), target = traced, self.settings.options
        whole = replace(whole, graph=encode_strings(whole.graph, pairs).graph)
        graph = with_integer_ports(whole, pairs, self.options.io).graph
        return pipeline_for(target).describe(graph, target, stage, pairs)

    def facts(self, folder: Path, written: Sequence[Path]) -> dict[str, Any]:
        """The instruction set and, if the code is static, the bytes that it needs."""
        manifest = Manifest.read(folder)
        facts: dict[str, Any] = {"cpu": manifest.cpu}
        if library := manifest.library:
            facts["system"] = library.system
        if manifest.arena_bytes is not None:
            code, stack = measure(written, self.settings) or (None, None)
            facts |= {"weights_bytes": manifest.weights_bytes, "code_bytes": code}
            facts["flash_bytes"] = manifest.weights_bytes + (code or 0)
            facts |= {"ram_bytes": manifest.arena_bytes, "stack_bytes": stack}
        return facts


class SharedLibrary(Sources):
    is_library = True

    def write(self, model: ir.Model, trace: Callable[..., Traced], folder: Path) -> None:
        write_library(*trace(), folder, self.settings)
