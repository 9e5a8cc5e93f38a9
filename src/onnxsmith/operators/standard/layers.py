"""Softmax and its kin, GELU, gated units and dropout."""

from __future__ import annotations

from onnxsmith import shapes
from onnxsmith.core import composites, ops
from onnxsmith.core.control import cond
from onnxsmith.core.dtypes import BOOL, FLOAT32
from onnxsmith.core.tensor import Tensor, as_tensor
from onnxsmith.operators.arguments import expect_word
from onnxsmith.operators.registry import operator
from onnxsmith.operators.standard.nonlinearities import swish
from onnxsmith.operators.standard.randomness import draw


@operator("Softmax")
def softmax(x: Tensor, *, axis: int) -> Tensor:
    return composites.softmax(x, axis=x.axis(axis))


@operator("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int) -> Tensor:
    return composites.log_softmax(x, axis=x.axis(axis))


@operator("Hardmax")
def hardmax(x: Tensor, *, axis: int) -> Tensor:
    axis = x.axis(axis)
    # An empty axis has no greatest element, but its result is simply empty.
    spare = [shapes.maximum(1 - size, 0) if i == axis else 0 for i, size in enumerate(x.shape)]
    winner = ops.argmax(ops.pad(x, [0] * x.rank, spare), axis, keepdims=True)
    return (ops.positions(x.shape, axis) == winner).cast(x.dtype)


@operator("Gelu")
def gelu(x: Tensor, *, approximate: str) -> Tensor:
    expect_word("approximate", approximate, "none", "tanh")
    return composites.gelu(x, approximate=approximate == "tanh")


@operator("Dropout")
def dropout(
    x: Tensor,
    ratio: Tensor | None = None,
    training_mode: Tensor | None = None,
    *,
    seed: int | None = None,
    outputs: int,
) -> list[Tensor]:
    def infer() -> list[Tensor]:
        return [x, ops.full(x.shape, True, BOOL)][:outputs]

    def train() -> list[Tensor]:
        share = as_tensor(0.5 if ratio is None else ratio.reshape([]))
        kept = draw(x.shape, "uniform", seed) >= share.cast(FLOAT32)
        return [x * kept.cast(x.dtype) / (1 - share.cast(x.dtype)), kept][:outputs]

    return infer() if training_mode is None else cond(training_mode, train, infer)


@operator("GeGLU")
def geglu(gate: Tensor, value: Tensor, *, approximate: str) -> Tensor:
    return gelu(gate, approximate=approximate) * ops.with_shape(value, gate.shape, "input B")


@operator("SwiGLU")
def swiglu(gate: Tensor, value: Tensor, *, alpha: float) -> Tensor:
    return swish(gate, alpha=alpha) * ops.with_shape(value, gate.shape, "input B")
