"""What a module calls beside its own kernels: the vendor's libraries, and our `kernels`.

Each function takes the fields of one kind of `Call`, with strided tensors for its views.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import torch
import triton.language as tl
from torch import Tensor

from onnxsmith.runtime.gpu import kernels, tiles

if TYPE_CHECKING:
    from onnxsmith.runtime.gpu.context import Context

#: The least size of each side of a `tl.dot`.
_LEAST_DOT = 16


def gemm(
    gpu: Context, left: Tensor, right: Tensor, out: Tensor, bias: Tensor | None = None
) -> None:
    """cuBLAS, on matrices or stacks of them. Halves may be summed into float32."""
    multiply = torch.mm if out.ndim == 2 else torch.bmm
    if bias is not None:
        gpu.call(lambda: torch.addmm(bias, left, right, out=out))
    elif out.dtype == left.dtype:
        gpu.call(lambda: multiply(left, right, out=out))
    elif out.is_cuda and out.dtype == torch.float32 and left.numel() and right.numel():
        gpu.call(lambda: multiply(left, right, out.dtype, out=out))
    else:  # PyTorch has no other mixed product, and none for the CPU.
        gpu.call(lambda: out.copy_(multiply(left.float(), right.float())))


def convolution(
    gpu: Context,
    image: Tensor,
    weights: Tensor,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    pads: tuple[int, ...],
    dilations: tuple[int, ...],
    groups: int,
) -> Tensor:
    """cuDNN, with everything channels-last. It chooses the result's memory itself."""

    def convolve() -> Tensor:
        if not (math.prod(shape) and image.numel() and weights.numel()):
            return image.new_zeros(math.prod(shape))
        # Unlike `torch.convolution`, this takes its settings as arguments and not from the user's.
        result = torch._convolution(
            *(image.movedim(-1, 1), weights.movedim(-1, 1), None, strides, pads, dilations),
            transposed=False,
            output_padding=[0] * len(pads),
            groups=groups,
            benchmark=False,
            deterministic=False,
            cudnn_enabled=True,
            allow_tf32=gpu.fast,
        )
        return result.movedim(1, -1).contiguous().view(-1)

    return gpu.compute(convolve)


def attention(
    gpu: Context,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    dtype: str,
    scale: float,
    zero_masked_rows: bool,
    zero_nan_rows: bool,
    causal_offset: int | None = None,
    added: Tensor | None = None,
    kept: Tensor | None = None,
) -> None:
    (batch, heads, queries, width), (_, key_heads, keys, value_width) = query.shape, value.shape
    if not out.numel():
        return
    group, type = heads // key_heads, getattr(tl, dtype)
    lanes, value_lanes = (max(tiles.power_of_two(n), _LEAST_DOT) for n in (width, value_width))
    tensors = query, key, value, out, added, kept
    gpu.launch(
        kernels.attention,
        tiles.attention(batch * key_heads, queries * group, max(lanes, value_lanes), type.itemsize),
        *(part for x in tensors for part in (x, None if x is None else x.stride())),
        *(key_heads, queries, keys, causal_offset),
        GROUP=group,
        WIDTH=width,
        VALUE_WIDTH=value_width,
        LANES=lanes,
        VALUE_LANES=value_lanes,
        SCALE=scale,
        ZERO_MASKED_ROWS=zero_masked_rows,
        ZERO_NAN_ROWS=zero_nan_rows,
        TYPE=type,
        PRECISION=gpu.precision,
    )


def scatter(
    gpu: Context,
    out: Tensor,
    updates: Tensor,
    places: Tensor,
    order: Tensor,
    combine: str | None = None,
) -> None:
    tiling = tiles.scatter(*updates.shape)
    gpu.launch(
        kernels.scatter, tiling, out, updates, places, order, *updates.shape, COMBINE=combine
    )


def argsort(
    gpu: Context,
    keys: Tensor,
    out: Tensor,
    scratch: Tensor,
    rows: int,
    columns: int,
    count: int,
    key_bytes: int,
) -> None:
    """The keys are unsigned, which PyTorch cannot sort."""
    type = torch.int64 if key_bytes == 8 else torch.int32

    def sort() -> None:
        signed = keys.view(type).as_strided((rows, columns), (columns, 1)) ^ torch.iinfo(type).min
        order = torch.sort(signed, dim=1, stable=True).indices
        out.as_strided((rows, count), (count, 1)).copy_(order[:, :count])

    gpu.call(sort)


def nonzero(gpu: Context, flags: Tensor, out: Tensor, found: Tensor, count: int) -> None:
    """It waits for the device. The size is read next, so such a call is never captured."""

    def find() -> None:
        places = torch.nonzero(flags)[:, 0]
        out[: len(places)] = places
        found.fill_(len(places))

    gpu.call(find)
