"""Writes the C files of firmware: a function for each step, their caller, and the weights."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Mapping
from importlib import resources
from typing import TextIO

import numpy as np

from onnxsmith.core.dtypes import FLOAT32, FLOAT64, Array
from onnxsmith.schedule import Schedule, steps
from onnxsmith.schedule.terms import Buffer
from onnxsmith.schedule.weights import Weights
from onnxsmith.shapes import Dim
from onnxsmith.targets.c import scalars, text
from onnxsmith.targets.c.firmware.convolutions import write_layer
from onnxsmith.targets.c.firmware.functions import Function, Parameter, block
from onnxsmith.targets.c.firmware.layers import Layer
from onnxsmith.targets.c.firmware.loops import write_loop
from onnxsmith.targets.c.sources import kernel_text, with_includes
from onnxsmith.targets.c.statements import Statements
from onnxsmith.targets.c.target import Target

#: At least the size of a `smith_context` without its text.
_CONTEXT_BYTES = 40
#: For a message that has numbers in it. Other messages stay in flash.
_MESSAGE_BYTES = 200
_MAY_FAIL = re.compile(r"\bsmith_(fail|index|check_size)\(context")
#: What the rest of the C target spells for GCC and Clang, in C99. Strings stay as they are.
_GNU = re.compile(
    r'("(?:\\.|[^"\\\n])*")|__builtin_(nanf\(""\)|inff\(\))?'
    r"|static __attribute__\(\(noinline\)\)(?= int)"
)
_STANDARD = {'nanf("")': "NAN", "inff()": "INFINITY", None: ""}
_NUMBERS_IN_A_PIECE = 1 << 16


def write_sources(schedule: Schedule, target: Target) -> dict[str, str]:
    """File names and their text, but for the weights."""
    writer = _Statements(schedule, target)
    checks = map(steps.Check, schedule.call.guards.get(None, ()))
    body = writer.block([*checks, *schedule.steps])
    free = [n for node in schedule.call.outputs for n in node.shape if not isinstance(n, int)]
    sizes = [f"shapes[{index}] = {writer.size(n)};" for index, n in enumerate(free)]
    body = [
        "sizes *const n = &(sizes){0};",
        "(void)context, (void)n, (void)data, (void)shapes;",
        *body,
        *writer.sizes.preparation(),
        *sizes,
        "return SMITH_OK;",
    ]
    fields = [f"int64_t {field};" for field in writer.sizes.fields.values()] or ["char none;"]
    sections = [
        [f'#include "{name}"' for name in writer.includes()],
        [f"extern {_declaration(*item)};" for item in writer.weights.items()],
        [
            "/* The sizes that depend on data. */",
            "typedef struct {",
            *text.indented(fields),
            "} sizes;",
        ],
        *writer.definitions(),
        *writer.functions,
        block("int smith_run(smith_context *context, void **data, int64_t *shapes)", body),
    ]
    graph = "\n\n".join("\n".join(section) for section in sections if section) + "\n"
    room = _MESSAGE_BYTES if _MAY_FAIL.search(graph) else 0
    own = {
        "model.c": graph,
        "config.h": f"#define SMITH_MESSAGE_BYTES {room}\n",
    }
    files = with_includes(
        [*own, *["failure.c"] * bool(room)],
        lambda name: own.get(name) or _firmware_text(name) or kernel_text(name),
        lambda name: [f"{name[:-1]}c"] if _firmware_text(f"{name[:-1]}c") else [],
    )
    return {name: _GNU.sub(_standard, files[name]) for name in sorted(files)}


def context_bytes(files: Mapping[str, str]) -> int:
    return _CONTEXT_BYTES + _MESSAGE_BYTES * ("failure.c" in files)


def _firmware_text(name: str) -> str | None:
    file = resources.files(__package__) / "kernels" / name
    return file.read_text() if file.is_file() else None


def _standard(found: re.Match[str]) -> str:
    return found[1] or ("SMITH_STEP" if found[0].startswith("static") else _STANDARD[found[2]])


def _declaration(name: str, buffer: Buffer) -> str:
    return f"const {scalars.memory_type(buffer.dtype)} {name}[{buffer.count}]"


def _weight_name(offset: int) -> str:
    return f"smith_weights_{offset}"


class _Statements(Statements):
    def __init__(self, schedule: Schedule, target: Target) -> None:
        super().__init__(schedule.memory, target, {})
        self.weights: dict[str, Buffer] = {}
        self._headers = {"narrow.h"}
        #: The signature and the body of each function, and its name.
        self._definitions: dict[tuple[str, ...], str] = {}

    def includes(self) -> list[str]:
        return sorted(self._headers | {f"{name}.h" for name in self.sources})

    def definitions(self) -> Iterator[list[str]]:
        for (signature, *body), name in self._definitions.items():
            *head, last = text.wrapped(f"SMITH_STEP void {name}({signature})")
            yield [*self.loop_comment(name), *head, *block(last, body)]

    def address(self, buffer: Buffer, offset: Dim = 0) -> str:
        element = scalars.memory_type(buffer.dtype)
        if buffer.role == "input":
            start = f"(const {element} *)data[{buffer.index}]"
        elif buffer.role == "weight" and buffer.count != 0:
            self.weights[start := _weight_name(buffer.index)] = buffer
        else:
            start = f"({element} *)(context->arena + {self.memory.offsets.get(buffer, 0)})"
        return start if offset == 0 else f"{start} + ({self.size(offset)})"

    def loop(self, step: steps.Loop) -> list[str]:
        return self._call_of(write_loop(step), step.kind, step)

    def call(self, step: steps.Call) -> list[str]:
        if isinstance(step.arguments, Layer):
            return self._call_of(write_layer(step), step.function, step)
        return super().call(step)

    def _call_of(self, function: Function, kind: str, step: steps.Step) -> list[str]:
        fresh = f"smith_{kind}_{len(self._definitions)}"
        name = self._definitions.setdefault((function.signature(), *function.body), fresh)
        self.loop_origins.setdefault(name, []).extend(step.origins)
        self._headers |= function.headers
        return text.wrapped(f"{name}({', '.join(map(self._argument, function.parameters))});")

    def _argument(self, parameter: Parameter) -> str:
        if isinstance(parameter, Buffer):
            return self.address(parameter)
        return f"({parameter.type})({self.size(parameter.value)})" if parameter else "context"


def write_weights(weights: Weights, prefix: str, file: TextIO) -> None:
    """One array of its own type for each, so that a linker script can place it."""
    file.write("/* The model's constants, packed for its kernels. */\n")
    file.write("#include <math.h>\n#include <stdint.h>\n\ntypedef int smith_not_empty;\n")
    for offset, array in weights.arrays():
        if array.size:
            name = prefix + _weight_name(offset)
            file.write(f"\n{_declaration(name, Buffer(array.dtype, array.shape))} = {{\n")
            for start in range(0, array.size, _NUMBERS_IN_A_PIECE):
                file.write(_listed(array.ravel()[start : start + _NUMBERS_IN_A_PIECE]))
            file.write("};\n")


def _listed(values: Array) -> str:
    if values.dtype in (FLOAT32, FLOAT64):
        words = np.char.add(values.astype(str), "f" * (values.dtype == FLOAT32)).astype(object)
        words[np.isnan(values)] = "NAN"
        words[values == np.inf], words[values == -np.inf] = "INFINITY", "-INFINITY"
    else:
        stored = values.view(scalars.memory_type(values.dtype).removesuffix("_t"))
        words = np.array([scalars.literal(n, stored.dtype).strip("()") for n in stored.tolist()])
    width = 96 // (max(map(len, words)) + 2)
    lines = (", ".join(words[start : start + width]) for start in range(0, len(words), width))
    return textwrap.indent("".join(f"{line},\n" for line in lines), "    ")
