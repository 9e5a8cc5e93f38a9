"""Composites and products by weights, as torch's layers and functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnxsmith import shapes
from onnxsmith.core import composites
from onnxsmith.core.dtypes import FLOAT32, Array, is_float
from onnxsmith.core.graph import Kind, Node, ancestors
from onnxsmith.core.primitives import VIEWS
from onnxsmith.core.tensor import fixed
from onnxsmith.passes.patterns import Op, Pattern, along, number, operand_orders
from onnxsmith.targets.torch.dtypes import can_compute
from onnxsmith.targets.torch.interpolation import interpolation
from onnxsmith.targets.torch.names import weight_path
from onnxsmith.targets.torch.syntax import Member, Operand, Stored, call, method, raw, subscript
from onnxsmith.targets.torch.translator import (
    RULES,
    Translator,
    idiom,
    shortest,
    translates,
    weight_name,
)

#: The arguments of torch's layers that go without saying.
_DEFAULTS = {"stride": 1, "padding": 0, "output_padding": 0, "dilation": 1, "groups": 1}
_DEFAULTS |= {"bias": True, "eps": 1e-5, "affine": None, "dtype": FLOAT32}  # type: ignore[dict-item]
_QUANTIZER_DEFAULTS = {"codes": (-128, 127), "scales": ()}


def has_form(node: Node) -> bool:
    """Whether torch has a layer or a function for a composite, with these operands."""
    if node.kind not in RULES or not is_float(node.inputs[0].dtype):
        return False
    return _CONDITIONS.get(node.kind, lambda node: True)(node)


def _is_stored(*nodes: Node) -> bool:
    """Whether a layer can own these: they are weights or constants, at most rearranged."""
    return all(node.static for node in nodes) and all(
        x.op in VIEWS | {"weight", "constant"} and is_float(x.dtype) and can_compute(x.dtype)
        for x in ancestors(nodes)
    )


def _is_weight(node: Node) -> bool:
    """The same for a product's or a convolution's weight, which its layer may round."""
    return _is_stored(node.inputs[0] if node.kind is composites.fake_quantize else node)


def _quantizer(node: Node, arrange: Callable[[Array], Array] = np.copy) -> Member:
    """Its buffers are copies, which are never tied to a parameter."""
    _, scale, zero = node.inputs
    sizes = arrange(np.empty(tuple(map(fixed, scale.shape)))).shape
    arguments = {"codes": (node.params["low"], node.params["high"]), "scales": sizes}
    tensors = {"scale": Stored(scale, arrange), "zero_point": Stored(zero, arrange)}
    return Member("FakeQuantize", arguments, _QUANTIZER_DEFAULTS, tensors, "quantizer")


@translates(composites.fake_quantize)
def fake_quantize(t: Translator, node: Node) -> Operand:
    return call(_quantizer(node), t.tensor(node.inputs[0]))


def _layer(kind: str, name: str, tensors: dict[str, Stored], **arguments: Any) -> Member:
    weight = tensors.get("weight")
    if weight is not None and weight.node.kind is composites.fake_quantize:
        quantizer = _quantizer(weight.node, weight.arrange or np.copy)
        tensors = tensors | {"weight": weight._replace(node=weight.node.inputs[0])}
        layer = _layer(kind.replace("nn.", "Quantized"), name, tensors, **arguments)
        layer.tensors |= {f"weight_quantizer.{key}": x for key, x in quantizer.tensors.items()}
        layer.arguments |= quantizer.arguments
        layer.defaults = layer.defaults | quantizer.defaults
        return layer
    homes = (weight_path(weight_name(stored.node), of_layer=True) for stored in tensors.values())
    home = next(filter(None, homes), ())
    arguments["dtype"] = next(iter(tensors.values())).node.dtype
    defaults = _DEFAULTS | {"eps": None} if kind == "nn.RMSNorm" else _DEFAULTS
    return Member(kind, arguments, defaults, tensors, home[-1] if home else name, home)


def _weight_and_bias(nodes: Sequence[Node]) -> dict[str, Stored]:
    return dict(zip(["weight", "bias"], map(Stored, nodes)))


def _uniform(values: Sequence[Any]) -> Any:
    return values[0] if len(set(values)) == 1 else tuple(values)


def _unless_default(**arguments: Any) -> dict[str, Any]:
    return {key: value for key, value in arguments.items() if value != _DEFAULTS.get(key)}


# Linear layers and embeddings.


@idiom("matmul", "add")
def linear(t: Translator, node: Node) -> Operand | None:
    if node.op == "matmul":
        return _linear(t, node, None)
    for product, other in operand_orders(node):
        if product.op == "matmul" and t.is_private(product):
            bias = along(other, len(node.shape) - 1, node.shape)
            if bias is not None and bias.shape[-1:] == node.shape[-1:] and _is_stored(bias):
                return _linear(t, product, bias)
    return None


def _linear(t: Translator, product: Node, bias: Node | None) -> Operand | None:
    x, matrix = product.inputs
    if len(matrix.shape) != 2 or not _is_weight(
        matrix.inputs[0] if matrix.op == "transpose" else matrix
    ):
        return None
    if matrix.op == "transpose":
        tensors = {"weight": Stored(matrix.inputs[0])}
    elif all(n.op == "matmul" and n.inputs[0] is not matrix for n in t.graph.readers[matrix]):
        tensors = {"weight": Stored(matrix, np.transpose)}
    else:  # A transposed copy could not stay tied to the weight that the others read.
        return None
    if bias is not None:
        tensors["bias"] = Stored(bias, None if len(bias.shape) == 1 else np.ravel)
    sizes = dict(zip(["in_features", "out_features"], matrix.shape))
    return call(_layer("nn.Linear", "linear", tensors, **sizes, bias=bias is not None), t.tensor(x))


@idiom("gather")
def embedding(t: Translator, node: Node) -> Operand | None:
    table, *indices = node.inputs
    if table.op != "weight" or len(table.shape) != 2 or not _is_stored(table):
        return None
    if node.params["axis"] or len(indices) > 1 or not indices[0].shape:
        return None
    sizes = dict(zip(["num_embeddings", "embedding_dim"], table.shape))
    layer = _layer("Embedding", "embedding", _weight_and_bias([table]), **sizes)
    return call(layer, t.tensor(indices[0]))


# Windows.


def _is_image(node: Node) -> bool:
    return 3 <= len(node.shape) <= 5


def is_symmetric(node: Node) -> bool:
    """Whether `padding`, and a transposed convolution's `output_padding`, can give the pads."""
    before, after = node.params["before"], node.params["after"]
    if not all(isinstance(count, int) for count in before + after) or min(before, default=0) < 0:
        return False
    if node.kind is not composites.conv_transpose:
        return bool(before == after)
    return all(0 <= a - b < stride for a, b, stride in zip(before, after, node.params["strides"]))


