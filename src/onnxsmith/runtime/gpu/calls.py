"""What a module calls beside its own kernels: the vendor's libraries, and our `kernels`.

Each function takes the fields of one kind of `Call`, with strided tensors for its views.
"""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from onnxsmith.runtime.gpu import kernels, tiles

if TYPE_CHECKING:
    from onnxsmith.runtime.gpu.context import Context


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
    kernel: Any,
    tiling: tiles.Tiling,
    *arguments: Any,
    out: Tensor,
    width: int,
    zeroed: str | None,
) -> None:
    """A generated kernel around `kernels.attention`, and a merge if the keys are split."""
    if not out.numel():
        return
    attend = partial(gpu.launch, kernel, tiling, ZEROED=zeroed, PRECISION=gpu.precision)
    if (splits := tiling.splits) == 1:
        attend(out, None, None, *arguments)
        return
    rows = out.numel() // width
    sums = gpu.slot("partial sums", torch.float32, rows * splits * width)
    scales = gpu.slot("partial scales", torch.float32, rows * splits * 2)
    attend(None, sums, scales, *arguments)
    merging = tiles.merge(rows, width)
    gpu.launch(kernels.merge, merging, out, sums, scales, rows, splits, WIDTH=width, ZEROED=zeroed)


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
