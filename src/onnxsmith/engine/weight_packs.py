"""Puts the weights of a model's builds into packs, which hold each tensor once.

A model's first build writes the pack that all its variants share. A later build finds its tensors
there by their digests, and puts only those that it lacks into a second pack.
"""

from __future__ import annotations

import json
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from onnxsmith.errors import BuildError
from onnxsmith.runtime import cache, digests, manifest
from onnxsmith.runtime.weights import WEIGHTS, PackedWeights, aligned, aligned_zeros

_OFFSETS = "offsets.json"

#: A byte offset, and the bytes that belong there.
_Piece: TypeAlias = tuple[int, NDArray[np.uint8]]


class Tensor(NamedTuple):
    """Its value is computed when it is needed, so that the values are never all held."""

    size: int
    compute: Callable[[], NDArray[np.uint8]]


@dataclass(frozen=True, eq=False)
class Pack:
    key: str
    weights: PackedWeights
    #: Where each tensor starts, by its digest.
    offsets: dict[str, int]


class Packs:
    """Those of one model. With `in_memory`, none is written to the cache."""

    def __init__(self, label: str, in_memory: bool) -> None:
        self._label, self._in_memory = label, in_memory
        self._open: weakref.WeakValueDictionary[str, Pack] = weakref.WeakValueDictionary()

    def find(self, key: str) -> Pack | None:
        if pack := self._open.get(key):
            with suppress(BuildError):
                pack.weights.check()
                return pack
        if folder := cache.find(key):
            with suppress(BuildError, OSError):
                weights = PackedWeights.open(folder / WEIGHTS)
                if weights.digest == manifest.recorded_digest(folder / WEIGHTS):
                    offsets = json.loads((folder / _OFFSETS).read_bytes())
                    self._open[key] = pack = Pack(key, weights, offsets)
                    return pack
            cache.discard(key)
        return None

    def place(
        self, shared_key: str, tensors: Sequence[Tensor]
    ) -> tuple[list[Pack], list[tuple[int, int]]]:
        """The packs that hold these, and for each tensor the number of its pack and its offset."""
        if not tensors:
            return [], []
        known: dict[Tensor, str] = {}
        shared = self._obtain(shared_key, tensors, known)
        wanted = [known.get(x) or digests.digest(x.compute().data) for x in tensors]
        lacking = {name: x for name, x in zip(wanted, tensors) if name not in shared.offsets}
        packs = [shared] if any(name in shared.offsets for name in wanted) else []
        if lacking:
            packs.append(self._obtain(cache.digest("pack", *lacking), [*lacking.values()], {}))
        places = {
            name: (number, offset)
            for number, pack in enumerate(packs)
            for name, offset in pack.offsets.items()
        }
        if not places.keys() >= set(wanted):
            raise BuildError(f"the weights of {self._label} changed while they were packed")
        return packs, [places[name] for name in wanted]

    def to_data(self, pack: Pack) -> dict[str, Any]:
        content, digest = pack.weights.to_bytes(), pack.weights.digest
        return {"key": pack.key, "content": content, "digest": digest, "offsets": pack.offsets}

    def from_data(self, data: dict[str, Any]) -> Pack:
        """Through the cache if it may, so that the processes on a machine share one copy."""
        key, content, offsets = data["key"], data["content"], data["offsets"]
        if digests.digest(content) != data["digest"]:
            raise BuildError(f"the weights in the pickle of {self._label} are damaged")
        if not self._in_memory:
            cache.put(key, {WEIGHTS: content, _OFFSETS: json.dumps(offsets).encode()}, self._label)
        if not (pack := self.find(key)) or pack.weights.digest != data["digest"]:
            self._open[key] = pack = Pack(key, PackedWeights.copy_of(content), offsets)
        return pack

    def _obtain(self, key: str, tensors: Sequence[Tensor], known: dict[Tensor, str]) -> Pack:
        """The pack of this key. If there is none, it is made of these, whose digests get known."""
        if pack := self.find(key):
            return pack
        if not self._in_memory:
            cache.entry(key, lambda folder: _write(folder, tensors, known), self._label)
            if pack := self.find(key):  # Unless the cache has just been cleared.
                return pack
        offsets: dict[str, int] = {}
        data, end = aligned_zeros(sum(aligned(tensor.size) for tensor in tensors)), 0
        for offset, content in _lay_out(tensors, offsets, known):
            data[offset : (end := offset + content.size)] = content
        self._open[key] = pack = Pack(key, PackedWeights(data[: aligned(end)]), offsets)
        return pack


def _write(folder: Path, tensors: Sequence[Tensor], known: dict[Tensor, str]) -> None:
    offsets: dict[str, int] = {}
    with open(folder / WEIGHTS, "wb") as file:
        for _, content in _lay_out(tensors, offsets, known):
            file.write(content.data)
            file.write(bytes(aligned(content.size) - content.size))
    (folder / _OFFSETS).write_text(json.dumps(offsets))


def _lay_out(
    tensors: Sequence[Tensor], offsets: dict[str, int], known: dict[Tensor, str]
) -> Iterator[_Piece]:
    """Each distinct tensor in turn. It fills in `offsets`, and the digests in `known`."""
    end = 0
    for tensor in tensors:
        content = tensor.compute()
        known[tensor] = digest = digests.digest(content.data)
        if digest not in offsets:
            offsets[digest] = end
            yield end, content
            end += aligned(content.size)
