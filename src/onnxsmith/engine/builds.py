"""What a model's builds consist of, and where they are kept: the cache, this process, a pickle."""

from __future__ import annotations

import json
import os
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from onnxsmith.engine import fingerprints
from onnxsmith.engine.source import Source
from onnxsmith.engine.variant import Executable
from onnxsmith.engine.weight_packs import Pack, Packs
from onnxsmith.errors import BuildError
from onnxsmith.runtime import cache
from onnxsmith.runtime.code import Code

RECORD = "build.json"


class Build(NamedTuple):
    #: `Variant.to_json`; None where the variant has to be traced on every start.
    variant: Any
    #: None for a variant that needs more choices. It lies in a cache entry of its own.
    code: Code | None = None
    packs: Sequence[Pack] = ()
    #: For each weight that the code reads, the number of its pack and its offset there.
    places: Sequence[tuple[int, int]] = ()


class Builds:
    """Those of one model, each by a name that covers all but the platform.

    Of a model that is given in memory, only their code goes to the cache.
    """

    def __init__(
        self,
        source: Source,
        file: str,
        platform: Callable[[], Sequence[str]],
        toolchain: Callable[[], str],
        load: Callable[[Code, Build], Executable],
    ) -> None:
        self._label, self._in_memory = source.label, source.in_memory
        self._file, self._platform, self._load_code = file, platform, load
        self._toolchain = toolchain
        self.packs = Packs(source.label, source.in_memory)
        #: Those that came in a pickle, and those without a library.
        self._held: dict[str, Build] = {}
        self._loaded: weakref.WeakKeyDictionary[Executable, tuple[str, Build]]
        self._loaded = weakref.WeakKeyDictionary()

    def open(self, name: str) -> tuple[Build, Executable | None] | None:
        """A build that exists and loads."""
        for find in self._held.get, self._read:
            if build := find(name):
                try:
                    return build, self._load(name, build)
                except BuildError:  # It is for other system libraries.
                    self._held.pop(name, None)
                    assert build.code is not None
                    cache.discard(build.code.path.parent.name)
        return None

    def obtain(self, name: str, make: Callable[[], Build]) -> tuple[Build, Executable | None]:
        """Of all processes that want one build at once, one makes it and the others wait."""
        made: list[Build] = []

        def write(folder: Path) -> None:
            made.append(make())
            packs = [(pack.key, pack.weights.digest) for pack in made[-1].packs]
            (folder / RECORD).write_text(json.dumps([self._toolchain(), *_plain(made[-1], packs)]))

        if found := self.open(name):
            return found
        if not self._in_memory:
            cache.entry(self._key(name), write, self._label)
            if not made and (found := self.open(name)):
                return found
        build = made[-1] if made else make()
        return build, self._load(name, build)

    def to_data(self) -> dict[str, Any]:
        """From what is loaded, whatever has become of the cache."""
        builds = self._held | dict(list(self._loaded.values()))
        packs = list(dict.fromkeys(pack for build in builds.values() for pack in build.packs))
        code = [build.code for build in builds.values() if build.code]
        return {
            "builds": {n: _plain(b, list(map(packs.index, b.packs))) for n, b in builds.items()},
            "code": {item.path.parent.name: item.content for item in code},
            "packs": list(map(self.packs.to_data, packs)),
        }

    def adopt(self, data: dict[str, Any]) -> None:
        """Take the builds of `to_data`, which must be for this release and this processor."""
        packs = list(map(self.packs.from_data, data["packs"]))
        code = {
            key: Code(cache.put(key, {self._file: content}) / self._file, content)
            for key, content in data["code"].items()
        }
        for name, (variant, code_key, numbers, places) in data["builds"].items():
            self._held[name] = Build(
                variant, code.get(code_key), [packs[n] for n in numbers], places
            )

    def _read(self, name: str) -> Build | None:
        if not (folder := cache.find(key := self._key(name))):
            return None
        with suppress(BuildError, OSError):  # As when the cache has just been cleared.
            tools, variant, code_key, wanted, places = json.loads((folder / RECORD).read_bytes())
            if os.access(folder, os.W_OK) and self._toolchain() not in ("", tools):
                raise BuildError("other tools made it")
            if code_key is None:
                return Build(variant)
            packs = [pack for pack_key, _ in wanted if (pack := self.packs.find(pack_key))]
            found = [[pack.key, pack.weights.digest] for pack in packs]
            if found == wanted and (code_folder := cache.find(code_key)):
                return Build(variant, Code.read(code_folder / self._file), packs, places)
        cache.discard(key)  # It is stale, or one of its parts is damaged or was evicted.
        return None

    def _load(self, name: str, build: Build) -> Executable | None:
        if build.code is None:
            self._held[name] = build
            return None
        library = self._load_code(build.code, build)
        self._loaded[library] = name, build
        return library

    def _key(self, name: str) -> str:
        return cache.digest(name, *self._platform(), fingerprints.own_source())


def _plain(build: Build, packs: Sequence[Any]) -> list[Any]:
    return [build.variant, build.code and build.code.path.parent.name, packs, build.places]
