"""Rewrites after which every composite that is left has a form in torch."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

from onnxsmith.core import composites, ops
from onnxsmith.core.composite import Composite
from onnxsmith.core.dtypes import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT64,
    DType,
    is_float,
    is_narrow_float,
)
from onnxsmith.core.graph import Graph, Node
from onnxsmith.core.primitives import VIEWS, identity
from onnxsmith.core.tensor import Tensor, as_tensor, emit
from onnxsmith.passes import algebra, recognise, views
from onnxsmith.passes.driver import Replacement, Uses, on, rewrite
from onnxsmith.passes.patterns import unbroadcast
from onnxsmith.passes.quantised import holds_codes
from onnxsmith.passes.quantisers import open_quantisers
from onnxsmith.targets.torch import fake_quantisation
from onnxsmith.targets.torch.dtypes import can_compute, can_store
from onnxsmith.targets.torch.layers import has_form, is_symmetric, pads_itself

#: These take any type that torch can store.
TYPE_BLIND = VIEWS | {"cast", "bitcast", "concat", "input", "item", "if", "loop", "host"}
#: These give the same bits for signed and for unsigned integers.
_SIGN_BLIND = {"add", "sub", "mul", "neg", "not", "and", "or", "xor", "shl", "eq", "where"}
_SIGN_BLIND |= {"gather", "pad", "matmul"}
#: In half precision torch rounds parts of these, and so loses more than the last digit.
_ROUND_EARLY = {composites.log_softmax, composites.instance_norm}


def lower(graph: Graph) -> Graph:
    rules = [
        skip_empty,
        widen,
        widen_sum,
        pad_first,
        cut_afterwards,
        split_affine,
        spell_out_mask,
        open_composite,
    ]
    graph = recognise(graph)
    if any(node.kind is composites.dequantize for node in graph.walk()):
        graph = rewrite(graph, fake_quantisation.RULES)
    return rewrite(open_quantisers(graph), [*rules, algebra.drop_neutral, views.merge_views])


def _call(node: Node, inputs: Iterable[Tensor], **changes: Any) -> Any:
    """The node's operation on other operands."""
    params = dict(node.params) | changes
    if isinstance(node.primitive, Composite):
        return node.primitive.function(*inputs, **params)
    return emit(node.primitive, *inputs, **params)


def _in_type(node: Node, dtype: DType, function: Callable[[list[Tensor]], Any]) -> Replacement:
    """Compute in `dtype` what the node computes in its own type."""
    narrow = node.inputs[1 if node.op == "where" else 0].dtype
    results = function(
        [Tensor(x).cast(dtype) if x.dtype == narrow else Tensor(x) for x in node.inputs]
    )
    if isinstance(results, tuple):
        return tuple(x.cast(type.dtype) for x, type in zip(results, node.result_types))
    return results.cast(node.dtype)  # type: ignore[no-any-return]


def widen(node: Node, uses: Uses) -> Replacement:
    """Where torch has no kernel for a type, or none for every device, use a type that holds it."""
    if not node.inputs or node.op in TYPE_BLIND:
        return None
    dtype = node.inputs[1 if node.op == "where" else 0].dtype
    if not is_float(dtype) and _is_exact_in_float64(node):
        return _in_type(node, FLOAT64, lambda inputs: _call(node, inputs))
    if is_narrow_float(dtype) and node.kind in _ROUND_EARLY:
        return _in_type(node, FLOAT32, lambda inputs: _call(node, inputs))
    if can_compute(dtype) or not can_store(dtype):
        return None
    if dtype == UINT64 and node.op not in _SIGN_BLIND and node.params.get("combine") != "add":
        return None
    return _in_type(node, FLOAT32 if is_float(dtype) else INT64, lambda x: _call(node, x))


