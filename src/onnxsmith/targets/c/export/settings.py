"""The options of an export, checked and with their defaults resolved."""

from __future__ import annotations

import re
from dataclasses import dataclass

from onnxsmith.errors import InputError
from onnxsmith.options import Options
from onnxsmith.runtime import machine
from onnxsmith.runtime.exported import SYSTEMS
from onnxsmith.targets.c.target import LEVELS, Level, Target

DEFAULT_NAME = "model"
#: The first is ours, and `NAME_OK` of the others is POSIX's.
_TAKEN_NAMES = ("smith", "f", "r", "w", "x")


@dataclass(frozen=True)
class Settings:
    name: str
    level: Level
    static: bool
    #: What the user asked for.
    given: Options
    #: The system that a library is cross-compiled for; None for this one.
    system: str | None

    @property
    def bare_metal(self) -> bool:
        return not self.level.is_hosted

    @property
    def threaded(self) -> bool:
        return not self.static and self.level.has_threads

    @property
    def options(self) -> Target:
        return Target.of(
            self.level, self.given, threaded=self.threaded, heap=not self.static, profiled=False
        )

    @property
    def prefix(self) -> str:
        """What stands before `smith_` in the names that are not in the header."""
        return "" if self.name == DEFAULT_NAME else f"{self.name}_"


def resolve(library: bool, options: Options) -> Settings:
    name = DEFAULT_NAME if options.name is None else options.name
    cpu = "native" if options.cpu is None else options.cpu
    static, system = options.static, options.system
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise InputError(f"the name {name!r} must be a letter and then letters, digits or '_'")
    if name.lower() in _TAKEN_NAMES:
        raise InputError(f"the name {name!r} would clash with other C names: choose another")
    if cpu not in ("native", *LEVELS):
        raise InputError(f"there is no cpu {cpu!r}: choose from native, {', '.join(LEVELS)}")
    if system not in (None, *SYSTEMS):
        raise InputError(f"there is no system {system!r}: choose from {', '.join(SYSTEMS)}")
    level = LEVELS[machine.native_level() if cpu == "native" else cpu]
    if library and (static or level.family == "wasm" or not level.is_hosted):
        option = "--static" if static else f"--cpu {cpu}"
        raise InputError(f"{option} makes no shared library: use it with --to c")
    if system and not library:
        raise InputError("--system is for --to library: the C sources build on any system")
    return Settings(name, level, static or not level.is_hosted, options, system)
