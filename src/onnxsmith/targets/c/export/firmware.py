"""What `--static` needs: everything in one arena, and the weights as C."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TextIO

import numpy as np

from onnxsmith.core.graph import Graph
from onnxsmith.errors import UnsupportedError
from onnxsmith.runtime.weights import aligned
from onnxsmith.schedule.memory import first_fit, footprint, lifetimes
from onnxsmith.schedule.steps import flatten
from onnxsmith.schedule.terms import Buffer
from onnxsmith.schedule.weights import Weights
from onnxsmith.shapes import symbols_of
from onnxsmith.targets.c import Program

#: Room for the context, and for aligning the arena. `api.c` asserts that it is enough.
_CONTEXT_BYTES = 1024
_WORDS_IN_A_LINE = 8


@dataclass(frozen=True)
class Arena:
    output_offsets: list[int]
    value_bytes: int

    @property
    def bytes(self) -> int:
        return self.value_bytes + _CONTEXT_BYTES


def require_fixed_inputs(graph: Graph) -> None:
    if free := sorted(symbols_of(size for node in graph.inputs for size in node.shape)):
        options = " ".join(f"--dim {name}=SIZE" for name in free)
        raise UnsupportedError(f"--static needs every size fixed: add {options}")


def plan_arena(program: Program) -> Arena:
    """Each output takes the lowest place that nothing else needs from its first step onwards."""
    _require_known_sizes(program)
    lives, offsets = lifetimes(program.steps), program.memory.offsets
    outputs = sorted((buffer for buffer in lives if buffer.role == "output"), key=lambda b: b.index)
    placed: dict[Buffer, int] = {}
    for output in outputs:
        rivals = {b: at for b, at in offsets.items() if lives[b].stop > lives[output].start}
        taken = ((at, at + footprint(b)) for b, at in (rivals | placed).items())
        placed[output] = first_fit(footprint(output), taken)
    ends = [offset + footprint(output) for output, offset in placed.items()]
    arena = Arena(list(placed.values()), max([program.memory.arena_bytes, *ends]))
    if arena.bytes >= 2**63:
        raise UnsupportedError(f"--static needs {arena.bytes} bytes, more than C can address")
    return arena


def _require_known_sizes(program: Program) -> None:
    for step in flatten(program.steps):
        if not all(isinstance(buffer.count, int) for buffer in step.buffers()):
            place = f"in {step.origins[0]}" if step.origins else "in a branch or a loop"
            raise UnsupportedError(
                f"--static cannot plan the memory: a size {place} depends on the data"
            )


def write_weights(weights: Weights, symbol: str, file: TextIO) -> None:
    file.write("/* The model's constants, packed for its kernels. */\n#include <stdint.h>\n\n")
    file.write(f"_Alignas(64) const uint32_t {symbol}[] = {{\n")
    for offset, array in weights.arrays():
        file.write(f"    /* At byte {offset}: {array.dtype.name}{list(array.shape)} */\n")
        padded = array.tobytes().ljust(aligned(array.nbytes), b"\0")
        for line in np.frombuffer(padded, "<u4").reshape(-1, _WORDS_IN_A_LINE).tolist():
            file.write("    " + " ".join(f"{word:#010x}," for word in line) + "\n")
    file.write("};\n" if weights.size else "    0,\n};\n")