def pads_itself(node: Node) -> bool:
    if not is_symmetric(node):
        return False
    pads = node.params["before"]
    if node.kind is composites.conv or not any(pads):
        return True
    # avg_pool3d compares the kernel with the size before padding.
    is_fussy = len(pads) == 3 and node.params.get("combine") != "max"
    return not is_fussy and all(2 * pad <= n for pad, n in zip(pads, node.params["kernel"]))


def _steps(node: Node) -> dict[str, Any]:
    names = {"stride": "strides", "padding": "before", "dilation": "dilations"}
    return {name: _uniform(node.params[key]) for name, key in names.items()}


@translates(composites.conv, composites.conv_transpose)
def convolution(t: Translator, node: Node) -> Operand:
    (x, *weights), params = node.inputs, node.params
    rank, options = len(node.shape) - 2, _steps(node) | {"groups": params["groups"]}
    first, share, *kernel = weights[0].shape
    channels = [share * params["groups"], first]
    if transposed := node.kind is composites.conv_transpose:
        options["output_padding"] = _uniform(
            [a - b for a, b in zip(params["before"], params["after"])]
        )
        channels.reverse()
    if not (_is_weight(weights[0]) and _is_stored(*weights[1:])):
        return call(
            f"F.{node.op}{rank}d", *map(t.tensor, node.inputs), **_unless_default(**options)
        )
    layer = _layer(
        f"nn.Conv{'Transpose' * transposed}{rank}d",
        "conv",
        _weight_and_bias(weights),
        in_channels=channels[0],
        out_channels=channels[1],
        kernel_size=_uniform(kernel),
        **options,
        bias=len(weights) > 1,
    )
    return call(layer, t.tensor(x))


def _has_pool(node: Node) -> bool:
    if node.params.get("combine") == "max":
        return _is_image(node)
    if not _is_image(node) or set(node.params["dilations"]) != {1} or not pads_itself(node):
        return False
    return node.kind is composites.average_pool or len(node.shape) > 3


