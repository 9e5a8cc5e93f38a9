"""What all calls want of their operands."""

from __future__ import annotations

from onnxsmith import shapes
from onnxsmith.core.dtypes import HALVES, DType
from onnxsmith.core.graph import Node
from onnxsmith.schedule.block import Block, storage_type
from onnxsmith.schedule.terms import View
from onnxsmith.targets.gpu.target import Target


def multiplied_type(dtype: DType) -> DType:
    """Tensor cores take both kinds of half."""
    return dtype if dtype in HALVES else storage_type(dtype)


def strided(block: Block[Target], node: Node) -> View:
    """In memory as PyTorch can view it: forwards, and of a type that it knows."""
    view = block.view(node)
    forwards = all(shapes.ge(stride, 0).holds for stride in view.layout.strides)
    known = view.buffer.dtype in (multiplied_type(node.dtype), storage_type(node.dtype))
    return view if forwards and known else block.dense(node)


def dense(block: Block[Target], node: Node) -> View:
    """As `Block.dense`, but halves that lie so are not widened."""
    view = block.values[node].view if node in block.values else block.view(node)
    usable = view and view.layout.is_contiguous and view.buffer.dtype == multiplied_type(node.dtype)
    return view if view and usable else block.dense(node)
