"""Fold constant scales, biases, batch normalisations and padding into the layers beside them."""

from __future__ import annotations

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx_ir as ir

from onnxsmith.core.dtypes import FLOAT16, FLOAT32, FLOAT64, Array
from onnxsmith.rewrites.simplify.editor import (
    Editor,
    array_of,
    attribute,
    input_of,
    is_private,
    private_writer,
    stored,
    writer,
)

_LAYERS = "Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization"
#: A weight with other readers is copied only if it has no more elements than this.
_SHARED_WEIGHT = 256


@dataclass(frozen=True)
class _Affine:
    """`x*scale + shift`, with float64 operands that broadcast to `x`. None does nothing."""

    x: ir.Value
    scale: Array | None
    shift: Array | None


def fold_affine(editor: Editor, node: ir.Node) -> None:
    """Let the layer before it do the work of a BatchNormalization, or of constant arithmetic."""
    if editor.dtype(node.outputs[0]) not in (FLOAT16, FLOAT32, FLOAT64):
        return
    if (affine := _as_affine(editor, node)) is None:
        return
    if (layer := private_writer(node, affine.x, *_LAYERS)) is not None:
        done = _fold_into(editor, layer, affine)
    else:
        done = _fold_through_bias(editor, node, affine)
    if done:
        editor.absorb(node, affine.x)


def _as_affine(editor: Editor, node: ir.Node) -> _Affine | None:
    shape = editor.shape(node.outputs[0])
    if node.op_type == "BatchNormalization":
        x, parameters = node.inputs[0], [_numbers(value) for value in node.inputs[1:]]
        vectors = [p for p in parameters if p is not None and p.ndim == 1]
        if x is None or shape is None or len(vectors) < 4 or _is_training(node):
            return None
        gain, bias, mean, variance = (p.reshape(-1, *[1] * (len(shape) - 2)) for p in vectors)
        scale = gain / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
        return _Affine(x, scale, bias - mean * scale)
    x, operand = node.inputs
    if node.op_type in ("Add", "Mul") and stored(x) is not None:
        x, operand = operand, x
    if x is None or not writer(x, *_LAYERS, "Add") or editor.shape(x) != shape:
        return None
    if (numbers := _numbers(operand)) is None:
        return None
    if node.op_type in ("Add", "Sub"):
        return _Affine(x, None, numbers if node.op_type == "Add" else -numbers)
    return _Affine(x, numbers if node.op_type == "Mul" else 1 / numbers, None)


def _is_training(norm: ir.Node) -> bool:
    return attribute(norm, "training_mode", 0) or any(value.name for value in norm.outputs[1:])


def _numbers(value: ir.Value | None) -> Array | None:
    return None if (array := array_of(value)) is None else array.astype(FLOAT64)


def _fold_through_bias(editor: Editor, node: ir.Node, affine: _Affine) -> bool:
    """A MatMul of higher rank has no bias of its own, but an Add after it."""
    add = private_writer(node, affine.x, "Add")
    if add is None or (biased := _as_affine(editor, add)) is None or biased.shift is None:
        return False
    layer, dtype = private_writer(add, biased.x, "MatMul"), editor.dtype(affine.x)
    bias = _applied(affine, biased.shift).astype(dtype)
    if layer is None or bias.size > biased.shift.size or not np.isfinite(bias).all():
        return False
    if affine.scale is not None:
        if not _fold_into(editor, layer, _Affine(biased.x, affine.scale, None)):
            return False
        editor.forget(biased.x, "scaled")
    editor.set_weight(add, 1 - add.inputs.index(biased.x), "bias", bias)
    return True


def _applied(affine: _Affine, bias: Array) -> Array:
    scaled = bias if affine.scale is None else bias * affine.scale
    return np.asarray(scaled if affine.shift is None else scaled + affine.shift)


def _fold_into(editor: Editor, layer: ir.Node, affine: _Affine) -> bool:
    shape, kernel = editor.shape(affine.x), editor.shape(layer.inputs[1])
    if shape is None or len(shape) < 2 or not kernel or _is_training(layer):
        return False
    axis = len(shape) - 1 if layer.op_type in ("Gemm", "MatMul") else 1
    channels = shape[axis]
    if not isinstance(channels, int) or not channels:
        return False
    if layer.op_type == "MatMul" and (len(kernel) != 2 or (affine.shift is not None and axis != 1)):
        return False
    if layer.op_type == "BatchNormalization" and len(kernel) != 1:
        return False
    vectors = [
        None if array is None else _per_channel(array, len(shape) - axis, channels)
        for array in (affine.scale, affine.shift)
    ]
    if any(a is None and b is not None for a, b in zip(vectors, (affine.scale, affine.shift))):
        return False
    changes = _new_parameters(editor, layer, _Affine(affine.x, *vectors), channels)
    if changes is None or not all(np.isfinite(array).all() for array in changes.values()):
        return False
    for position, array in changes.items():
        editor.set_weight(layer, position, "bias", array)
    if 2 in changes and layer.op_type in ("Gemm", "MatMul"):
        layer.op_type = "Gemm"
        editor.set_attributes(layer, beta=None)
    return True


