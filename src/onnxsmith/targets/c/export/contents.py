"""What every kind of folder holds: the generated C, its interface, its weights and its manifest."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from onnxsmith.core.graph import Graph
from onnxsmith.errors import OnnxsmithWarning, UnsupportedError
from onnxsmith.operators import TracedModel
from onnxsmith.passes.strings import encode_strings
from onnxsmith.runtime import exported
from onnxsmith.runtime.digests import file_digest
from onnxsmith.runtime.exported import Manifest
from onnxsmith.runtime.ports import Port
from onnxsmith.runtime.streams import Pair, left_in_call
from onnxsmith.runtime.strings import Labels
from onnxsmith.runtime.weights import WEIGHTS
from onnxsmith.targets.c import Program, firmware, generate, text
from onnxsmith.targets.c.export import (
    checksums,
    interface,
    quantisation,
    static,
    templates,
)
from onnxsmith.targets.c.export.prefixes import rename
from onnxsmith.targets.c.export.recipes import SOURCE_FOLDER
from onnxsmith.targets.c.export.settings import Settings

CONSTANTS = "weights.c"


class Contents:
    """Making it writes the weights file, if there is one."""

    def __init__(
        self, traced: TracedModel, pairs: Sequence[Pair], folder: Path, settings: Settings
    ) -> None:
        self._settings, self._folder, self._has_state = settings, folder, bool(pairs)
        self._is_firmware = settings.options.is_firmware
        encoded = encode_strings(traced.graph, pairs)
        self._tables = encoded.tables(traced.outputs)
        traced = quantisation.with_integer_ports(
            replace(traced, graph=encoded.graph), pairs, settings.given.io
        )
        self._inputs, self._outputs = left_in_call(traced.inputs, traced.outputs, pairs)
        self._grids = quantisation.port_grids(traced, pairs)
        if not traced.graph.outputs:
            raise UnsupportedError("the model has no outputs")
        if not self._outputs:
            raise UnsupportedError("the model has no outputs beside its state")
        if settings.static:
            static.require_fixed_inputs(traced)
        self.program = generate(traced.graph, settings.options, pairs)
        self._arena = static.plan_arena(self.program, settings.options) if settings.static else None
        self._fingerprint = "" if settings.static else _write_weights(self.program, folder)
        self._values = self._template_values(self.program.call)
        _announce(self._inputs, self._tables.labels)

    def fill(self, file: str) -> str:
        return templates.render(self._template(f"{file}.jinja"), self._values, self._template)

    def sources(self) -> dict[str, str]:
        prefixes = {"smith_": f"{self._settings.prefix}smith_"}
        files = dict(self.program.files)
        files["graph.c"] = files.pop("model.c")
        files["api.c"] = self.fill("firmware.c" if self._is_firmware else "api.c")
        files = {name: rename(source, prefixes) for name, source in files.items()}
        headers = ["processor.h"] * (not self._is_firmware)
        headers += ["mapping.h"] * (not self._settings.static)
        return files | {"ports.h": self.fill("ports.h")} | {h: self._template(h) for h in headers}

    def write_sources(self, more: Mapping[str, str]) -> list[str]:
        """Writes `model.h`, and the folder of sources with `more` in it. Returns the `.c` files."""
        folder, settings = self._folder / SOURCE_FOLDER, self._settings
        sources = self.sources() | dict(more)
        sources.pop("library.c", None)  # It is for Python.
        write_files(folder, sources)
        write_files(self._folder, {"model.h": self.fill("model.h")})
        if settings.static:
            with open(folder / CONSTANTS, "w", newline="\n") as file:
                write = firmware.write_weights if self._is_firmware else static.write_weights
                write(self.program.weights, settings.prefix, file)
        return sorted(path.name for path in folder.glob("*.c"))

    def manifest(self, library: exported.Binary | None = None) -> Manifest:
        return Manifest(
            name=self._settings.name,
            cpu=self._settings.level.name,
            inputs=self._inputs,
            outputs=self._outputs,
            labels=self._tables.labels,
            vocabulary=self._tables.vocabulary,
            weights_bytes=self.program.weights.size,
            fingerprint=self._fingerprint or None,
            arena_bytes=self._arena.bytes if self._arena else None,
            library=library,
            has_state=self._has_state,
            weights_crc32=checksums.crc32(self._folder / WEIGHTS) if library else None,
            weights_digest=file_digest(self._folder / WEIGHTS) if library else None,
            quantisation=quantisation.as_data(self._grids),
        )

    def _template(self, file: str) -> str:
        name = self._settings.name
        prefixes = {"model_": f"{name}_", "MODEL_": f"{name.upper()}_"}
        return rename(templates.read(file), prefixes)

    def _template_values(self, graph: Graph) -> dict[str, object]:
        settings, name = self._settings, self._settings.name
        inputs = interface.members(self._inputs, graph.inputs, "input")
        outputs = interface.members(self._outputs, graph.outputs, "output")
        tables, sentences = interface.label_tables(outputs, self._tables.labels, name)
        coded = {x.name: f"Strings, each as its {name}_code." for x in inputs if x.is_coded}
        rows = [
            *interface.port_rows(inputs, f"{name}_inputs"),
            *interface.port_rows(outputs, f"{name}_outputs"),
        ]
        values: dict[str, object] = {
            "cpu": settings.level.name,
            "static": settings.static,
            "firmware": self._is_firmware,
            "input_members": inputs,
            "output_members": outputs,
            "scales": interface.scales(inputs, outputs, self._grids, name),
            "state": self._has_state,
            "threaded": settings.threaded,
            "inputs": interface.declarations(inputs, coded),
            "strings": bool(coded),
            "vocabulary": interface.vocabulary_rows(self._tables.vocabulary),
            "outputs": interface.declarations(outputs, sentences),
            "labels": tables,
            "ports": "\n".join(rows),
            "input_count": len(inputs),
            "output_count": len(outputs),
            "rank_sum": sum(member.rank for member in inputs + outputs),
            "weights_bytes": self.program.weights.size,
            "magic": text.string(exported.TRAILER_MAGIC),
            "fingerprint": text.string(self._fingerprint),
        }
        if arena := self._arena:
            values["output_offsets"] = arena.output_offsets
            values |= {"value_bytes": arena.value_bytes, "arena_bytes": arena.bytes}
        else:
            sums = checksums.fletcher_sums(self._folder / WEIGHTS, self.program.weights.size)
            values["sum"], values["sum_of_sums"] = map(hex, sums)
        return values


def _write_weights(program: Program, folder: Path) -> str:
    """Returns a fingerprint of the weights and the code that reads them, and ends the file so."""
    with open(folder / WEIGHTS, "wb") as file:
        program.weights.write(file)
        file.flush()
        sources = (program.files[name] for name in sorted(program.files))
        fingerprint = exported.fingerprint_of(folder / WEIGHTS, sources)
        file.write(exported.trailer(fingerprint))
    return fingerprint


def _announce(inputs: Sequence[Port], labels: Mapping[str, Labels]) -> None:
    if coded := [repr(port.name) for port in inputs if port.dtype == "string"]:
        message = f"the exported code takes the strings of {', '.join(coded)} as codes, and has a"
        warnings.warn(f"{message} function that gives them", OnnxsmithWarning, stacklevel=5)
    for output, table in labels.items():
        form = "class indices, not strings" if table.form == "index" else "scores, not maps"
        message = f"output {output!r} holds {form}; the exported code has the labels as a table"
        warnings.warn(message, OnnxsmithWarning, stacklevel=5)


def side_by_side(sources: Mapping[str, str]) -> dict[str, str]:
    """The sources for building in one flat folder."""
    return {name: source.replace('"../model.h"', '"model.h"') for name, source in sources.items()}


def write_files(folder: Path, files: Mapping[str, str]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content, newline="\n")
