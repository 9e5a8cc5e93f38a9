"""The arguments of each kind of call. `runtime.gpu.calls` has a function for all but `Product`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from onnxsmith.core.dtypes import DType
from onnxsmith.schedule.steps import Arguments
from onnxsmith.schedule.terms import View
from onnxsmith.shapes import Dim, Shape


@dataclass(frozen=True, kw_only=True)
class Multiplying(Arguments):
    """What the tensor cores may do."""

    #: The fields that are rounded to `dtype`, and so may as well be stored so.
    operands: ClassVar[tuple[str, ...]]
    #: Whether they must be. A library converts nothing.
    is_library: ClassVar[bool] = False

    dtype: DType


@dataclass(frozen=True, kw_only=True)
class Product(Multiplying):
    """Our own kernel, with an epilogue. `right` is [columns, depth], or pairs of 4-bit codes."""

    converts = True
    operands = "left", "right"

    left: View
    right: View
    #: These are [columns, blocks], for weights that are codes. `zero` stands in for `zeros`.
    scales: View | None = None
    zeros: View | None = None
    zero: float | None = None
    bits: int | None = None
    block: int | None = None


@dataclass(frozen=True, kw_only=True)
class Gemm(Multiplying):
    operands, is_library = ("left", "right"), True

    left: View
    right: View
    out: View
    bias: View | None = None


@dataclass(frozen=True, kw_only=True)
class Convolution(Multiplying):
    operands, is_library = ("image", "weights"), True

    image: View
    weights: View
    #: Of the result, which the library returns.
    shape: Shape
    strides: Shape
    pads: Shape
    dilations: Shape
    groups: int


@dataclass(frozen=True, kw_only=True)
class Attention(Multiplying):
    operands = "query", "key", "value"

    query: View
    key: View
    value: View
    #: Dense, as [batch, queries, heads, width].
    out: View
    scale: float
    causal_offset: Dim | None
    #: The rows that give zeros: those that see no key ("masked"), or also those with a "nan".
    zeroed: str | None
    added: View | None = None
    kept: View | None = None


@dataclass(frozen=True)
class Scatter(Arguments):
    out: View
    updates: View
    places: View
    order: View
    combine: str | None
