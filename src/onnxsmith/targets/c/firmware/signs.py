"""Makes every code an int8, which is all that the kernels know.

A uint8 is the int8 that is 128 less, with its top bit flipped. Each quantiser to uint8 becomes one
to int8 and a flip, which then sinks until a zero point absorbs it. Only the model's own uint8
inputs and outputs are really flipped.
"""

from __future__ import annotations

from onnxsmith.core import composites
from onnxsmith.core.composites import dequantize, quantize
from onnxsmith.core.dtypes import FLOAT32, INT8, UINT8
from onnxsmith.core.graph import Node, Primitive, TensorType
from onnxsmith.core.primitives import VIEWS
from onnxsmith.core.tensor import Tensor, as_tensor, emit
from onnxsmith.passes.driver import Replacement, Uses, on

_FLIP = Primitive(
    "flip",
    lambda x: TensorType(INT8 if x.dtype == UINT8 else UINT8, x.shape),
    lambda x: (x.view(UINT8) ^ 128).view(INT8 if x.dtype == UINT8 else UINT8),
    elementwise=True,
)


def signed(codes: Tensor) -> Tensor:
    if codes.dtype == INT8:
        return codes
    return Tensor(codes.node.inputs[0]) if _is_flipped(codes.node) else emit(_FLIP, codes)


def _is_flipped(node: Node) -> bool:
    return node.primitive is _FLIP and node.dtype == UINT8


def _signed_parameters(quantiser: Node) -> tuple[Tensor, Tensor]:
    _, scale, *zero = map(Tensor, quantiser.inputs)
    return scale, (zero[0].cast(FLOAT32) if zero else as_tensor(0, FLOAT32)) - 128


@on(quantize)
def quantize_to_int8(node: Node, uses: Uses) -> Replacement:
    if node.dtype != UINT8:
        return None
    params = {**node.params, "dtype": INT8}
    return emit(_FLIP, quantize(Tensor(node.inputs[0]), *_signed_parameters(node), **params))


@on(dequantize)
def absorb_flip(node: Node, uses: Uses) -> Replacement:
    if not _is_flipped(codes := node.inputs[0]):
        return None
    return dequantize(signed(Tensor(codes)), *_signed_parameters(node), **node.params)


@on(*VIEWS, "concat", "gather", "pad", "reduce", composites.pool)
def sink_flip(node: Node, uses: Uses) -> Replacement:
    """Below what only moves or picks values."""
    picks = node.params.get("combine") in (None, "min", "max")
    count = 1 if node.op == "gather" else len(node.inputs)
    if not picks or not any(map(_is_flipped, node.inputs[:count])):
        return None
    operands = [signed(Tensor(x)) if i < count else Tensor(x) for i, x in enumerate(node.inputs)]
    if node.kind is composites.pool:
        return emit(_FLIP, composites.pool(*operands, **node.params))
    return emit(_FLIP, emit(node.op, *operands, **node.params))


RULES = [quantize_to_int8, absorb_flip, sink_flip]
