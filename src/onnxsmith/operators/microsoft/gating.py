"""The gates, norms and mixers that onnxruntime fuses in recent language models."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.composites import rms_norm, widened
from onnxsmith.core.tensor import Tensor, as_tensor
from onnxsmith.errors import ModelError
from onnxsmith.operators.arguments import expect_word
from onnxsmith.operators.microsoft import DOMAIN
from onnxsmith.operators.registry import operator
from onnxsmith.operators.standard.nonlinearities import softplus, swish
from onnxsmith.shapes import Dim


@operator("GatedAdd", domain=DOMAIN)
def gated_add(x: Tensor, y: Tensor, gate: Tensor) -> Tensor:
    gate = ops.with_shape(gate, [*x.shape[:-1], 1], "the gate")
    return x + ops.with_shape(y, x.shape, "input Y") * gate


@operator("ScaledSiLU", domain=DOMAIN)
@widened
def scaled_silu(x: Tensor, scale: Tensor | None = None, *, alpha: float = 1.0) -> Tensor:
    return swish(x * (alpha if scale is None else scale.reshape([])), alpha=1)


@operator("GatedRMSNorm", domain=DOMAIN)
def gated_rms_norm(
    x: Tensor, scale: Tensor, gate: Tensor, *, activation: str = "silu", epsilon: float = 1e-5
) -> Tensor:
    expect_word("activation", activation, "silu", "swish", "sigmoid")
    gate = ops.with_shape(gate, x.shape, "the gate")
    y = _normalised(_in_branches(x, x.shape[-1] // scale.size), scale, epsilon).reshape(x.shape)
    return y * (ops.sigmoid(gate) if activation == "sigmoid" else swish(gate, alpha=1))


@operator("LinearAttentionGate", domain=DOMAIN)
def linear_attention_gate(
    a: Tensor, dt_bias: Tensor, decay_scale: Tensor, b: Tensor | None = None
) -> list[Tensor]:
    decay = widened(lambda a: decay_scale * softplus(a + dt_bias))(a)
    return [decay] if b is None else [decay, ops.sigmoid(b)]


@operator("EngramGate", domain=DOMAIN)
def engram_gate(
    key: Tensor,
    query: Tensor,
    value: Tensor,
    key_scale: Tensor,
    query_scale: Tensor,
    output_scale: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
) -> list[Tensor]:
    products = _normalised(key, key_scale, epsilon) * _normalised(query, query_scale, epsilon)
    dot = ops.sum(products, -1, keepdims=True) / ops.sqrt(as_tensor(key.shape[-1], key.dtype))
    y = ops.sigmoid(ops.sign(dot) * ops.sqrt(ops.maximum(abs(dot), 1e-6))) * value.unsqueeze(-2)
    return [y] if output_scale is None else [y, _normalised(y, output_scale, epsilon)]


# Hyper-connections keep several residual streams: [..., branches, width], or those two as one axis.


@operator("BranchwiseRMSNorm", domain=DOMAIN)
@widened
def branchwise_rms_norm(
    x: Tensor, scale: Tensor | None = None, *, epsilon: float = 1e-5, num_branches: int = 0
) -> Tensor:
    streams = _in_branches(x, num_branches)
    scale = None if scale is None else scale.reshape([-1, streams.shape[-1]])
    return _normalised(streams, scale, epsilon).reshape(x.shape)


@operator("HyperConnectionPreMix", domain=DOMAIN)
@widened
def pre_mix(
    x: Tensor, gates: Tensor, *, num_branches: int = 0, reduction_scale: float = 1.0
) -> Tensor:
    streams = _in_branches(x, num_branches)
    return ops.sum(streams * _spread(gates, streams), -2) * reduction_scale


@operator("HyperConnectionPostMix", domain=DOMAIN)
@widened
def post_mix(
    x: Tensor, update: Tensor, gates: Tensor, mix: Tensor | None = None, *, num_branches: int = 0
) -> Tensor:
    streams = _in_branches(x, num_branches)
    mixed = streams if mix is None else mix.mT @ streams
    return (mixed + _spread(gates, streams) * update.unsqueeze(-2)).reshape(x.shape)


def _in_branches(x: Tensor, count: Dim) -> Tensor:
    if isinstance(count, int) and count < 0:
        raise ModelError(f"num_branches must not be negative, but is {count}")
    return x if count == 0 else x.reshape([*x.shape[:-1], count, x.shape[-1] // count])


def _spread(gates: Tensor, streams: Tensor) -> Tensor:
    """Gates for each branch, or for each of its features, in the streams' shape."""
    if gates.rank < streams.rank:
        gates = _in_branches(gates, streams.shape[-2])
    return gates.broadcast_to(streams.shape)


def _normalised(x: Tensor, scale: Tensor | None, epsilon: float) -> Tensor:
    return rms_norm(x, scale, axis=x.axis(-1), epsilon=epsilon)
