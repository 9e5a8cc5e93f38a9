"""What `--static` needs: fixed sizes, everything in one arena, and the weights as C."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TextIO

import numpy as np

from onnxsmith.errors import UnsupportedError
from onnxsmith.operators import TracedModel
from onnxsmith.runtime.weights import aligned
from onnxsmith.schedule.weights import Weights
from onnxsmith.shapes import narrowed, substitute, symbol, symbols_of, typical
from onnxsmith.targets.c import Program, Target, firmware

#: Room for the context of the vector kernels. `api.c` asserts that it is enough.
_CONTEXT_BYTES = 960
_WORDS_IN_A_LINE = 8


@dataclass(frozen=True)
class Arena:
    output_offsets: list[int]
    value_bytes: int
    bytes: int


def implied_sizes(traced: TracedModel) -> dict[str, int]:
    """The inputs' free sizes to which the model's requirements leave only one value."""
    known: dict[str, int] = {}
    while True:
        settle = partial(substitute, values=known)
        conditions = (item.condition.map(settle) for item in traced.graph.requirements)
        ranges = narrowed({name: symbol(name) for name in traced.symbols}, conditions)
        if not (news := {name: n for name, n in ranges.items() if isinstance(n, int)}):
            return known
        known |= news


def require_fixed_inputs(traced: TracedModel) -> None:
    sizes = symbols_of(size for node in traced.graph.inputs for size in node.shape)
    if free := sorted(sizes - implied_sizes(traced).keys()):
        options = " ".join(f"--dim {name}=SIZE" for name in free)
        raise UnsupportedError(f"--static needs every size fixed: add {options}")


def plan_arena(program: Program, target: Target) -> Arena:
    offsets, values = program.memory.offsets, program.memory.arena_bytes
    outputs = sorted((b for b in offsets if b.role == "output"), key=lambda buffer: buffer.index)
    context = firmware.context_bytes(program.files) if target.is_firmware else _CONTEXT_BYTES
    arena = Arena([offsets[b] for b in outputs], values, values + context + target.alignment)
    # Firmware counts in int32.
    largest = max([arena.bytes, *(typical(node.tensor_type.size) for node in program.call.inputs)])
    if largest >= (2**31 if target.is_firmware else 2**63):
        raise UnsupportedError(f"--static needs {largest} bytes, more than C can address")
    return arena


def write_weights(weights: Weights, prefix: str, file: TextIO) -> None:
    file.write("/* The model's constants, packed for its kernels. */\n#include <stdint.h>\n\n")
    file.write(f"_Alignas(64) const uint32_t {prefix}smith_weights[] = {{\n")
    for offset, array in weights.arrays():
        file.write(f"    /* At byte {offset}: {array.dtype.name}{list(array.shape)} */\n")
        padded = array.tobytes().ljust(aligned(array.nbytes), b"\0")
        for line in np.frombuffer(padded, "<u4").reshape(-1, _WORDS_IN_A_LINE).tolist():
            file.write("    " + " ".join(f"{word:#010x}," for word in line) + "\n")
    file.write("};\n" if weights.size else "    0,\n};\n")
