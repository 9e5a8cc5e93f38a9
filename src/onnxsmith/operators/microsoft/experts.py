"""Mixtures of experts: each token goes through the few perceptrons that its router picks."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

from onnxsmith.core import ops
from onnxsmith.core.composites import gelu, softmax
from onnxsmith.core.dtypes import FLOAT32, INT64
from onnxsmith.core.tensor import Tensor, list_length
from onnxsmith.errors import ModelError, UnsupportedError
from onnxsmith.operators.arguments import choice, expect_rank
from onnxsmith.operators.microsoft import DOMAIN
from onnxsmith.operators.microsoft.blocks import blocked_product, check_bits, unpacked
from onnxsmith.operators.microsoft.fused import biased
from onnxsmith.operators.registry import operator
from onnxsmith.operators.signatures import forward
from onnxsmith.operators.standard.nonlinearities import relu, swish
from onnxsmith.shapes import product

#: One layer of every expert. It takes some rows, and the number of the expert that gets them.
Layer = Callable[[Tensor, int], Tensor]

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": partial(gelu, approximate=True),
    "identity": lambda x: x,
    "relu": relu,
    "silu": partial(swish, alpha=1),
}


@operator("MoE", domain=DOMAIN)
def moe(
    x: Tensor,
    logits: Tensor,
    up: Tensor,
    up_bias: Tensor | None,
    down: Tensor,
    down_bias: Tensor | None = None,
    linear: Tensor | None = None,
    linear_bias: Tensor | None = None,
    *,
    k: int = 1,
    normalize_routing_weights: int = 0,
    **attributes: Any,
) -> Tensor:
    chosen = _route(logits, k)
    shares = _shares(logits, chosen, bool(normalize_routing_weights))
    count = logits.shape[1]

    def layer(weights: Tensor, bias: Tensor | None) -> Layer:
        expect_rank(weights, 3, "the experts' weights")
        ops.common_dim([weights.shape[0], count], "the router and the weights differ in experts")

        def apply(rows: Tensor, expert: int) -> Tensor:
            # Older files state the two sizes in the other order, of the same bytes.
            matrix = weights[expert].reshape([-1, rows.shape[1]])
            return biased(rows @ matrix.mT, None if bias is None else bias[expert])

        return apply

    third = None if linear is None else layer(linear, linear_bias)
    expert = forward(_perceptron, layer(up, up_bias), layer(down, down_bias), third, **attributes)
    return _mix(x, chosen, shares, expert, list_length(count))


@operator("QMoE", domain=DOMAIN)
def quantised_moe(
    x: Tensor,
    logits: Tensor,
    up: Tensor,
    up_scales: Tensor,
    up_bias: Tensor | None,
    down: Tensor,
    down_scales: Tensor,
    down_bias: Tensor | None = None,
    linear: Tensor | None = None,
    linear_scales: Tensor | None = None,
    linear_bias: Tensor | None = None,
    up_zeros: Tensor | None = None,
    down_zeros: Tensor | None = None,
    linear_zeros: Tensor | None = None,
    router_weights: Tensor | None = None,
    *,
    accuracy_level: int = 0,
    block_size: int = 0,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
    k: int = 1,
    normalize_routing_weights: int = 0,
    quant_type: str = "int",
    weights_prepacked: int = -1,
    **attributes: Any,
) -> Tensor:
    """The shapes of the scales say what `block_size` does."""
    if quant_type != "int" or weights_prepacked == 1:
        raise UnsupportedError("weights that are floats, or prepacked for CUDA, are not supported")
    chosen, count = _route(logits, k), logits.shape[1]
    if router_weights is None:
        shares = _shares(logits, chosen, True)
    else:
        shares = ops.take_along_axis(ops.with_shape(router_weights, logits.shape), chosen, 1)
        if normalize_routing_weights:
            total = ops.sum(shares, 1, keepdims=True)
            shares = ops.where(total == 0, 0, shares / total)

    def layer(
        packed: Tensor, scales: Tensor, zeros: Tensor | None, bias: Tensor | None, bits: int
    ) -> Layer:
        check_bits(bits := bits or expert_weight_bits)
        ops.common_dim([packed.shape[0], count], "the router and the weights differ in experts")
        if scales.rank == 2:
            # One block for each column. Its zero points are packed across the columns.
            if zeros is not None:
                zeros = unpacked(zeros, bits)[:, : scales.shape[1], None].cast(x.dtype)
            scales = scales[..., None]
        columns, blocks = scales.shape[1:]

        def apply(rows: Tensor, expert: int) -> Tensor:
            codes = packed[expert].reshape([columns, blocks, rows.shape[1] * bits // (8 * blocks)])
            scale, zero = scales[expert].cast(x.dtype), None if zeros is None else zeros[expert]
            y = blocked_product(rows, codes, scale, zero, bits=bits, rounds=accuracy_level == 4)
            return biased(y, None if bias is None else bias[expert])

        return apply

    first = layer(up, up_scales, up_zeros, up_bias, fc1_expert_weight_bits)
    second = layer(down, down_scales, down_zeros, down_bias, fc2_expert_weight_bits)
    third = None
    if linear is not None:
        if linear_scales is None:
            raise ModelError("fc3_experts_weights needs fc3_scales")
        third = layer(linear, linear_scales, linear_zeros, linear_bias, fc3_expert_weight_bits)
    expert = forward(_perceptron, first, second, third, **attributes)
    return _mix(x, chosen, shares, expert, list_length(count))


@operator("MoEGroupRouter", domain=DOMAIN)
def group_router(
    logits: Tensor,
    bias: Tensor,
    *,
    group_topk: int = 2,
    n_group: int = 1,
    router_sentinel: float = -10000.0,
    top_k: int,
    topk_group: int = 1,
) -> list[Tensor]:
    """DeepSeek's: the best experts of the best groups keep the logarithm of their score."""
    if min(group_topk, n_group, top_k, topk_group) < 1:
        raise ModelError("group_topk, n_group, top_k and topk_group must be positive")
    tokens, count = product(logits.shape[:-1]), logits.shape[logits.axis(-1)]
    scores = ops.sigmoid(logits.reshape([tokens, count]).cast(FLOAT32))
    merits = (scores + bias).reshape([tokens, n_group, count // n_group])
    group_merits = ops.sum(ops.where(_is_among_best(merits, group_topk), merits, 0), 2)
    merits = ops.where(_is_among_best(group_merits, topk_group)[..., None], merits, -math.inf)
    is_chosen = _is_among_best(merits.reshape(scores.shape), top_k)
    routed = ops.where(is_chosen, ops.log(ops.maximum(scores, 1e-20)), router_sentinel)
    return [routed.cast(logits.dtype), scores + bias, scores]


def _is_among_best(x: Tensor, count: int) -> Tensor:
    return ops.argsort(ops.argsort(x, descending=True)) < count


def _route(logits: Tensor, k: int) -> Tensor:
    """Each token's `k` best experts. Of two that are equal, the later wins."""
    expect_rank(logits, 2, "router_probs")
    count = list_length(logits.shape[1])
    if not 1 <= k <= count:
        raise ModelError(f"cannot choose {k} of {count} experts")
    return ops.argsort(logits, 1).narrow(1, count - k, k)


def _shares(logits: Tensor, chosen: Tensor, sum_to_one: bool) -> Tensor:
    if sum_to_one:
        return softmax(ops.take_along_axis(logits, chosen, 1), axis=1)
    return ops.take_along_axis(softmax(logits, axis=1), chosen, 1)


def _perceptron(
    up: Layer,
    down: Layer,
    linear: Layer | None,
    *,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    swiglu_fusion: int = 0,
    swiglu_limit: float | None = None,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
) -> Layer:
    if use_sparse_mixer or swiglu_limit_after_activation:
        raise UnsupportedError(
            "use_sparse_mixer and swiglu_limit_after_activation are not supported"
        )

    def plain(rows: Tensor, expert: int) -> Tensor:
        hidden = choice("activation_type", activation_type, _ACTIVATIONS)(up(rows, expert))
        return down(hidden if linear is None else hidden * linear(rows, expert), expert)

    def swiglu(rows: Tensor, expert: int) -> Tensor:
        gate = up(rows, expert)
        if linear is not None:
            value = linear(rows, expert)
        elif choice("swiglu_fusion", swiglu_fusion, {1: "interleaved", 2: "halves"}) == "halves":
            gate, value = ops.split(gate, [gate.shape[1] // 2] * 2, 1)
        else:
            gate, value = gate[:, ::2], gate[:, 1::2]
        if swiglu_limit is not None:
            gate = ops.minimum(gate, swiglu_limit)
            value = ops.clamp(value, -swiglu_limit, swiglu_limit)
        return down(swish(gate, alpha=activation_alpha) * (value + activation_beta), expert)

    return swiglu if activation_type == "swiglu" else plain


def _mix(x: Tensor, chosen: Tensor, shares: Tensor, expert: Layer, count: int) -> Tensor:
    """Sorts the tokens by expert, so that each has one run of rows and products of its own.

    Its weights are then constants, which a target packs beforehand and reads only if it has rows.
    """
    (tokens, k), width = chosen.shape, x.shape[x.axis(-1)]
    choices = chosen.reshape([tokens * k])
    order = ops.argsort(choices)
    rows = ops.gather(x.reshape([tokens, width]), order / k)
    earlier = ops.sum((choices < ops.iota(count)[1:, None]).cast(INT64), 1)
    runs = pairwise([0, *earlier.dims(low=0), tokens * k])
    results = [expert(rows.narrow(0, a, b - a), number) for number, (a, b) in enumerate(runs)]
    places = ops.scatter(order, ops.iota(tokens * k), order).reshape([tokens, k])
    return ops.sum(ops.gather(ops.concat(results), places) * shares[..., None], 1).reshape(x.shape)
