"""Finds a C compiler, without running it."""

from __future__ import annotations

import importlib.util
import os
import shlex
import shutil
from collections.abc import Sequence
from typing import NamedTuple

from onnxsmith.errors import BuildError


class Compiler(NamedTuple):
    #: The words before the options.
    command: tuple[str, ...]
    #: Changes when the compiler is replaced or upgraded.
    identity: str


def find_compiler() -> Compiler:
    """`CC` if it is set, else the first of gcc, clang, cc and the `zig` extra."""
    if chosen := os.environ.get("CC", "").strip():
        return _chosen_compiler(chosen)
    for name in "gcc", "clang", "cc":
        if program := shutil.which(name):
            return _compiler([program])
    if zig := zig_compiler():
        return zig
    raise BuildError(
        "no C compiler was found. Install gcc or clang, or run `pip install 'onnxsmith[zig]'`,"
        ' or set CC to one. The "reference" target needs none'
    )


def zig_compiler() -> Compiler | None:
    """The compiler of the `zig` extra, which also cross-compiles; None if it is not installed."""
    package = importlib.util.find_spec("ziglang")
    for folder in (package and package.submodule_search_locations) or ():
        if program := shutil.which("zig", path=folder):
            return Compiler((program, "cc"), _describe(program))
    return None


def _chosen_compiler(chosen: str) -> Compiler:
    try:
        words = [chosen] if shutil.which(chosen) else shlex.split(chosen, posix=os.name != "nt")
    except ValueError as error:
        raise BuildError(f"CC is {chosen!r}, which is not a command: {error}") from None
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
