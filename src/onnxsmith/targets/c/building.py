"""Runs the C compiler. Each object file is cached by its text, so kernels are compiled once."""

from __future__ import annotations

import ctypes
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import filelock  # noqa: F401  # The cache puts this off for warm starts, but every build needs it.

from onnxsmith.errors import BuildError, ResourceError
from onnxsmith.runtime import cache, toolchain
from onnxsmith.runtime.code import CODE
from onnxsmith.runtime.machine import default_threads, features, native_level
from onnxsmith.runtime.toolchain import Compiler
from onnxsmith.targets.c.sources import kernel_files, with_includes
from onnxsmith.targets.c.target import DOT_PRODUCTS, LEVELS, DotProduct, Level, Target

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
#: zig's target for WebAssembly with a C library.
WASI = "wasm32-wasi"

#: Uses the system's headers and the newest of what the kernels ask of a compiler.
_TRIAL = """\
#include <pthread.h>
#include <stdatomic.h>

#include "dot_product.h"

void trial(vec *result, const vec_int *words) {
    *result = __builtin_convertvector(vec_dot_bytes(words[0], words[1], words[2]), vec);
}
"""


def find_compiler() -> Compiler:
    """The first that builds a library which this process can load.

    Others are common on PATH: macOS's stub, a clang for MSVC, a MinGW of 32 bits, an old gcc.
    """
    compilers, failures = toolchain.installed_compilers(), []
    if len(compilers) == 1:
        return compilers[0]
    for compiler in compilers:
        try:
            ctypes.CDLL(str(_build_trial(compiler, LEVELS[native_level()])))
        except (BuildError, OSError) as error:
            failures.append(str(error))
        else:
            return compiler
    raise BuildError("\n".join([f"no C compiler works. {toolchain.ADVICE}", *failures]))


def find_dot_product(level: Level, compiler: Compiler) -> DotProduct | None:
    """This processor's, if the compiler and its assembler know it."""
    for dot in DOT_PRODUCTS:
        if dot.level == level.name and dot.feature in features():
            with suppress(BuildError):
                _build_trial(compiler, level, dot)
                return dot
    return None


def _build_trial(compiler: Compiler, level: Level, dot: DotProduct | None = None) -> Path:
    """Only success is cached, as a compiler can be mended while its own file stays the same."""
    files = kernel_files([], Target(level, byte_dot=dot.takes if dot else None), [_TRIAL])
    files = {name: text for name, text in files.items() if name.endswith(".h")}
    flags = machine_flags(level, compiler, dot)
    return cached_library(files | {"trial.c": _TRIAL}, compiler, flags, "compiler trial") / CODE


def machine_flags(level: Level, compiler: Compiler, dot: DotProduct | None = None) -> list[str]:
    if not compiler.is_zig:
        return [*level.flags, *([dot.flag] if dot else [])]
    # zig spells levels its own way, and builds for this very processor unless told otherwise.
    cpu = level.name.replace("-", "_") if level.name[:3] in ("x86", "cor") else "baseline"
    cpu += f"+{dot.zig_feature}" if dot else ""
    return [f"-mcpu={cpu}", *level.flags]


def cached_library(
    files: Mapping[str, str], compiler: Compiler, flags: Sequence[str], label: str
) -> Path:
    """The folder in the cache that has these sources built."""
    key = cache.digest("library", compiler.identity, *FLAGS, *flags, *files.values())
    return cache.entry(
        key, lambda folder: build_library(files, folder / CODE, compiler, flags), label
    )


def build_library(
    files: Mapping[str, str],
    library: Path,
    compiler: Compiler,
    flags: Sequence[str],
    link_flags: Sequence[str] = (),
) -> None:
    """Compile the `.c` files among these, and link them. `flags` add to `FLAGS`."""
    objects = map(str, build_objects(files, compiler, flags))
    options = [*_options(flags), *link_flags]
    if _is_for_windows(flags) and not compiler.is_zig:
        options.append("-static")  # Python does not look on PATH for MinGW's own DLLs.
    kind = "-mexec-model=reactor" if WASI in flags else "-shared"
    options += [kind, "-o", str(library.absolute()), *objects, "-lm"]
    run(compiler, options, library.parent)


def _is_for_windows(flags: Sequence[str]) -> bool:
    return "windows" in " ".join(flags) or (sys.platform == "win32" and "-target" not in flags)


def _options(flags: Sequence[str]) -> list[str]:
    if WASI in flags:  # A module has no threads, and is not relocated.
        return [*FLAGS, *flags]
    options = [*FLAGS, *flags, "-fvisibility=hidden", "-pthread"]
    return options if _is_for_windows(flags) else [*options, "-fPIC"]


def build_objects(files: Mapping[str, str], compiler: Compiler, flags: Sequence[str]) -> list[Path]:
    """Compile the `.c` files among these, in parallel."""
    options = _options(flags)

    def build_object(name: str) -> Path:
        needed = with_includes([name], files.get)

        def build(folder: Path) -> None:
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                for file, source in needed.items():
                    Path(scratch, file).write_text(source, "utf-8")
                run(compiler, [*options, "-g0", "-c", name, "-o", str(folder / "code.o")], scratch)

        key = cache.digest("object", compiler.identity, *options, *needed, *needed.values())
        return cache.entry(key, build, name) / "code.o"

    names = sorted((name for name in files if name.endswith(".c")), key=lambda n: -len(files[n]))
    pool = ThreadPoolExecutor(default_threads())
    try:
        return list(pool.map(build_object, names))
    finally:
        pool.shutdown(cancel_futures=True)


def run(compiler: Compiler, options: Sequence[str], folder: str | Path) -> None:
    command = [*compiler.command, *options]
    with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as scratch:
        environment = toolchain.compiler_environment(compiler, Path(scratch).absolute())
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