@translates(composites.pool, composites.average_pool)
def pool(t: Translator, node: Node) -> Operand:
    params, options = node.params, _steps(node)
    kernel, stride = _uniform(params["kernel"]), options.pop("stride")
    options = ({} if stride == kernel else {"stride": stride}) | _unless_default(**options)
    if node.kind is composites.average_pool:
        options["ceil_mode"] = params["ceil_mode"] or None
        if any(params["before"]) and not params["count_include_pad"]:
            options["count_include_pad"] = False
    elif params["combine"] == "add":
        options["divisor_override"] = 1
    function = f"F.{'max' if params.get('combine') == 'max' else 'avg'}_pool{len(node.shape) - 2}d"
    x = t.tensor(node.inputs[0])
    if _may_be_empty(node):
        sizes = tuple(t.sizes(node.shape[2:]))
        return call("pool_or_empty", raw(function), x, sizes, kernel, **options)
    return call(function, x, kernel, **options)


def _may_be_empty(pool: Node) -> bool:
    """Whether an axis that has elements may be too short for one window."""
    axes = zip(pool.shape[2:], *(pool.params[key] for key in ("kernel", "dilations", "before")))
    return any(
        (kernel - 1) * dilation > 2 * pad and not shapes.ge(size, 1).holds
        for size, kernel, dilation, pad in axes
    )


@translates(composites.resize)
def resize(t: Translator, node: Node) -> Operand:
    options = interpolation(node)
    assert options is not None
    if "size" in options:
        options["size"] = tuple(t.sizes(options["size"]))
    return call("F.interpolate", t.tensor(node.inputs[0]), **options)


def _has_grid_sample(node: Node) -> bool:
    ranks = [4] if node.params["mode"] == "cubic" else [4, 5]
    return len(node.shape) in ranks and node.inputs[1].dtype == node.dtype


@translates(composites.grid_sample)
def grid_sample(t: Translator, node: Node) -> Operand:
    mode, padding = node.params["mode"], node.params["padding"]
    return call(
        "F.grid_sample",
        *map(t.tensor, node.inputs),
        mode={"linear": None, "nearest": "nearest", "cubic": "bicubic"}[mode],
        padding_mode=None if padding == "zeros" else padding,
        align_corners=bool(node.params["align_corners"]),
    )


# Normalisations and activations.


@translates(composites.layer_norm, composites.rms_norm)
def feature_norm(t: Translator, node: Node) -> Operand:
    x, *affine = node.inputs
    shape, eps = x.shape[node.params["axis"] :], shortest(node.params["epsilon"], x.dtype)
    if not affine or not _is_stored(*affine):
        return call(
            f"F.{node.op}", t.tensor(x), tuple(t.sizes(shape)), *map(t.tensor, affine), eps=eps
        )
    kind = "nn.LayerNorm" if node.kind is composites.layer_norm else "nn.RMSNorm"
    options = {"normalized_shape": shape[0] if len(shape) == 1 else shape, "eps": eps}
    if node.kind is composites.layer_norm:
        options["bias"] = len(affine) > 1
    return call(_layer(kind, "norm", _weight_and_bias(affine), **options), t.tensor(x))


def _has_channel_norm(node: Node) -> bool:
    if len(node.shape) > 5 or node.params["epsilon"] <= 0:
        return False
    return (
        _is_stored(*node.inputs[1:]) if node.kind is composites.batch_norm else len(node.shape) > 2
    )


@translates(composites.batch_norm, composites.instance_norm, composites.group_norm)
def channel_norm(t: Translator, node: Node) -> Operand:
    x, *vectors = node.inputs
    tensors = dict(zip(["weight", "bias", "running_mean", "running_var"], map(Stored, vectors)))
    rank, channels = max(len(x.shape) - 2, 1), vectors[0].shape[0]
    options: dict[str, Any] = {"eps": shortest(node.params["epsilon"], x.dtype)}
    groups = node.params.get("groups", channels)
    # The layers refuse to take the statistics of a single value; the bare function does not.
    has_spread = shapes.ge(shapes.product(x.shape[2:]), 2).holds or groups != channels
    if node.kind is not composites.batch_norm and not (has_spread and _is_stored(*vectors)):
        return call(
            "torch.group_norm", t.tensor(x), t.size(groups), *map(t.tensor, vectors), **options
        )
    if node.kind is composites.group_norm:
        kind, sizes = "nn.GroupNorm", {"num_groups": groups, "num_channels": channels}
    elif node.kind is composites.batch_norm:
        kind, sizes = f"nn.BatchNorm{rank}d", {"num_features": channels}
        tensors["num_batches_tracked"] = Stored(vectors[2], _no_batches)
    else:
        kind, sizes = f"nn.InstanceNorm{rank}d", {"num_features": channels}
        options["affine"] = True
    return call(_layer(kind, "norm", tensors, **sizes, **options), t.tensor(x))


def _no_batches(mean: Array) -> Array:
    return np.zeros((), np.int64)


_X, _SLOPE = Pattern(), Pattern()
_PRELU = Op("where", Op("lt", _X, 0), _SLOPE * _X, _X)


