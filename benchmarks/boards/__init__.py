"""Runs an exported folder on a board that QEMU emulates, with no operating system."""

import io
import json
import math
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
from elftools.elf.elffile import ELFFile

from onnxsmith.targets.c import LEVELS

HERE = Path(__file__).parent
#: The clock is calibrated by a loop of this length.
SPIN_INSTRUCTIONS = 2_000_000


class Board(NamedTuple):
    emulator: str
    options: str
    flash: int = 0
    ram: int = 0x20000000
    libc: str = "nano"


_MORE_MEMORY = "-global nrf51-soc.sram-size=0x100000 -global nrf51-soc.flash-size=0x100000"
BOARDS = {
    "cortex-m0": Board("qemu-system-arm", f"-M microbit {_MORE_MEMORY}"),
    "cortex-m4": Board("qemu-system-arm", "-M mps2-an386"),
    "cortex-m7": Board("qemu-system-arm", "-M mps2-an500"),
    "cortex-m55": Board("qemu-system-arm", "-M mps3-an547"),
    "riscv32": Board(
        "qemu-system-riscv32", "-M virt -bios none", 0x80000000, 0x81000000, "picolibc"
    ),
}


class Run(NamedTuple):
    outputs: list[np.ndarray]
    instructions: int
    #: The whole image, with libc, libm and the board's own half a kilobyte, less the inputs.
    flash_bytes: int
    arena_bytes: int
    stack_bytes: int


def run(folder: Path, inputs: list[np.ndarray], flags: str = "-O2") -> Run:
    manifest = json.loads((folder / "model.json").read_text())
    board, tools = BOARDS[manifest["cpu"]], LEVELS[manifest["cpu"]].cross
    (folder / "inputs.h").write_text(_as_c(inputs))
    link = (
        f"-O2 -I. -nostartfiles --specs={board.libc}.specs -DSPIN_INSTRUCTIONS={SPIN_INSTRUCTIONS}"
    )
    link += f" -Wl,--gc-sections,--defsym=flash={board.flash},--defsym=ram={board.ram}"
    sources = ["-T", HERE / "board.ld", HERE / "board.c", "libmodel.a", "-lm"]
    # With `-icount`, the clock advances by the instruction.
    emulate = "-display none -serial none -monitor none -nic none -semihosting -icount shift=0"
    for command in (
        ["make", "-s", f"CFLAGS={flags}"],
        [f"{tools.prefix}gcc", *tools.flags, *link.split(), *sources, "-o", "image"],
        [board.emulator, *board.options.split(), *emulate.split(), "-kernel", "image"],
    ):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
        if done.returncode:
            raise RuntimeError(f"{command[0]} failed: {done.stderr}")

    results = io.BytesIO((folder / "results").read_bytes())

    def read(dtype: str, *shape: int) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        return np.frombuffer(results.read(size), dtype).reshape(shape)

    status, ticks, spin_ticks, stack = read("uint32", 4).tolist()
    if status:
        raise RuntimeError(f"the model returned the status {status}")
    parts = [part for port in manifest["outputs"] for part in port["parts"]]
    outputs = [read(part["dtype"], *read("int64", len(part["shape"]))) for part in parts]
    with (folder / "image").open("rb") as file:
        flash = sum(segment["p_filesz"] for segment in ELFFile(file).iter_segments("PT_LOAD"))
    instructions = round(ticks * SPIN_INSTRUCTIONS / spin_ticks)
    flash -= sum(array.nbytes for array in inputs)
    return Run(outputs, instructions, flash, manifest["arena_bytes"], stack)


def _as_c(inputs: list[np.ndarray]) -> str:
    lines, members = ['#include "model.h"'], []
    for index, array in enumerate(inputs):
        lines.append(
            f"_Alignas(8) static const uint8_t in{index}[] = {{{_listed(array.tobytes())}}};"
        )
        shape = f", {{{_listed(array.shape)}}}" if array.ndim else ""
        members.append(f"{{(const void *)in{index}{shape}}}")
    return "\n".join([*lines, f"static const model_inputs inputs = {{{', '.join(members)}}};\n"])


def _listed(numbers) -> str:
    return ",".join(map(str, numbers))
