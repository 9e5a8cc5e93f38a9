"""A QDQ model as one that can be trained: its floats are rounded to their codes as it runs."""

from __future__ import annotations

from onnxsmith.core import composites, ops
from onnxsmith.core.builder import current
from onnxsmith.core.dtypes import FLOAT32, INT32, DType, is_integer, limits
from onnxsmith.core.evaluator import static_value
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor, broadcast, emit
from onnxsmith.passes.driver import Replacement, Uses, on
from onnxsmith.passes.quantisers import parameters
from onnxsmith.targets.torch.translator import weight_name


@on(composites.dequantize)
def join_pair(node: Node, uses: Uses) -> Replacement:
    codes = node.inputs[0]
    if codes.kind is not composites.quantize or codes.inputs[0].dtype != FLOAT32:
        return None
    if not _has_fixed_grid(node, codes.dtype) or codes.params["axis"] is not None:
        return None
    grids = ([x.cast(FLOAT32).node for x in parameters(end)] for end in (node, codes))
    return _rounded(Tensor(codes.inputs[0]), node) if next(grids) == next(grids) else None


@on(composites.dequantize)
def thaw_bias(node: Node, uses: Uses) -> Replacement:
    """Its steps are too fine to matter."""
    return _thawed(node) if node.static and node.inputs[0].dtype == INT32 else None


@on(composites.conv, composites.conv_transpose, "matmul")
def thaw_weight(node: Node, uses: Uses) -> Replacement:
    x, operand, *bias = node.inputs
    weight = operand.inputs[0] if operand.op == "transpose" else operand
    if node.static or not weight.static or weight.kind is not composites.dequantize:
        return None
    if not _has_fixed_grid(weight, weight.inputs[0].dtype):
        return None
    rounded = _rounded(_thawed(weight), weight)
    if weight is not operand:
        rounded = rounded.transpose(operand.params["order"])
    return emit(node.primitive, x, rounded, *bias, **node.params)


def _has_fixed_grid(dequantize: Node, codes: DType) -> bool:
    """Weights in blocks stay codes: as floats, those of a language model would not fit."""
    is_known = all(parameter.static for parameter in dequantize.inputs[1:])
    if not is_known or dequantize.params["axis"] is not None or 0 in dequantize.shape:
        return False
    return (
        is_integer(codes) and codes.itemsize <= 2 and bool(static_value(dequantize.inputs[1]).all())
    )


def _rounded(x: Tensor, dequantize: Node) -> Tensor:
    scale, zero = broadcast(*(each.cast(FLOAT32) for each in parameters(dequantize)))
    if scale.rank:
        scale, zero = (each.unsqueeze(*range(x.rank - each.rank)) for each in (scale, zero))
    low, high = limits(dequantize.inputs[0].dtype)
    return composites.fake_quantize(x, scale, zero, low=int(low), high=int(high))


def _thawed(node: Node) -> Tensor:
    """A float weight with the node's value. All its readers get the same one."""
    memo, name = current().memo, weight_name(node.inputs[0]).removesuffix("_quantized")
    if (key := ("thawed", node)) not in memo:
        memo[key] = ops.weight(name, FLOAT32, node.shape, lambda: static_value(node))
    weight: Tensor = memo[key]
    return weight


RULES = [join_pair, thaw_bias, thaw_weight]
