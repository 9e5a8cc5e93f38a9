"""Linear attention, and the causal convolution before it, as hybrid language models have them."""

from __future__ import annotations

from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT32
from onnxsmith.core.tensor import Tensor, fixed
from onnxsmith.errors import ModelError, UnsupportedError
from onnxsmith.operators.arguments import expect_rank, expect_word
from onnxsmith.operators.microsoft import DOMAIN
from onnxsmith.operators.registry import operator
from onnxsmith.operators.standard.convolution import causal_conv
from onnxsmith.operators.standard.linear_attention import linear_attention
from onnxsmith.operators.standard.nonlinearities import softplus
from onnxsmith.shapes import product

_NO_WINDOW = "a window of earlier states, for speculative decoding, is not supported"


@operator("CausalConvWithState", domain=DOMAIN)
def causal_conv_with_state(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: str = "none",
    channels_last: int = 0,
    dilation: int = 1,
    ndim: int = 1,
    state_window: int = 0,
) -> list[Tensor]:
    if state_window or ndim != 1:
        raise UnsupportedError(_NO_WINDOW if state_window else f"ndim must be 1, not {ndim}")
    if not channels_last:
        return causal_conv(x, w, bias, past, activation=activation, dilation=dilation)
    channels = x.shape[2:]
    past = None if past is None else _joined(past).mT
    results = causal_conv(_joined(x).mT, w, bias, past, activation=activation, dilation=dilation)
    return [y.mT.reshape([y.shape[0], y.shape[2], *channels]) for y in results]


@operator("LinearAttention", domain=DOMAIN)
def linear_attention_operator(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    chunk_size: int = 64,
    kv_num_heads: int,
    q_num_heads: int,
    scale: float = 0.0,
    state_window: int = 0,
    update_rule: str = "gated_delta",
) -> list[Tensor]:
    """Queries and keys may each have fewer heads than the values."""
    if state_window:
        raise UnsupportedError(_NO_WINDOW)
    if min(q_num_heads, kv_num_heads) < 1:
        raise ModelError("q_num_heads and kv_num_heads must be positive")
    depth, readers = query.shape[query.axis(2)] // q_num_heads, max(q_num_heads, kv_num_heads)

    def repeated(x: Tensor, heads: int) -> Tensor:
        have = x.shape[x.axis(2)] // depth
        x = x.reshape([*x.shape[:2], have, 1, depth])
        x = x.broadcast_to([*x.shape[:3], heads // have, depth])
        return x.reshape([*x.shape[:2], heads * depth])

    return linear_attention(
        repeated(query, readers),
        repeated(key, kv_num_heads),
        value,
        past,
        decay if "gated" in update_rule else None,
        beta if "delta" in update_rule else None,
        chunk_size=chunk_size,
        kv_num_heads=kv_num_heads,
        q_num_heads=readers,
        scale=scale,
        update_rule=update_rule,
        v_num_heads=0,
        outputs=2,
    )


@operator("GatedDeltaNet", domain=DOMAIN)
def gated_delta_net(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    boundaries: Tensor | None,
    decay: Tensor | None,
    beta: Tensor | None,
    past: Tensor | None,
    a_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    *,
    beta_activation: str = "none",
    chunk_size: int = 64,
    gate_activation: str = "none",
    gate_lower_bound: float = -5.0,
    qk_l2_norm: int = 0,
    scale: float = 0.0,
    state_update_capacity: int = 0,
    update_rule: str = "gated_delta",
) -> list[Tensor]:
    """The tokens have one axis or two, and the state is [batch, heads, value width, key width]."""
    if boundaries is not None or state_update_capacity:
        raise UnsupportedError("cu_seqlens and state_update_capacity are not supported")
    expect_word("beta_activation", beta_activation, "none", "sigmoid")
    expect_word("gate_activation", gate_activation, "none", "softplus", "qwen", "sigmoid", "kda")
    if past is None:
        if key is None or value is None or query.rank != 4:
            raise ModelError("without initial_state, the size of the batch is not known")
        past = ops.zeros([query.shape[0], *value.shape[2:], query.shape[3]], FLOAT32)
    expect_rank(past, 4, "initial_state")
    batch, heads, width, depth = past.shape
    if key is None or value is None:
        size = (query.shape[-1] - heads * width) // 2
        query, key, value = ops.split(query, [size, size, heads * width], -1)
        query, key = (x.reshape([*x.shape[:-1], size // depth, depth]) for x in (query, key))
    tokens = query.shape[:-2]
    length = tokens[1] if len(tokens) == 2 else tokens[0] // batch

    def by_token(x: Tensor) -> Tensor:
        return x.reshape([batch, length, product(x.shape[len(tokens) :])])

    if qk_l2_norm:
        query, key = (x / ops.sqrt(ops.sum(x * x, -1, keepdims=True) + 1e-12) for x in (query, key))
    if beta is not None:
        beta = by_token(ops.sigmoid(beta) if beta_activation == "sigmoid" else beta)
    if decay is not None:
        decay = by_token(decay).cast(FLOAT32)
    if decay is not None and gate_activation != "none":
        if a_log is None or dt_bias is None:
            raise ModelError(f"the gate activation {gate_activation!r} needs a_log and dt_bias")
        raw = decay.reshape([batch, length, heads, decay.shape[2] // heads])
        raw, rate = raw + dt_bias.reshape([heads, -1]), ops.exp(a_log)[:, None]
        bounded = gate_activation in ("sigmoid", "kda")
        gate = gate_lower_bound * ops.sigmoid(rate * raw) if bounded else -rate * softplus(raw)
        decay = _joined(gate)
    y, state = linear_attention_operator(
        by_token(query),
        by_token(key),
        by_token(value),
        past.mT,
        decay,
        beta,
        kv_num_heads=fixed(heads),
        q_num_heads=fixed(query.shape[-2]),
        scale=scale,
        update_rule=update_rule,
    )
    return [y.reshape([*tokens, heads, width]), state.mT]


def _joined(x: Tensor) -> Tensor:
    """[batch, length, ...] with the other axes as one."""
    return x.reshape([*x.shape[:2], product(x.shape[2:])])
