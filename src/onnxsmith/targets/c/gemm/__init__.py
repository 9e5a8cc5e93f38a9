"""The microkernels of the GEMM driver, `gemm.c`.

Each is a C file that defines a `smith_microkernel`, a header that says how its weights lie, a
module beside them whose `pack` lays them so, and a row of `MICROKERNELS`. They are named as
XNNPACK's are: by the type of the activations, that of the weights if it differs, and the operation.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

from onnxsmith.core.dtypes import FLOAT32, FLOAT64, INT8, INT16, UINT8, DType
from onnxsmith.targets.c.gemm import (
    f32_gemm,
    f32_qw_gemm,
    f64_gemm,
    qd16_gemm,
    qd16_qw_gemm,
    qs16_dwconv,
    qs16_gemm,
    qs16_qw8_gemm,
    qu8_gemm_maddubs,
    qx8_gemm,
)
from onnxsmith.targets.c.gemm.operands import Operands, Packed
from onnxsmith.targets.c.target import Target

Operation = Literal["product", "conv", "depthwise"]


class Microkernel(NamedTuple):
    #: Of its files.
    name: str
    operations: tuple[Operation, ...]
    #: Of the activations in memory.
    dtype: DType
    #: It needs one of these among `Target.instructions`; or none, if there are none.
    instructions: tuple[str, ...]
    #: Gives None for weights that it cannot take, or with which a later row is quicker.
    pack: Callable[[Operands, Target], Packed | None]
    #: What a profile puts before the operation.
    prefix: str = ""


_ANY: tuple[Operation, ...] = "product", "conv"
_NARROW = qd16_gemm.INSTRUCTIONS

#: In order of preference.
MICROKERNELS = (
    Microkernel("qd16_gemm", _ANY, FLOAT32, _NARROW, qd16_gemm.pack, "fast_"),
    Microkernel("qd16_qw_gemm", ("product",), FLOAT32, _NARROW, qd16_qw_gemm.pack, "fast_"),
    Microkernel("f32_qw_gemm", ("product",), FLOAT32, (), f32_qw_gemm.pack, "compressed_"),
    Microkernel("f32_gemm", _ANY, FLOAT32, (), f32_gemm.pack),
    Microkernel("f64_gemm", ("product",), FLOAT64, (), f64_gemm.pack),
    Microkernel(
        "qu8_gemm_maddubs", _ANY, UINT8, ("saturating bytes",), qu8_gemm_maddubs.pack, "integer_"
    ),
    Microkernel("qx8_gemm", _ANY, UINT8, ("unsigned bytes",), qx8_gemm.pack, "integer_"),
    Microkernel("qx8_gemm", _ANY, INT8, ("signed bytes",), qx8_gemm.pack, "integer_"),
    Microkernel("qs16_qw8_gemm", _ANY, INT16, ("widened pairs",), qs16_qw8_gemm.pack, "integer_"),
    Microkernel("qs16_gemm", _ANY, INT16, (), qs16_gemm.pack, "integer_"),
    Microkernel("qs16_dwconv", ("depthwise",), INT16, (), qs16_dwconv.pack, "integer_"),
)


class Choice(NamedTuple):
    microkernel: Microkernel
    operation: Operation
    packed: Packed


def choose(operation: Operation, dtype: DType, operands: Operands, target: Target) -> Choice | None:
    """The first microkernel that takes these operands on this machine, with its weights."""
    for row in MICROKERNELS:
        runs = not row.instructions or not target.instructions.isdisjoint(row.instructions)
        suits = runs and operation in row.operations and dtype == row.dtype
        if suits and (packed := row.pack(operands, target)):
            return Choice(row, operation, packed)
    return None
