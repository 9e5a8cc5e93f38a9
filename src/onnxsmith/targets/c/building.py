"""Runs the C compiler. Each object file is cached by its text, so kernels are compiled once."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from onnxsmith.errors import BuildError, ResourceError
from onnxsmith.runtime import cache
from onnxsmith.runtime.machine import default_threads
from onnxsmith.runtime.toolchain import Compiler, compiler_environment
from onnxsmith.targets.c.options import DotProduct, Level
from onnxsmith.targets.c.sources import included

#: Nothing here changes a result but contraction: NaN and infinity behave as the standard says.
FLAGS = (
    "-std=gnu11",
    "-O2",
    "-ftree-vectorize",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-strict-aliasing",
    "-fwrapv",
)


def machine_flags(level: Level, compiler: Compiler, dot: DotProduct | None = None) -> list[str]:
    if Path(compiler.command[0]).stem != "zig":
        return [*level.flags, *([dot.flag] if dot else [])]
    # zig spells levels its own way, and builds for this very processor unless told otherwise.
    cpu = level.name.replace("-", "_") if level.name[:3] in ("x86", "cor") else "baseline"
    cpu += f"+{dot.zig_feature}" if dot else ""
    return [f"-mcpu={cpu}", *(flag for flag in level.flags if not flag.startswith("-march"))]


def build_library(
    files: Mapping[str, str],
    library: Path,
    compiler: Compiler,
    flags: Sequence[str],
    link_flags: Sequence[str] = (),
) -> None:
    """Compile the `.c` files among these, and link them. `flags` add to `FLAGS`."""
    objects = map(str, build_objects(files, compiler, flags))
    command = [*_command(compiler, flags), *link_flags]
    _run([*command, "-shared", "-o", str(library.absolute()), *objects, "-lm"], library.parent)


def _command(compiler: Compiler, flags: Sequence[str]) -> list[str]:
    windows = "windows" in " ".join(flags) or (sys.platform == "win32" and "-target" not in flags)
    command = [*compiler.command, *FLAGS, *flags, "-fvisibility=hidden", "-pthread"]
    return command if windows else [*command, "-fPIC"]


def build_objects(files: Mapping[str, str], compiler: Compiler, flags: Sequence[str]) -> list[Path]:
    """Compile the `.c` files among these, in parallel."""
    command = _command(compiler, flags)

    def build_object(name: str) -> Path:
        needed = _with_headers(name, files)

        def build(folder: Path) -> None:
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                for file, source in needed.items():
                    Path(scratch, file).write_text(source)
                _run([*command, "-g0", "-c", name, "-o", str(folder / "code.o")], scratch)

        key = cache.digest("object", compiler.identity, *command, *needed, *needed.values())
        return cache.entry(key, build, name) / "code.o"

    names = sorted((name for name in files if name.endswith(".c")), key=lambda n: -len(files[n]))
    pool = ThreadPoolExecutor(default_threads())
    try:
        return list(pool.map(build_object, names))
    finally:
        pool.shutdown(cancel_futures=True)


def _with_headers(name: str, files: Mapping[str, str]) -> dict[str, str]:
    needed, pending = {}, [name]
    while pending:
        if (file := pending.pop()) not in needed:
            needed[file] = files[file]
            pending += included(files[file])
    return needed


def _run(command: Sequence[str], folder: str | Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as scratch:
        environment = compiler_environment(command[0], Path(scratch).absolute())
        try:
            done = subprocess.run(
                command, cwd=folder, env=environment, capture_output=True, stdin=subprocess.DEVNULL
            )
        except OSError as error:
            raise BuildError(f"cannot run the C compiler {command[0]}: {error}") from error
    if done.returncode:
        output = done.stderr.decode(errors="replace").strip()
        if "No space left" in output or "quota exceeded" in output:
            raise ResourceError(f"no space is left to build in {folder}")
        raise BuildError(f"the C compiler {command[0]} failed:\n{output[:2000]}")
