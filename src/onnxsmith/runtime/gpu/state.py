"""A stream's state as tensors on the device, by the description that `schedule/state.py` gives."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from onnxsmith.runtime.gpu.context import Context
from onnxsmith.runtime.gpu.device import Device
from onnxsmith.runtime.gpu.tensors import storage_type
from onnxsmith.runtime.state import Stored, recorded_sizes
from onnxsmith.runtime.streams import Growth


class DeviceState:
    def __init__(self, context: Context, device: Device, description: Mapping[str, Any]) -> None:
        self._context, self._device = context, device
        self.starts: Mapping[str, Sequence[int | str]] = description["starts"]
        self.growth: Growth = description["growth"]
        self._symbols, self._record = description["symbols"], description["record"]
        self._tensors = {name: Stored(*fields) for name, fields in description["tensors"].items()}

    def read(self) -> dict[str, Tensor]:
        """Views, which last until the context is next used."""
        notes, state = self._context.notes, {}
        if not notes.get("resumed"):
            return {}
        sizes = dict(zip(self._symbols, notes["sizes", self._record]))
        with self._device.turn(fast=False):
            for name, stored in self._tensors.items():
                shape = [sizes[n] if isinstance(n, str) else n for n in stored.shape]
                state[name] = self._view(stored, shape)
                if stored.undo:  # The last call may have failed.
                    start, count = notes["sizes", stored.undo[1]]
                    saved = self._context.state(stored.undo[0], state[name].dtype, count)
                    self._context.state(stored.place, saved.dtype, start + count)[start:] = saved
                    notes["sizes", stored.undo[1]] = 0, 0
        return state

    def write(self, state: Mapping[str, Tensor]) -> None:
        """A view from `read` is not copied if only its outermost axis was cut short."""
        sizes, notes, old = recorded_sizes(self._tensors, state), self._context.notes, self.read()
        with self._device.turn(fast=False):
            # All memory comes first, so that a lack of it leaves the state as it was.
            copies = []
            for name, stored in self._tensors.items():
                source = state[name]
                view = self._view(stored, source.shape, old[name].numel() if old else 0)
                if not (view.numel() == 0 or view.is_set_to(source)):
                    copies.append((view, source.clone()))
            notes["resumed"] = 0  # If this is interrupted, no call takes up half of it.
            for view, source in copies:
                view.copy_(source)
        notes |= {("sizes", x.undo[1]): (0, 0) for x in self._tensors.values() if x.undo}
        notes |= {("sizes", self._record): tuple(map(sizes.get, self._symbols)), "resumed": 1}

    def _view(self, stored: Stored, shape: Sequence[int], keep: int = 0) -> Tensor:
        flat = self._context.state(stored.place, storage_type(stored.dtype), math.prod(shape), keep)
        axes = [stored.order.index(axis) for axis in range(len(shape))]
        return flat.view([shape[axis] for axis in stored.order]).permute(axes)
