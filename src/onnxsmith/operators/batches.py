"""Change a batch size that an exporter wrote into a model's constants.

A first trace follows the batch as a symbol, and notes each operand that still has the old size:
the shape of a Reshape, the sizes of a Resize, a class token, an initial state. The real trace then
corrects those operands.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, cast

import onnx_ir as ir

from onnxsmith.core import ops
from onnxsmith.core.graph import Origin
from onnxsmith.core.tensor import Tensor
from onnxsmith.operators.interface import DeclaredShape, declared_shape
from onnxsmith.operators.survey import Functions
from onnxsmith.operators.values import Value
from onnxsmith.operators.walk import Frame, Walk
from onnxsmith.shapes import Dim

Declared = Mapping[ir.Value, DeclaredShape | None]

#: The symbol that the first trace follows.
BATCH = "batch__"


class Rescale(NamedTuple):
    """An operand that lists sizes, of which one has the old batch in it."""

    position: int
    axis: int


class Repeat(NamedTuple):
    """An operand that is the same for each item along an axis, and is needed for each new one."""

    position: int
    axis: int


class Move(NamedTuple):
    """The data of a Reshape that stands for a Transpose, as it can while the batch is 1."""

    position: int
    order: tuple[int, ...]


Fix: TypeAlias = Rescale | Repeat | Move


@dataclass
class Batch:
    #: The inputs that have it, each with its axis.
    axes: dict[ir.Value, int]
    old: int
    #: By the calls that lead to a node, and the node.
    fixes: dict[tuple[tuple[Origin, ...], ir.Node], list[Fix]] = field(default_factory=dict)

    @staticmethod
    def find(declared: Declared) -> Batch | None:
        """A fixed size that changes: the first of an input, or else its one size of 1 that does."""
        changes: dict[tuple[int, Any], dict[ir.Value, int]] = {}
        for value, new in declared.items():
            old = declared_shape(value)
            if old is None or new is None or len(old) != len(new):
                continue
            pairs = enumerate(zip(old, new))
            axes = [axis for axis, (a, b) in pairs if isinstance(a, int) and a != b]
            if axes and (axes[0] == 0 or (len(axes) == 1 and old[axes[0]] == 1)):
                before, after = old[axes[0]], new[axes[0]]
                if isinstance(before, int) and before and after != 0:
                    changes.setdefault((before, after), {})[value] = axes[0]
        return next((Batch(axes, before) for (before, _), axes in changes.items()), None)

    def as_symbol(self, declared: Declared) -> Declared:
        """The shapes for the first trace."""
        return dict(declared) | {
            value: [BATCH if i == axis else n for i, n in enumerate(declared[value] or ())]
            for value, axis in self.axes.items()
        }


class RebatchingWalk(Walk):
    """Corrects the operands that `batch` lists."""

    def __init__(self, functions: Functions, batch: Batch, **options: Any) -> None:
        super().__init__(functions, **options)
        self.batch = batch
        self._size: Dim | None = None

    def trace(self, node: ir.Node, inputs: list[Value | None], frame: Frame) -> list[Value]:
        return super().trace(node, self._corrected(node, inputs, frame), frame)

    def _corrected(self, node: ir.Node, inputs: list[Any], frame: Frame) -> list[Any]:
        if self._size is None:  # The first node is one of the main graph.
            value, axis = next(iter(self.batch.axes.items()))
            self._size = cast(Tensor, frame.values[value]).shape[axis]
        inputs = list(inputs)
        for fix in self.batch.fixes.get((frame.callers, node), ()):
            if isinstance(x := inputs[fix.position], Tensor):
                inputs[fix.position] = _apply(fix, x, self.batch.old, self._size)
        return inputs


def _apply(fix: Fix, x: Tensor, old: int, new: Dim) -> Tensor:
    if isinstance(fix, Move):
        return x.transpose(fix.order)
    if isinstance(fix, Rescale):
        sizes = x.dims()
        sizes[fix.axis] = sizes[fix.axis] // old * new
        return ops.from_dims(sizes)
    x = x.narrow(fix.axis, 0, x.shape[fix.axis] // old)
    outer, (size, *inner) = x.shape[: fix.axis], x.shape[fix.axis :]
    copies = x.unsqueeze(fix.axis).broadcast_to([*outer, new, size, *inner])
    return copies.reshape([*outer, new * size, *inner])
