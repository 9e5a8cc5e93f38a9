"""The emulator refuses kernels that a GPU would run wrongly, and without a word."""

import pytest
import torch
import triton
import triton.language as tl

from onnxsmith.runtime.gpu import open_device
from onnxsmith.runtime.gpu.device import Launch
from onnxsmith.runtime.gpu.memory import KernelFault
from onnxsmith.runtime.gpu.tiles import Tiling


@triton.jit
def move(source, target, READ: tl.constexpr, WRITE: tl.constexpr, ROWS: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    tl.store(target + WRITE(row), tl.load(source + READ(row)))


def launch(read=lambda row: row, write=lambda row: row, in_place=False):
    memory, device = torch.arange(48.0), open_device(emulated=True)
    source, target = memory[16:32], memory[16:32] if in_place else memory[32:]
    tiling = Tiling({"ROWS": 4}, {"ROWS": 16})
    with device.turn(fast=False):
        device.launch(Launch(move, tiling, (source, target), {"READ": read, "WRITE": write}))
    return target.tolist()


def test_a_sound_kernel_runs():
    assert launch(read=lambda row: 15 - row) == list(range(31, 15, -1))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"read": lambda row: row + 1}, "reads element 16 of tensor 0, which has 16"),
        ({"write": lambda row: row - 1}, "writes element -1 of tensor 1"),
        ({"write": lambda row: row % 4}, "writes what another block wrote"),
        ({"write": lambda row: row // 2 * 2}, "twice at once"),
        ({"read": lambda row: 15 - row, "in_place": True}, "reads what another block wrote"),
    ],
)
def test_a_fault_is_found(fault, message):
    with pytest.raises(KernelFault, match=message):
        launch(**fault)


def test_triton_is_left_as_it_was():
    before = tl.load, tl.core.reduce, tl.tensor.__add__, type(move).__call__
    launch()
    assert (tl.load, tl.core.reduce, tl.tensor.__add__, type(move).__call__) == before
