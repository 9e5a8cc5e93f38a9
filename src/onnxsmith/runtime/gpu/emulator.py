"""A device that is Triton's interpreter on CPU tensors, and stricter than a GPU.

Blocks run in a shuffled order, and `memory` checks each access. New memory and the lanes that a
mask hides hold NaN. A captured graph is a list of the launches, which are made again as they were.
"""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from onnxsmith.errors import ResourceError
from onnxsmith.runtime.gpu import interpreter
from onnxsmith.runtime.gpu.device import Launch, plain_modes
from onnxsmith.runtime.gpu.memory import POISON
from onnxsmith.runtime.gpu.tiles import Tiling

#: The interpreter's time goes by blocks, so a launch of more than these gets larger ones.
_MOST_BLOCKS, _LARGEST_TILE = 8, 1 << 16


class Emulator:
    place = torch.device("cpu")
    memory = 1 << 36

    def __init__(self) -> None:
        self._turn = threading.RLock()
        self._shuffler = random.Random(0)
        self._captured: list[Callable[[], object]] | None = None

    @contextmanager
    def turn(self, fast: bool) -> Iterator[None]:
        with self._turn, plain_modes("cpu"), interpreter.installed():
            yield

    def allocate(self, size: int) -> torch.Tensor:
        try:
            return torch.full([size], POISON, dtype=torch.uint8, device=self.place)
        except RuntimeError:
            raise ResourceError(f"not enough memory for a tensor of {size} bytes") from None

    def launch(self, launch: Launch) -> None:
        tiling = _widened(launch.tiling)
        order = self._shuffler.sample(range(tiling.blocks), tiling.blocks)
        self.call(partial(interpreter.run, launch._replace(tiling=tiling), order))

    def call(self, function: Callable[[], object]) -> None:
        if self._captured is None:
            function()
        else:
            self._captured.append(function)

    def compute(self, function: Callable[[], torch.Tensor]) -> torch.Tensor:
        result = function()
        if self._captured is not None:
            self._captured.append(lambda: result.copy_(function()))
        return result

    def capture(self, work: Callable[[], object]) -> Callable[[], None]:
        self._captured = steps = list[Callable[[], object]]()
        try:
            work()
        finally:
            self._captured = None

        def replay() -> None:
            for step in steps:
                step()

        return replay

    def signal(self) -> None:
        pass

    def fetch(self, tensor: torch.Tensor) -> list[Any]:
        return tensor.tolist()

    def hand_over(self, tensor: torch.Tensor) -> None:
        pass

    def stopwatch(self) -> Callable[[], Callable[[], float]]:
        start = time.perf_counter()
        return lambda: partial(float, time.perf_counter() - start)


def _widened(tiling: Tiling) -> Tiling:
    sizes = dict(tiling.sizes)
    tiling = tiling._replace(sizes=sizes)
    for name, size in tiling.covers.items():
        others = max((other for key, other in sizes.items() if key != name), default=1)
        while tiling.blocks > _MOST_BLOCKS and sizes[name] < min(size, _LARGEST_TILE // others):
            sizes[name] *= 2
    return tiling
