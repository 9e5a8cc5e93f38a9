"""Calibration samples, which are read one at a time, as often as needed."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np

from onnxsmith.core.dtypes import is_float
from onnxsmith.engine.feeds import check_names, normalise
from onnxsmith.errors import InputError
from onnxsmith.runtime.ports import Port
from onnxsmith.verbs.arrays import read_inputs

Feeds: TypeAlias = Mapping[str, Any]
Place: TypeAlias = str | os.PathLike[str]
#: A file or a folder, or any number of those and of feeds.
Samples: TypeAlias = Place | Iterable[Place | Feeds]

_SUFFIXES = ".npz", ".npy", ".pb"
#: Every eighth sample is kept out of the calibration, up to so many.
_EVERY, _MOST_HELD_OUT = 8, 16


class Sample(NamedTuple):
    label: str
    load: Callable[[], Feeds]

    @contextmanager
    def opened(self) -> Iterator[Feeds]:
        """An error in the input is this sample's."""
        try:
            yield self.load()
        except InputError as error:
            raise (
                error if self.label in str(error) else InputError(f"{self.label}: {error}")
            ) from None


def gather_samples(
    given: Samples, ports: Sequence[Port], defaults: Sequence[str], spool: IO[bytes]
) -> list[Sample]:
    """Checks them all. Feeds from anything but a list go to `spool`, an empty file of our own."""
    items: Any = [given] if isinstance(given, str | os.PathLike | Mapping) else given
    if not isinstance(items, Iterable):
        raise InputError(f"samples must be files, a folder or feeds, not {type(given).__name__}")
    check = partial(_checked, ports=ports, defaults=defaults)
    samples = []
    for index, item in enumerate(items):
        if isinstance(item, str | os.PathLike):
            types = {port.name: port.dtype for port in ports}
            found = [
                Sample(str(path), partial(read_inputs, [str(path)], types)) for path in _files(item)
            ]
        else:
            found = [Sample(f"sample {index}", partial(_same, item))]
        for sample in found:
            with sample.opened() as feeds:
                checked = check(feeds)
            if feeds is item and not isinstance(items, list | tuple):
                sample = sample._replace(load=partial(_unspool, spool, spool.tell()))
                pickle.dump(checked, spool)
            samples.append(sample)
    if not samples:
        raise InputError("there are no samples")
    return samples


def hold_out(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Those to calibrate on, and those to measure on. A single sample has to do for both."""
    step = max(_EVERY, len(samples) // _MOST_HELD_OUT)
    held = range(len(samples))[::-step][:_MOST_HELD_OUT]
    rest = [sample for at, sample in enumerate(samples) if at not in held]
    return rest or list(samples), [samples[at] for at in held]


def _files(place: Place) -> list[Path]:
    if not (path := Path(place)).is_dir():
        return [path]
    files = sorted(file for file in path.iterdir() if file.suffix.lower() in _SUFFIXES)
    if not (files := [file for file in files if not file.name.startswith(".")]):
        raise InputError(f"{path} holds no samples: no file in it ends in {', '.join(_SUFFIXES)}")
    return files


def _checked(feeds: Feeds, ports: Sequence[Port], defaults: Sequence[str]) -> Feeds:
    check_names(feeds, ports, defaults)
    arrays = {port.name: normalise(port, feeds[port.name]) for port in ports if port.name in feeds}
    for name, x in arrays.items():
        if not isinstance(x, np.ndarray) or not is_float(x.dtype):
            continue
        if np.isnan(x).any():
            raise InputError(f"input {name!r} holds NaN")
        if np.isposinf(x).any():  # A mask may hold the negative one.
            raise InputError(f"input {name!r} holds an infinity")
    return {**feeds, **arrays}


def _same(feeds: Feeds) -> Feeds:
    return feeds


def _unspool(spool: IO[bytes], offset: int) -> Feeds:
    spool.seek(offset)
    feeds: Feeds = pickle.load(spool)
    return feeds
