"""Calls of the GEMM driver. See `gemm.h`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT32, FLOAT64, INT32, DType, is_integer
from onnxsmith.core.graph import Node, TensorType
from onnxsmith.core.tensor import Tensor, emit
from onnxsmith.schedule.block import Block, kernel, storage_type
from onnxsmith.schedule.steps import Arguments, Call, plain_epilogue
from onnxsmith.schedule.terms import View
from onnxsmith.shapes import Dim, Shape, product
from onnxsmith.targets.c.forms import sliding
from onnxsmith.targets.c.gemm import Choice
from onnxsmith.targets.c.target import Target


@dataclass(frozen=True, kw_only=True)
class Gemm(Arguments):
    kernel: str
    left: View
    weights: View
    parameters: Mapping[str, object] | None = None
    scratch: View | None = None
    groups: Dim
    rows: Dim
    depth: Dim
    columns: Dim
    left_strides: Shape
    window: sliding.Geometry | None = None
    padding: View | None = None

    takes_bands: ClassVar[bool] = True

    @property
    def operand(self) -> View:
        return self.left

    def with_operand(self, band: View) -> Gemm | None:
        if self.window is None:
            *strides, step = band.layout.strides
            return replace(self, left=band, left_strides=tuple(strides)) if step == 1 else None
        if band.pitch is None or self.groups * self.depth != self.window.channels:
            return None  # A tap that reads several pixels needs them side by side.
        return replace(self, left=band, window=replace(self.window, pitch=band.pitch))


class IntegerGemm(Gemm):
    converts = True
    takes_bands = False


@dataclass(frozen=True, kw_only=True)
class DoubleGemm(Gemm):
    out: View
    out_stride: Dim

    takes_bands = False


def multiply(choice: Choice, left: Tensor, columns: Dim, dtype: DType) -> Tensor:
    """[groups, rows, depth] by the packed weights."""
    left = ops.pad_to_multiple(left, 2, choice.packed.depth_unit)
    inputs, params = _operands(choice)
    type = TensorType(dtype, (*left.shape[:2], columns))
    sizes = {"groups": left.shape[0], "depth": left.shape[2], "columns": columns}
    return emit(gemm, left, *inputs, type=type, **sizes, **params)


def convolve(
    choice: Choice,
    node: Node,
    window: sliding.Window,
    image: Tensor,
    padding: Tensor,
    *bias: Tensor,
    groups: Dim,
) -> Tensor:
    """`padding` is what one tap of every group reads outside the image."""
    inputs, params = _operands(choice, **dict(zip(["padding", "bias"], [padding, *bias])))
    sizes = {"depth": padding.shape[0] // groups, "columns": node.shape[1] // groups}
    return sliding.slide(gemm, node, window, image, *inputs, groups=groups, **sizes, **params)


def _operands(choice: Choice, **more: Tensor) -> tuple[list[Tensor], dict[str, Any]]:
    """The node's inputs after the first, and its parameters."""
    microkernel, operation, packed = choice
    given = {"weights": packed.weights, **more, **packed.parameters}
    inputs = {name: x for name, x in given.items() if isinstance(x, Tensor)}
    return list(inputs.values()), {
        "microkernel": microkernel.name,
        "label": microkernel.prefix + operation,
        "names": tuple(inputs),
        "settings": tuple((name, x) for name, x in given.items() if name not in inputs),
        "scratch": packed.scratch,
    }


@kernel
def gemm(block: Block[Target], node: Node) -> View:
    source, params, slides = node.inputs[0], node.params, "window" in node.params
    if source.dtype == FLOAT64:
        return _double_gemm(block, node)
    integers, each = is_integer(source.dtype), 4 // storage_type(source.dtype).itemsize
    if integers or (slides and params["groups"] * params["depth"] != source.shape[-1]):
        left = block.dense(source)
    else:
        left = block.band(source) if slides else block.strided(source)
    views = dict(zip(params["names"], map(block.dense, node.inputs[1:])))
    weights, padding, bias = (
        views.pop("weights"),
        views.pop("padding", None),
        views.pop("bias", None),
    )
    depth, words = params["depth"], params["scratch"]
    out = block.new(INT32 if integers else FLOAT32, node.shape)
    arguments = (IntegerGemm if integers else Gemm)(
        kernel=params["microkernel"],
        left=left,
        weights=weights,
        parameters=views | dict(params["settings"]) or None,
        scratch=block.new(FLOAT32, (*source.shape[:-1], words)) if words else None,
        groups=params["groups"],
        rows=product(node.shape[:-1]) if slides else node.shape[1],
        depth=depth // each,
        columns=params["columns"],
        left_strides=tuple(n // each for n in ((depth, 0) if slides else left.layout.strides[:2])),
        window=sliding.geometry(node, left, each) if slides else None,
        padding=padding,
    )
    summed = [1 if params["label"].endswith("depthwise") else depth]
    summed += params["window"].kernel if slides else ()
    flops = 2 * product([*summed, *node.shape])
    block.add(Call(params["label"], arguments, flops, plain_epilogue(out, bias)))
    return out


def _double_gemm(block: Block[Target], node: Node) -> View:
    left, weights = block.strided(node.inputs[0]), block.dense(node.inputs[1])
    (groups, rows, columns), depth = node.shape, node.params["depth"]
    arguments = DoubleGemm(
        kernel=node.params["microkernel"],
        left=left,
        weights=weights,
        out=block.new(FLOAT64, node.shape),
        out_stride=2 * columns,
        groups=groups,
        rows=rows,
        depth=2 * depth,
        columns=2 * columns,
        left_strides=tuple(2 * n for n in left.layout.strides[:2]),
    )
    block.add(Call(node.params["label"], arguments, 2 * depth * product(node.shape)))
    return arguments.out
