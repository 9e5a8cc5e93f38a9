"""The `model.json` of an exported folder, and the end of its weights file.

Folders of format 1 exist in the world: every release must go on reading them. Keys may be added.
"""

from __future__ import annotations

import hashlib
import json
import platform
import sys
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, astuple, dataclass, fields
from pathlib import Path
from typing import Any

from onnxsmith.errors import BuildError
from onnxsmith.runtime import digests, machine
from onnxsmith.runtime.code import Code
from onnxsmith.runtime.ports import Port
from onnxsmith.runtime.strings import Labels
from onnxsmith.runtime.weights import WEIGHTS, PackedWeights

FILE = "model.json"
FORMAT = 1
SYSTEMS = ("linux", "macos", "windows")
#: The weights are followed by this, and then by the fingerprint of the export.
TRAILER_MAGIC = "onnxsmith weights 1\n"
#: A fingerprint has this many digits for the weights, and as many for the code that reads them.
_HALF_FINGERPRINT = 16
#: A change to any of these would have the library called wrongly, so a checksum covers them.
_SEALED = "inputs", "outputs", "labels", "has_state", "weights_bytes", "weights_crc32"


@dataclass(frozen=True)
class Binary:
    file: str
    system: str
    architecture: str
    #: What stands before the names of the functions in `library.h`.
    prefix: str
    sha256: str


@dataclass(frozen=True)
class Manifest:
    name: str
    cpu: str
    #: As the model has them, before `labels`.
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    labels: Mapping[str, Labels]
    weights_bytes: int
    #: A static export has an arena in place of a weights file with a fingerprint.
    fingerprint: str | None
    arena_bytes: int | None
    #: None for a folder of sources.
    library: Binary | None
    #: Whether a context holds values between calls, which are in neither list of ports.
    has_state: bool
    #: Of a library's weights file. They hold tables of positions too, so damage could crash a call.
    weights_crc32: int | None
    #: The same by `runtime.digests`, which is quicker. The first folders of format 1 have none.
    weights_digest: str | None = None
    #: The "scale" and the "zero_point" of each of the "inputs" and "outputs" that holds codes.
    quantisation: Mapping[str, Mapping[str, Mapping[str, float]]] | None = None
    #: The strings that the library takes by their index.
    vocabulary: Sequence[str] = ()

    @property
    def identity(self) -> str:
        """Differs between any two exports that could give different results."""
        return f"{self.fingerprint}-{_seal(asdict(self)):08x}"

    def write(self, folder: Path) -> None:
        entries = {"format": FORMAT, **asdict(self)}
        content = json.dumps(entries | {"checksum": _seal(entries)}, indent=2)
        (folder / FILE).write_text(content + "\n", newline="\n")

    @staticmethod
    def read(folder: Path) -> Manifest:
        path = folder / FILE
        try:
            found = json.loads(path.read_bytes())
            if found["format"] != FORMAT:
                raise BuildError(
                    f"{path} has format {found['format']!r}, and this release reads only format"
                    f" {FORMAT}: upgrade onnxsmith, or export the model again"
                )
            if found["checksum"] != _seal(found):
                raise BuildError(f"{path} is damaged or was edited: its checksum does not match")
            parsed = {
                "inputs": tuple(map(_port, found["inputs"])),
                "outputs": tuple(map(_port, found["outputs"])),
                "labels": {k: Labels(**_known(Labels, v)) for k, v in found["labels"].items()},
                "library": found["library"] and Binary(**_known(Binary, found["library"])),
            }
            manifest = Manifest(**_known(Manifest, found | parsed))
            texts = [manifest.name, manifest.cpu, manifest.fingerprint or ""]
            texts += astuple(manifest.library) if manifest.library else ()
            if not all(isinstance(text, str) and text.isprintable() for text in texts):
                raise ValueError("a name is not plain text")
            return manifest
        except OSError as error:
            raise BuildError(f"{folder} is no exported model: {path}: {error.strerror}") from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise BuildError(f"{path} is damaged: {error!r}") from None


def _seal(entries: Mapping[str, Any]) -> int:
    sealed = [*(entries[key] for key in _SEALED), *entries.get("vocabulary", ())]
    return zlib.crc32(json.dumps(sealed, sort_keys=True).encode())


def _known(record: Any, found: Mapping[str, Any]) -> dict[str, Any]:
    """A later release may have added keys."""
    return {field.name: found[field.name] for field in fields(record) if field.name in found}


def _port(found: Mapping[str, Any]) -> Port:
    return Port.from_json(_known(Port, found))


def this_system() -> str:
    return {"darwin": "macos", "win32": "windows"}.get(sys.platform, sys.platform)


def this_architecture() -> str:
    name = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)


def trailer(fingerprint: str) -> bytes:
    return (TRAILER_MAGIC + fingerprint).encode()


def fingerprint_of(weights: Path, sources: Iterable[str]) -> str:
    """For a weights file that has no trailer yet."""
    halves = digests.file_digest(weights), digests.digest("\0".join(sources).encode())
    return "".join(half[:_HALF_FINGERPRINT] for half in halves)


def is_weights_of_an_export(path: Path) -> bool:
    """Whether the file is just as an export wrote it, whichever folder that was in."""
    length = len(TRAILER_MAGIC) + 2 * _HALF_FINGERPRINT
    with suppress(BuildError):
        data = PackedWeights.open(path).data
        half = digests.digest(data[:-length].data)[:_HALF_FINGERPRINT]
        return data[-length:].tobytes().startswith(trailer(half))
    return False


def checksum(code: Code) -> str:
    return hashlib.sha256(code.content).hexdigest()


def check_runnable(manifest: Manifest, folder: Path) -> Binary:
    """Raises unless the folder's library can be loaded here without a crash."""
    if not (library := manifest.library):
        raise BuildError(f"{folder} holds C sources: export with --to library to load it")
    built = f"{library.system} on {library.architecture}"
    here = f"{this_system()} on {this_architecture()}"
    if built != here:
        raise BuildError(f"{folder} was built for {built}, and this is {here}")
    if not machine.supports(manifest.cpu):
        lacking = sorted(machine.LEVELS.get(manifest.cpu, frozenset()) - machine.features())
        raise BuildError(
            f"{folder} was built for {manifest.cpu}, but this processor lacks"
            f" {', '.join(lacking) or 'that'}: export it with --cpu {machine.native_level()}"
        )
    return library


def open_code(library: Binary, folder: Path) -> Code:
    code = Code.read(folder / library.file)
    if checksum(code) != library.sha256:
        raise BuildError(f"{code.path} is not the library that {FILE} describes")
    return code


def open_weights(manifest: Manifest, folder: Path) -> PackedWeights:
    weights = PackedWeights.open(path := folder / WEIGHTS)
    wanted = trailer(manifest.fingerprint or "")
    size, found = weights.data.size, weights.data[-len(wanted) :].tobytes()
    if found != wanted and found.startswith(TRAILER_MAGIC.encode()):
        raise BuildError(f"{path} belongs to another model")
    if found != wanted or size != manifest.weights_bytes + len(wanted):
        expected = manifest.weights_bytes + len(wanted)
        raise BuildError(f"{path} is cut short or damaged: it has {size} bytes of {expected}")
    if manifest.weights_digest is None:
        is_sound = zlib.crc32(weights.data.data) == manifest.weights_crc32
    else:
        is_sound = weights.digest == manifest.weights_digest
    if not is_sound:
        raise BuildError(f"{path} is damaged: its checksum does not match")
    return weights
