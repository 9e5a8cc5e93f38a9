"""Operators that onnxruntime had before the standard did, or has in a slightly different form."""

from __future__ import annotations

from typing import Any

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.dtypes import INT32, UINT32, is_signed
from onnxsmith.core.tensor import Tensor, as_tensor
from onnxsmith.errors import ModelError
from onnxsmith.operators.arguments import choice, expect_count, expect_rank
from onnxsmith.operators.microsoft import DOMAIN
from onnxsmith.operators.registry import operator
from onnxsmith.operators.signatures import forward
from onnxsmith.operators.standard import generators, indexing, selection, slicing
from onnxsmith.operators.standard.convolution import conv_transpose
from onnxsmith.operators.standard.sampling import grid_sample_operator


@operator("MemcpyFromHost", "MemcpyToHost")
@operator("SampleOp", domain=DOMAIN)
def copy(x: Any) -> Any:
    """A model that was optimised for a GPU keeps the copies between it and the host."""
    return [x]


@operator("ExpandDims", domain=DOMAIN)
def expand_dims(x: Tensor, axis: Tensor) -> Tensor:
    return x.unsqueeze(*axis.reshape([]).ints())


@operator("GatherND", domain=DOMAIN)
def gather_nd(x: Tensor, indices: Tensor) -> Tensor:
    return indexing.gather_nd(x, indices, batch_dims=0)


@operator("GridSample", domain=DOMAIN)
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
) -> Tensor:
    mode = choice("mode", mode, {"bilinear": "linear", "bicubic": "cubic", "nearest": "nearest"})
    return grid_sample_operator(
        x, grid, align_corners=align_corners, mode=mode, padding_mode=padding_mode
    )


@operator("Pad", domain=DOMAIN)
def pad(x: Tensor, pads: Tensor, fill: Tensor | None = None, *, mode: str = "constant") -> Tensor:
    return slicing.pad(x, pads.reshape([pads.size]), fill, mode=mode)


@operator("Range", domain=DOMAIN)
def range_(start: Tensor, limit: Tensor, delta: Tensor | None = None) -> Tensor:
    step = as_tensor(1, start.dtype) if delta is None else delta
    return generators.range_(start, limit, step, stash_type=1)


@operator("Trilu", domain=DOMAIN)
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    return slicing.trilu(x, k, upper=upper)


@operator("Unique", domain=DOMAIN)
def unique(x: Tensor) -> list[Tensor]:
    expect_rank(x, 1, "the input")
    values, _, inverse, counts = selection.unique(x, sorted=0)
    return [values, inverse, counts]


@operator("MatMulInteger16", domain=DOMAIN)
def matmul_integer16(a: Tensor, b: Tensor) -> Tensor:
    dtype = INT32 if is_signed(a.dtype) or is_signed(b.dtype) else UINT32
    return a.cast(dtype) @ b.cast(dtype)


@operator("ConvTransposeWithDynamicPads", domain=DOMAIN)
def conv_transpose_with_dynamic_pads(
    x: Tensor,
    w: Tensor,
    pads: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    group: int = 1,
    **attributes: Any,
) -> Tensor:
    y = forward(conv_transpose, x, w, bias, auto_pad=auto_pad, group=group, **attributes)
    if pads is None or auto_pad != "NOTSET":
        return y
    cuts, rank = [-count for count in pads.dims(low=0)], x.rank - 2
    expect_count(cuts, 2 * rank, "Pads")
    return ops.pad(y, [0, 0, *cuts[:rank]], [0, 0, *cuts[rank:]])


@operator("UnfoldTensor", domain=DOMAIN)
def unfold(x: Tensor, *, dim: int = -1, size: int, step: int = 1) -> Tensor:
    """PyTorch's `Tensor.unfold`."""
    if size < 1 or step < 1:
        raise ModelError(f"size and step must be positive, not {size} and {step}")
    axis = x.axis(dim)
    ops.require(shapes.ge(x.shape[axis], size), f"axis {axis} is shorter than a window of {size}")
    starts = ops.iota((x.shape[axis] - size) // step + 1) * step
    return ops.gather(x, starts[:, None] + ops.iota(size), axis=axis).move_axis(axis + 1, -1)
