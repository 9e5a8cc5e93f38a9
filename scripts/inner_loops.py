"""How near the kernels' inner loops come to the peak of processors that are not at hand.

    python scripts/inner_loops.py [KERNEL...]

It needs gcc, clang and llvm-mca 19, which knows a core's pipelines but not its caches. For the
functions with the most multiplications in a loop, it prints how busy that keeps the multipliers.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from onnxsmith.targets import c
from onnxsmith.targets.c.sources import kernel_files

ARM = ("clang", "--target=aarch64-linux-gnu", "-ffreestanding")
#: The level, the compiler, and the multiplications that the core starts in a cycle.
CORES = {
    "znver3": ("x86-64-v3", ("gcc",), 2),
    "skylake-avx512": ("x86-64-v4", ("gcc",), 2),
    "neoverse-n1": ("aarch64", ARM, 2),
    "neoverse-v2": ("aarch64", ARM, 4),
}
MULTIPLIES = re.compile(r"\s(v?fn?m(add|sub)\d+ps|fml[as]\s+v)")
#: So that no C library for Arm is needed.
STRING_H = "#define memcpy __builtin_memcpy\n#define memset __builtin_memset\n"


def assembly(kernel: str, core: str) -> str:
    name, compiler, _ = CORES[core]
    level = c.LEVELS[name]
    with tempfile.TemporaryDirectory() as scratch:
        for file, text in kernel_files([kernel], c.Target(level)).items():
            Path(scratch, file).write_text(text)
        Path(scratch, "string.h").write_text(STRING_H)
        flags = [*c.building.FLAGS, *level.flags, "-I.", "-S", "-o-", f"{kernel}.c"]
        return subprocess.check_output([*compiler, *flags], cwd=scratch, text=True)


def loops(text: str) -> Iterator[tuple[str, list[str]]]:
    """Each function's name with each of its loops that holds no other."""
    function, lines, labels = "", [], {}
    for line in text.splitlines():
        if label := re.match(r"([.\w]+):", line):
            function = function if label[1].startswith(".") else label[1]
            labels[label[1]] = len(lines)
        elif re.match(r"\s+[a-z]", line):
            lines.append(line)
            if line.split()[0] in ("ret", "call", "bl"):
                labels.clear()
            if re.match(r"\s+(j|b\.|cb|tb)", line) and line.split()[-1] in labels:
                yield function, lines[labels[line.split()[-1]] :]
                labels.clear()


def multiplications(loop: list[str]) -> int:
    return sum(bool(MULTIPLIES.search(line)) for line in loop)


def cycles(loop: list[str], core: str) -> float:
    triple = "aarch64" if CORES[core][0] == "aarch64" else "x86_64"
    command = ["llvm-mca", f"-mtriple={triple}", f"-mcpu={core}", "-iterations=100"]
    report = subprocess.check_output(command, input="\n".join(loop), text=True)
    return int(re.findall(r"Total Cycles:\s+(\d+)", report)[0]) / 100


def main(kernels: list[str]) -> None:
    print(
        f"{'core':16}{'function':40}{'instructions':>13}{'multiply':>9}{'stack':>6}{'of peak':>8}"
    )
    for core, (_, _, width) in CORES.items():
        for kernel in kernels:
            found = sorted(loops(assembly(kernel, core)), key=lambda x: multiplications(x[1]))
            busiest = {name: loop for name, loop in found if multiplications(loop) >= 16}
            for function, loop in sorted(busiest.items(), key=lambda x: multiplications(x[1]))[-2:]:
                count, name = multiplications(loop), f"{kernel} {function}"
                stack = sum(bool(re.search(r"%r[sb]p\)|\[sp", line)) for line in loop)
                share = count / width / cycles(loop, core)
                print(f"{core:16}{name:40}{len(loop):13}{count:9}{stack:6}{share:8.0%}")


if __name__ == "__main__":
    main(sys.argv[1:] or ["tile", "attention", "depthwise"])
