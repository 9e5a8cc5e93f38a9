"""Finds the C compilers, without running any."""

from __future__ import annotations

import importlib.util
import os
import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from onnxsmith.errors import BuildError
from onnxsmith.runtime import cache

ADVICE = (
    "Install gcc 9 or later or clang, or run `pip install 'onnxsmith[zig]'`, or set CC to one."
    ' The "reference" target needs none'
)


class Compiler(NamedTuple):
    #: The words before the options.
    command: tuple[str, ...]
    #: Changes when the compiler is replaced or upgraded.
    identity: str

    @property
    def is_zig(self) -> bool:
        """Also behind a wrapper, as in `ccache zig cc` and `python -m ziglang cc`."""
        return any(Path(word).stem in ("zig", "ziglang", "python-zig") for word in self.command)


def installed_compilers() -> list[Compiler]:
    """`CC` if it is set, else those of gcc, clang, cc and the `zig` extra that are there."""
    if chosen := os.environ.get("CC", "").strip():
        return [_chosen_compiler(chosen)]
    programs = filter(None, map(shutil.which, ["gcc", "clang", "cc"]))
    found = [_compiler([os.path.abspath(program)]) for program in programs]
    if zig := zig_compiler():
        found.append(zig)
    if not found:
        raise BuildError(f"no C compiler was found. {ADVICE}")
    return found


def identity() -> str:
    """Changes with any compiler that a build might choose."""
    return "\n".join(compiler.identity for compiler in installed_compilers())


def zig_compiler() -> Compiler | None:
    """The compiler of the `zig` extra, which also cross-compiles; None if it is not installed."""
    package = importlib.util.find_spec("ziglang")
    for folder in (package and package.submodule_search_locations) or ():
        if program := shutil.which("zig", path=folder):
            return Compiler((program, "cc"), _describe(program))
    return None


def compiler_environment(compiler: Compiler, scratch: Path) -> dict[str, str]:
    """What a compiler writes for itself goes to `scratch`, so that it does not pile up."""
    environment = os.environ | {"TMPDIR": str(scratch), "ZIG_LOCAL_CACHE_DIR": str(scratch)}
    # zig keeps its C libraries for all builds, and fails without a place for them.
    if compiler.is_zig and not _zig_has_a_cache():
        environment["ZIG_GLOBAL_CACHE_DIR"] = str(cache.location() / "zig")
    return environment


def _zig_has_a_cache() -> bool:
    if os.name == "nt" or "ZIG_GLOBAL_CACHE_DIR" in os.environ:
        return True
    with suppress(KeyError, OSError):
        root = os.environ.get("XDG_CACHE_HOME") or Path(os.environ["HOME"], ".cache")
        Path(root, "zig").mkdir(parents=True, exist_ok=True)
        return os.access(Path(root, "zig"), os.W_OK)
    return False


def _chosen_compiler(chosen: str) -> Compiler:
    try:
        words = [chosen] if shutil.which(chosen) else shlex.split(chosen, posix=os.name != "nt")
    except ValueError as error:
        raise BuildError(f"CC is {chosen!r}, which is not a command: {error}") from None
    words = [word.strip('"') for word in words]  # Windows' rules leave the quotes on.
    if not (program := shutil.which(words[0])):
        raise BuildError(f"CC is {chosen!r}, but there is no program {words[0]!r}")
    return _compiler([os.path.abspath(program), *words[1:]])


def _compiler(command: Sequence[str]) -> Compiler:
    return Compiler(tuple(command), " ".join(map(_describe, command)))


def _describe(word: str) -> str:
    """Any word may name a program, as in `ccache gcc`."""
    if word.startswith("-") or not (program := shutil.which(word)):
        return word
    status = os.stat(program)
    return f"{word}={os.path.realpath(program)}:{status.st_size}:{int(status.st_mtime)}"
