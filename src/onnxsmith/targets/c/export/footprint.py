"""The flash and the stack that static code takes, as a compiler for its processor tells."""

from __future__ import annotations

import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from onnxsmith.errors import BuildError
from onnxsmith.runtime.toolchain import Compiler, zig_compiler
from onnxsmith.targets.c import building
from onnxsmith.targets.c.export.recipes import model_flags
from onnxsmith.targets.c.export.toolchains import architecture
from onnxsmith.targets.c.target import Level, Target

_STEP = re.compile(r"smith_[a-z]+_\d+")


class Footprint(NamedTuple):
    """In bytes, without the functions of libc and libm."""

    code: int
    #: None for the vector kernels, whose calls go too deep to tell from the frames.
    stack: int | None


def measure(sources: Mapping[str, str], target: Target) -> Footprint | None:
    """By the first compiler for the target that works here."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, source in sources.items():
            (folder / name).write_text(source, "utf-8")
        units = [folder / name for name in sources if name.endswith(".c")]
        for compiler, flags in _compilers(target.level):
            with suppress(BuildError):
                for unit in units:
                    options = ["-O2", *model_flags(target), *flags(unit.with_suffix(".su"))]
                    building.run(
                        compiler, [*options, "-c", unit.name, "-o", f"{unit.stem}.o"], folder
                    )
                code = sum(_loaded_bytes(unit.with_suffix(".o")) for unit in units)
                return Footprint(code, _stack_bytes(folder) if target.is_firmware else None)
    return None


def _compilers(level: Level) -> Iterator[tuple[Compiler, Callable[[Path], list[str]]]]:
    """Each with the flags that make it list its frames in a file."""
    if (cross := level.cross) and (path := shutil.which(f"{cross.prefix}gcc")):
        gcc, flags = Compiler((path,), path), [*cross.flags, "-fstack-usage"]
        yield gcc, lambda _: flags
        yield gcc, lambda _: [*flags, "--specs=picolibc.specs"]
    if level.family != "wasm" and (zig := zig_compiler()):
        machine = [f"-mcpu={cross.zig_cpu}"] if cross else building.machine_flags(level, zig)
        system = cross.zig_target if cross else f"{architecture(level)}-linux-musl"
        options = ["-target", system, *machine, "-g0", "-fno-unwind-tables"]
        yield zig, lambda file: [*options, "-Xclang", "-stack-usage-file", "-Xclang", str(file)]


def _stack_bytes(folder: Path) -> int:
    """No step calls another, so this counts the largest of them, and every other function."""
    lines = (line for file in folder.glob("*.su") for line in file.read_text().splitlines())
    frames = [(name, int(size)) for name, size, _ in (line.split("\t") for line in lines)]
    steps = [size for name, size in frames if _STEP.search(name)]
    return sum(size for _, size in frames) - sum(steps) + max(steps, default=0)


def _loaded_bytes(path: Path) -> int:
    """The sizes of an ELF object's sections that are loaded and have contents."""
    with path.open("rb") as file:
        return sum(
            section["sh_size"]
            for section in ELFFile(file).iter_sections()
            if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and section["sh_type"] != "SHT_NOBITS"
        )
