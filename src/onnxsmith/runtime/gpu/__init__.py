"""Runs a module that `targets.gpu` wrote, through PyTorch and Triton, on a GPU or emulated."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from onnxsmith.errors import UnsupportedError

if TYPE_CHECKING:
    from onnxsmith.runtime.gpu.device import Device

#: NVIDIA's, AMD's, and that of Linux under Windows.
_DRIVERS = "/dev/nvidiactl", "/dev/kfd", "/dev/dxg"


def open_device(emulated: bool) -> Device:
    """PyTorch's current GPU, or the emulator."""
    if missing := [name for name in ("torch", "triton") if find_spec(name) is None]:
        raise UnsupportedError(
            f"the GPU targets need {' and '.join(missing)}: pip install 'onnxsmith[gpu]'"
        )
    if emulated:
        return _emulator()
    from onnxsmith.runtime.gpu import cuda

    return cuda.current_device()


def has_device() -> bool:
    """Where there is no driver, this does not take the seconds that PyTorch's import does."""
    with suppress(UnsupportedError):
        return any(map(os.path.exists, _DRIVERS)) and bool(open_device(emulated=False))
    return False


@cache
def _emulator() -> Device:
    from onnxsmith.runtime.gpu.emulator import Emulator

    return Emulator()
