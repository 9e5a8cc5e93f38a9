"""Where the elements of a tensor lie in a flat buffer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnxsmith.shapes.conditions import indicator, ne
from onnxsmith.shapes.dims import Dim, Shape


@dataclass(frozen=True)
class Layout:
    """Element `index` is at `offset + sum(index[i] * strides[i])`, counted in elements."""

    shape: Shape
    strides: tuple[Dim, ...]
    offset: Dim = 0

    @staticmethod
    def dense(shape: Sequence[Dim], order: Sequence[int] | None = None) -> Layout:
        """A layout without gaps. `order` lists the axes from outermost to innermost."""
        strides: list[Dim] = [0] * len(shape)
        stride: Dim = 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = 0 if shape[axis] == 1 else stride
            stride = stride * shape[axis]
        return Layout(tuple(shape), tuple(strides))

    @property
    def is_contiguous(self) -> bool:
        """Whether it is provably row-major without gaps, at any offset."""
        pairs = zip(self.shape, self.strides, Layout.dense(self.shape).strides)
        return all(size == 1 or stride == dense for size, stride, dense in pairs)

    def transpose(self, order: Sequence[int]) -> Layout:
        shape, strides = (tuple(row[axis] for axis in order) for row in (self.shape, self.strides))
        return Layout(shape, strides, self.offset)

    def broadcast(self, shape: Shape) -> Layout:
        """Where a symbolic size may or may not be 1, the stride is decided at run time."""
        added = len(shape) - len(self.shape)
        strides = (
            stride if old == new else stride * indicator(ne(old, 1))
            for old, new, stride in zip(self.shape, shape[added:], self.strides)
        )
        return Layout(shape, (*[0] * added, *strides), self.offset)

    def slice(self, starts: Sequence[Dim], steps: Sequence[int], shape: Shape) -> Layout:
        offset = self.offset + sum(start * stride for start, stride in zip(starts, self.strides))
        strides = (0 if n == 1 else s * step for n, s, step in zip(shape, self.strides, steps))
        return Layout(shape, tuple(strides), offset)

    def reshape(self, shape: Shape) -> Layout | None:
        """The same elements in the same order, or None if that may need a copy."""
        if [n for n in shape if n != 1] == [n for n in self.shape if n != 1]:
            kept = iter([s for n, s in zip(self.shape, self.strides) if n != 1])
            return Layout(shape, tuple(0 if n == 1 else next(kept) for n in shape), self.offset)
        (merged,) = merge_axes([self])
        runs = list(zip(merged.shape, merged.strides)) or [(1, 0)]
        strides: list[Dim] = []
        covered: Dim = 1
        for size in reversed(shape):
            if covered == runs[-1][0] and len(runs) > 1:
                runs.pop()
                covered = 1
            strides.append(0 if size == 1 else runs[-1][1] * covered)
            covered = covered * size
        # The outermost run takes whatever is left: the element counts are known to agree.
        return Layout(shape, tuple(reversed(strides)), self.offset) if len(runs) == 1 else None


def merge_axes(layouts: Sequence[Layout]) -> list[Layout]:
    """Drop axes of size 1 and join the neighbours that all of these layouts walk as one."""
    shape: list[Dim] = []
    columns: list[list[Dim]] = []
    for axis, size in enumerate(layouts[0].shape):
        if size == 1:
            continue
        column = [layout.strides[axis] for layout in layouts]
        if shape and all(outer == inner * size for outer, inner in zip(columns[-1], column)):
            shape[-1], columns[-1] = shape[-1] * size, column
        else:
            shape.append(size)
            columns.append(column)
    return [
        Layout(tuple(shape), tuple(column[index] for column in columns), layout.offset)
        for index, layout in enumerate(layouts)
    ]