@on("log", "sqrt")
def widen_sum(node: Node, uses: Uses) -> Replacement:
    """A sum may overflow half precision although its logarithm or its root does not."""
    (source,) = node.inputs
    total = source.inputs[0] if source.op == "reshape" else source
    if not is_narrow_float(node.dtype) or total.op != "reduce" or total.params["combine"] != "add":
        return None
    (terms,) = total.inputs
    wide = Tensor(terms).cast(FLOAT32)
    if terms.op == "mul":
        wide = _call(terms, [Tensor(x).cast(FLOAT32) for x in terms.inputs])
    result: Tensor = _call(node, [_call(total, [wide]).reshape(node.shape)])
    return result.cast(node.dtype)


@on(
    composites.conv,
    composites.conv_transpose,
    composites.pool,
    composites.average_pool,
    composites.resize,
)
def skip_empty(node: Node, uses: Uses) -> Replacement:
    """torch refuses to compute an image without pixels."""
    return ops.full(node.shape, 0, node.dtype) if 0 in node.shape else None


def _is_exact_in_float64(node: Node) -> bool:
    if node.kind is composites.pool:
        return node.params["combine"] == "max" and node.dtype.itemsize == 1
    if node.kind not in ("matmul", composites.conv) or node.dtype != INT32:
        return False
    return all(map(holds_codes, node.inputs[:2]))


@on(composites.conv, composites.pool)
def pad_first(node: Node, uses: Uses) -> Replacement:
    """torch's layers pad both sides alike."""
    if pads_itself(node):
        return None
    x, *others = map(Tensor, node.inputs)
    fill = identity(node.params.get("combine", "add"), x.dtype)
    x = ops.pad(x, [0, 0, *node.params["before"]], [0, 0, *node.params["after"]], fill)
    none = (0,) * (x.rank - 2)
    return ops.with_shape(_call(node, [x, *others], before=none, after=none), node.shape)


@on(composites.conv_transpose)
def cut_afterwards(node: Node, uses: Uses) -> Replacement:
    """Cuts that `padding` and `output_padding` cannot express."""
    if is_symmetric(node):
        return None
    x, weight, *bias = map(Tensor, node.inputs)
    none = (0,) * (x.rank - 2)
    before, after = ([0, 0, *(-n for n in node.params[side])] for side in ("before", "after"))
    result = ops.pad(_call(node, [x, weight], before=none, after=none), before, after)
    if bias:
        result += bias[0].unsqueeze(*range(1, x.rank - 1))
    return ops.with_shape(result, node.shape)


@on(composites.layer_norm, composites.rms_norm)
def split_affine(node: Node, uses: Uses) -> Replacement:
    """torch wants a scale and a bias of exactly the normalised shape."""
    x, *affine = map(Tensor, node.inputs)
    if all(part.shape == x.shape[node.params["axis"] :] for part in affine):
        return None
    result: Tensor = _call(node, [x]) * affine[0].broadcast_to(x.shape)
    return result + affine[1].broadcast_to(x.shape) if affine[1:] else result


@on(composites.attention)
def spell_out_mask(node: Node, uses: Uses) -> Replacement:
    """`is_causal` knows no offset and no second mask, and a mask needs at least two axes."""
    query, key, value, *masks = map(Tensor, node.inputs)
    offset = node.params["causal_offset"]
    if node.params["fills"]:
        return None
    if len(masks) > 1:
        return _call(node, [query, key, value, sum(masks[1:], masks[0])])  # type: ignore[no-any-return]
    if offset is not None and (masks or offset != 0):
        visible = ops.iota(key.shape[2]) <= ops.iota(query.shape[2])[:, None] + offset
        mask = ops.where(visible, masks[0] if masks else as_tensor(0, query.dtype), -math.inf)
    elif masks and masks[0].rank < 2:
        mask = Tensor(unbroadcast(masks[0].node)).reshape([1, -1])
    else:
        return None
    return _call(node, [query, key, value, mask], causal_offset=None)  # type: ignore[no-any-return]


def open_composite(node: Node, uses: Uses) -> Replacement:
    if not isinstance(node.primitive, Composite) or has_form(node):
        return None
    expand = node.primitive.expand
    if is_narrow_float(node.inputs[0].dtype):  # torch would round after every step of the body.
        return _in_type(node, FLOAT32, lambda inputs: expand(*inputs, **node.params))
    return composites.inline(node)
