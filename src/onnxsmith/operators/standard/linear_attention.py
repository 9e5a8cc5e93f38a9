"""Linear attention: a recurrence on one matrix for each head."""

from __future__ import annotations

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.composites import repeat_heads
from onnxsmith.core.control import Iteration, loop
from onnxsmith.core.dtypes import FLOAT32
from onnxsmith.core.tensor import Tensor, as_tensor
from onnxsmith.errors import ModelError
from onnxsmith.operators.arguments import expect_word
from onnxsmith.operators.registry import operator
from onnxsmith.operators.standard.heads import merge_heads, split_heads


@operator("LinearAttention")
def linear_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    chunk_size: int,
    kv_num_heads: int,
    q_num_heads: int,
    scale: float,
    update_rule: str,
    v_num_heads: int = 0,
    outputs: int,
) -> list[Tensor]:
    expect_word("update_rule", update_rule, "linear", "gated", "delta", "gated_delta")
    for name, given, word in ("decay", decay, "gated"), ("beta", beta, "delta"):
        if (given is not None) != (word in update_rule):
            raise ModelError(
                f"the rule {update_rule!r} {'needs' if given is None else 'takes no'} {name}"
            )
    if v_num_heads and q_num_heads != kv_num_heads:
        raise ModelError("with v_num_heads, q_num_heads and kv_num_heads must be equal")
    heads, dtype = v_num_heads or kv_num_heads, query.dtype
    readers = v_num_heads or q_num_heads
    query = repeat_heads(split_heads(query.cast(FLOAT32), q_num_heads), readers)
    batch, _, length, depth = query.shape
    key = repeat_heads(split_heads(key.cast(FLOAT32), kv_num_heads), heads)
    key = ops.with_shape(key, [batch, heads, length, depth], "the key")
    value = split_heads(value.cast(FLOAT32), heads)
    width = value.shape[3]
    value = ops.with_shape(value, [batch, heads, length, width], "the value")
    ops.require(shapes.eq(readers % heads, 0), f"{heads} key heads cannot serve {readers} heads")
    query = query.reshape([batch, heads, readers // heads, length, depth])
    query = query * scale if scale else query / ops.sqrt(as_tensor(depth, FLOAT32))
    if decay is not None:
        decay = ops.exp(split_heads(decay.cast(FLOAT32), heads)).broadcast_to(key.shape)
    if beta is not None:
        beta = beta.cast(FLOAT32).broadcast_to([batch, length, heads]).mT

    def step(time: Tensor, carried: list[Tensor]) -> Iteration:
        def now(x: Tensor) -> Tensor:
            return ops.gather(x, time, axis=2)

        (state,), written = carried, now(value)[:, :, None]
        if decay is not None:
            state = now(decay)[..., None] * state
        if beta is not None:
            written = now(beta)[..., None, None] * (written - now(key)[:, :, None] @ state)
        state = state + now(key)[..., None] * written
        read = (ops.gather(query, time, axis=3) @ state).reshape([batch, readers, width])
        return Iteration([state], [read, state] if outputs > 2 else [read])

    shape = [batch, heads, depth, width]
    past = ops.full(shape, 0, dtype) if past is None else ops.with_shape(past, shape, "past_state")
    (present,), (reads, *history) = loop(step, [past.cast(FLOAT32)], trips=length)
    states = [present, *(every.move_axis(0, 1) for every in history)]
    return [merge_heads(reads.move_axis(0, 2)).cast(dtype), *(s.cast(past.dtype) for s in states)]
