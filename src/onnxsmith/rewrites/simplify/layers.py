"""Fold constant scales, biases, batch normalisations and padding into the layers beside them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from onnxsmith.core.dtypes import FLOAT16, FLOAT32, FLOAT64, Array, DType, is_narrow_float
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import (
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
#: In standard deviations. Subtracting a larger mean costs more than three bits.
_FURTHEST_MEAN = 8


@dataclass(frozen=True)
class _Affine:
    """`x*scale + shift`, with float64 operands that broadcast to `x`. None does nothing."""

    x: ir.Value
    scale: Array | None
    shift: Array | None
    #: Whether the result is known not to be the small difference of large numbers, in which the
    #: rounding of float16 parameters would show.
    is_stable: bool = False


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
        deviation = np.sqrt(variance + attribute(node, "epsilon", 1e-5))
        scale, is_stable = gain / deviation, (abs(mean) <= _FURTHEST_MEAN * deviation).all()
        return _Affine(x, scale, bias - mean * scale, bool(is_stable))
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
    if layer is None or dtype is None or any(map(editor.is_annotated, add.inputs)):
        return False
    bias = _as_stored(_applied(affine, biased.shift), dtype, affine)
    if bias is None or bias.size > biased.shift.size:
        return False
    if affine.scale is not None:
        if not _fold_into(editor, layer, replace(affine, x=biased.x, shift=None)):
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
    if layer.op_type == "MatMul" and affine.shift is not None and not editor.limits.allow("Gemm"):
        return False
    if layer.op_type == "BatchNormalization" and len(kernel) != 1:
        return False
    vectors = [
        None if array is None else _per_channel(array, len(shape) - axis, channels)
        for array in (affine.scale, affine.shift)
    ]
    if any(a is None and b is not None for a, b in zip(vectors, (affine.scale, affine.shift))):
        return False
    affine = replace(affine, scale=vectors[0], shift=vectors[1])
    if (changes := _new_parameters(editor, layer, affine, channels)) is None:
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
    dtype = editor.dtype(bias or weight)
    if weight is None or dtype is None or editor.is_annotated(weight) or editor.is_annotated(bias):
        return None
    changes = {}
    if affine.scale is not None:
        if (array := array_of(weight)) is None:
            return None
        if array.size > _SHARED_WEIGHT and not is_private(weight):
            return None
        if (scaled := _scaled_weight(layer, array, affine)) is None:
            return None
        changes[1] = scaled
    if bias is not None or affine.shift is not None:
        if (numbers := np.zeros(channels) if bias is None else _numbers(bias)) is None:
            return None
        numbers = numbers * attribute(layer, "beta", 1) if bias is not None else numbers
        if (shifted := _as_stored(_applied(affine, numbers), dtype, affine)) is None:
            return None
        changes[2] = shifted
    return changes


def _as_stored(exact: Array, dtype: DType, affine: _Affine) -> Array | None:
    """None if the type cannot hold the numbers. The nodes would have computed in float32."""
    array = exact.astype(dtype, copy=False)
    must_be_exact = is_narrow_float(dtype) and not affine.is_stable
    if not np.isfinite(array).all() or (must_be_exact and not np.array_equal(array, exact)):
        return None
    return array


def _scaled_weight(layer: ir.Node, weight: Array, affine: _Affine) -> Array | None:
    """None if it cannot be stored, or if even a channel's largest element would be subnormal."""
    assert affine.scale is not None
    if layer.op_type == "ConvTranspose":
        # It is [inputs, outputs of one group, ...], and the groups divide the inputs.
        groups = attribute(layer, "group", 1)
        outer, inner = groups, weight.shape[0] // groups
    elif layer.op_type in ("Gemm", "MatMul") and not attribute(layer, "transB", 0):
        outer, inner = 1, weight.shape[0]
    else:
        outer, inner = 1, 1
    scale = affine.scale.reshape(outer, 1, -1, 1)
    rest = weight.size // max(scale.size * inner, 1)
    blocks = weight.reshape(outer, inner, scale.shape[2], rest)
    largest = abs(blocks).max((1, 3), keepdims=True, initial=0) * abs(scale)
    least = np.finfo(FLOAT16 if weight.dtype == FLOAT16 else FLOAT32).smallest_normal
    if ((largest > 0) & (largest < least) & (abs(scale) != 1)).any():
        return None
    scaled = blocks * scale.astype(np.result_type(weight.dtype, FLOAT32))
    return _as_stored(scaled.reshape(weight.shape), weight.dtype, affine)


def add_into_gemm(editor: Editor, node: ir.Node) -> None:
    """A product of two matrices and a bias that is no constant are a Gemm too."""
    shape = editor.shape(node.outputs[0])
    if shape is None or len(shape) != 2 or editor.dtype(node.outputs[0]) != FLOAT32:
        return
    for product, bias in (node.inputs, node.inputs[::-1]) if editor.limits.allow("Gemm") else ():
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
    editor.set_input(node, 0, pad.inputs[0])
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