def _per_channel(array: Array, axis_from_end: int, channels: int) -> Array | None:
    """The array as one number for each channel, if it varies along no other axis."""
    along = array.shape[-axis_from_end] if array.ndim >= axis_from_end else 1
    return np.broadcast_to(array.ravel(), channels) if array.size == along else None


def _new_parameters(
    editor: Editor, layer: ir.Node, affine: _Affine, channels: int
) -> dict[int, Array] | None:
    """The new weight and bias, by their positions among the layer's inputs."""
    weight, bias = layer.inputs[1], input_of(layer, 2)
    changes = {}
    if affine.scale is not None:
        if weight is None or (array := array_of(weight)) is None:
            return None
        if array.size > _SHARED_WEIGHT and not is_private(weight):
            return None
        changes[1] = _scaled_weight(layer, array, affine.scale)
        if _is_subnormal(changes[1]) and not _is_subnormal(array):
            return None
    if bias is not None or affine.shift is not None:
        if (numbers := np.zeros(channels) if bias is None else _numbers(bias)) is None:
            return None
        numbers = numbers * attribute(layer, "beta", 1) if bias is not None else numbers
        changes[2] = _applied(affine, numbers).astype(editor.dtype(bias or weight))
    return changes


def _is_subnormal(weight: Array) -> bool:
    """Whether even its largest element has lost digits, as float16 does below 6e-5."""
    least = ml_dtypes.finfo(weight.dtype).smallest_normal  # type: ignore[no-untyped-call]
    return bool(max(weight.max(initial=0), -weight.min(initial=0)) < least)


def _scaled_weight(layer: ir.Node, weight: Array, scale: Array) -> Array:
    shape, scale = weight.shape, scale.astype(np.result_type(weight.dtype, FLOAT32))
    if layer.op_type == "ConvTranspose":
        # It is [inputs, outputs of one group, ...], and the groups divide the inputs.
        groups = attribute(layer, "group", 1)
        scaled = weight.reshape(groups, shape[0] // groups, shape[1], -1)
        scaled = scaled * scale.reshape(groups, 1, -1, 1)
    elif layer.op_type in ("Gemm", "MatMul") and not attribute(layer, "transB", 0):
        scaled = weight * scale
    else:
        scaled = weight.reshape(shape[0], -1) * scale[:, None]
    return np.asarray(scaled.reshape(shape), weight.dtype)


def add_into_gemm(editor: Editor, node: ir.Node) -> None:
    """A product of two matrices and a bias that is no constant are a Gemm too."""
    shape = editor.shape(node.outputs[0])
    if shape is None or len(shape) != 2 or editor.dtype(node.outputs[0]) != FLOAT32:
        return
    for product, bias in (node.inputs, node.inputs[::-1]):
        layer, sizes = private_writer(node, product, "MatMul"), editor.shape(bias)
        if layer is None or editor.shape(product) != shape or sizes != shape[1:]:
            continue
        if all(len(editor.shape(value) or ()) == 2 for value in layer.inputs):
            editor.become(node, "Gemm", [*layer.inputs, bias])
            return


def fold_padding(editor: Editor, node: ir.Node) -> None:
    """Move a Pad into a convolution or a pool, where that pads with the same number."""
    pad, shape = writer(node.inputs[0], "Pad"), editor.shape(node.inputs[0])
    if pad is None or shape is None or (found := _constant_padding(pad, len(shape))) is None:
        return
    counts, fill = found
    if counts[:, :2].any() or (counts < 0).any():
        return
    if attribute(node, "auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        return
    own = np.array(attribute(node, "pads") or [0] * counts[:, 2:].size).reshape(2, -1)
    total = own + counts[:, 2:]
    if fill != (-np.inf if node.op_type == "MaxPool" else 0):
        return
    if node.op_type != "Conv":
        # Engines want each window of a pool to meet the input, and count positions without pads.
        if (total >= attribute(node, "kernel_shape")).any() or len(node.outputs) > 1:
            return
        if attribute(node, "ceil_mode", 0) or set(attribute(node, "dilations", [1])) != {1}:
            return
    if node.op_type == "AveragePool":
        if own.any() and not attribute(node, "count_include_pad", 0):
            return
        editor.set_attributes(node, count_include_pad=1)
    node.replace_input_with(0, pad.inputs[0])
    editor.set_attributes(node, pads=total.ravel().tolist(), auto_pad=None)


def _constant_padding(pad: ir.Node, rank: int) -> tuple[Array, float] | None:
    """The counts as [before or after, axis], and the number that fills them."""
    if attribute(pad, "mode", "constant") != "constant":
        return None
    if any(value is not None and stored(value) is None for value in pad.inputs[1:]):
        return None
    pads, fill, axes = (array_of(input_of(pad, position)) for position in (1, 2, 3))
    listed = np.array(attribute(pad, "pads") if pads is None else pads)
    counts = np.zeros((2, rank), np.int64)
    counts[:, slice(None) if axes is None else axes] = listed.reshape(2, -1)
    return counts, attribute(pad, "value", 0) if fill is None or not fill.size else fill.item()