@idiom("where")
def parametric_relu(t: Translator, node: Node) -> Operand | None:
    for found in _PRELU.match(node):
        slope = along(found[_SLOPE], 1, node.shape)
        if slope is None or found[_X].type != node.type or not weight_name(slope):
            continue
        count = slope.tensor_type.size
        if _is_stored(slope) and count in (1, *node.shape[1:2]):
            tensors = {"weight": Stored(slope, np.ravel)}
            return call(
                _layer("nn.PReLU", "prelu", tensors, num_parameters=count), t.tensor(found[_X])
            )
    return None


@translates(composites.softmax, composites.log_softmax)
def softmax(t: Translator, node: Node) -> Operand:
    axis = node.params["axis"]
    return method(t.tensor(node.inputs[0]), node.op, -1 if axis == len(node.shape) - 1 else axis)


@translates(composites.gelu)
def gelu(t: Translator, node: Node) -> Operand:
    approximate = "tanh" if node.params["approximate"] else None
    return call("F.gelu", t.tensor(node.inputs[0]), approximate=approximate)


_VISIBLE = Pattern()
_BOOLEAN_MASK = Op("where", _VISIBLE, 0, -math.inf)


@translates(composites.attention)
def attention(t: Translator, node: Node) -> Operand:
    query, key, value, *masks = node.inputs
    mask = None
    for source in masks:
        found = next(_BOOLEAN_MASK.match(source), None)
        is_boolean = found is not None and len(found[_VISIBLE].shape) >= 2
        mask = t.tensor(found[_VISIBLE] if found and is_boolean else source, "mask")
    scale, width = node.params["scale"], query.shape[3]
    is_usual = isinstance(width, int) and math.isclose(scale * math.sqrt(width), 1, rel_tol=2e-7)
    return call(
        "F.scaled_dot_product_attention",
        *map(t.tensor, (query, key, value), ("query", "key", "value")),
        attn_mask=mask,
        is_causal=node.params["causal_offset"] is not None or None,
        scale=None if is_usual else shortest(float(scale), node.dtype),
        enable_gqa=query.shape[1] != key.shape[1] or None,
    )


# Recurrent layers.


def _gates_in_order(order: list[int]) -> Callable[[Array], Array]:
    return lambda array: array.reshape(len(order), -1)[order].reshape(array.shape)


#: From ONNX's order of the gates to torch's.
_GATES: dict[Kind, Callable[[Array], Array]] = {
    composites.lstm: _gates_in_order([0, 2, 3, 1]),
    composites.gru: _gates_in_order([1, 0, 2]),
}


def _recurrent_parts(node: Node) -> tuple[list[Node], Sequence[Node]]:
    """The two matrices and the biases, and the initial states."""
    _, *rest = node.inputs
    if node.kind is composites.gru:
        return rest[:4], rest[4:]
    return [*rest[:2], *(rest[2].inputs if rest[2].op == "add" else rest[2:3])], rest[3:]


@translates(composites.lstm, composites.gru)
def recurrent(t: Translator, node: Node) -> Operand:
    weights, states = _recurrent_parts(node)
    names = ["weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"]
    tensors = {name: Stored(weight, _GATES[node.kind]) for name, weight in zip(names, weights)}
    tensors.setdefault("bias_hh_l0", Stored(weights[2], np.zeros_like))
    sizes = {"input_size": weights[0].shape[1], "hidden_size": weights[1].shape[1]}
    layer = _layer(f"nn.{node.op.upper()}", node.op, tensors, **sizes)
    if all(number(state) == 0 for state in states):
        return call(layer, t.tensor(node.inputs[0]))
    starts = [subscript(t.tensor(state), [None]) for state in states]
    return call(
        layer,
        t.tensor(node.inputs[0]),
        tuple(starts) if node.kind is composites.lstm else starts[0],
    )


_CONDITIONS: dict[Kind, Callable[[Node], bool]] = {
    **dict.fromkeys([composites.conv, composites.conv_transpose], _is_image),
    **dict.fromkeys([composites.pool, composites.average_pool], _has_pool),
    **dict.fromkeys(
        [composites.batch_norm, composites.instance_norm, composites.group_norm], _has_channel_norm
    ),
    **dict.fromkeys(
        [composites.lstm, composites.gru], lambda node: _is_stored(*_recurrent_parts(node)[0])
    ),
    # torch adds every mask, so a key that one replaces would show if it were huge or NaN.
    composites.attention: lambda node: not node.params["fills"],
    composites.grid_sample: _has_grid_sample,
    composites.resize: lambda node: interpolation(node) is not None,
}
