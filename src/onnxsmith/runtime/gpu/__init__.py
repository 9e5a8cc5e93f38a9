"""Runs a module that `targets.gpu` wrote, through PyTorch and Triton, on a GPU or emulated."""

from __future__ import annotations

from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from onnxsmith.errors import UnsupportedError

if TYPE_CHECKING:
    from onnxsmith.runtime.gpu.device import Device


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


@cache
def _emulator() -> Device:
    from onnxsmith.runtime.gpu.emulator import Emulator

    return Emulator()
