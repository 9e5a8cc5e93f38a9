"""Which of a loop's axes are rows, which are combined, and which are the innermost run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnxsmith.schedule import terms
from onnxsmith.schedule.steps import Loop
from onnxsmith.shapes import Dim, Layout, Shape, merge_axes, product, typical

_SHORT_AXIS = 8


@dataclass(frozen=True)
class Nest:
    """Its variables are i0, i1, ... for `rows`, j0, j1, ... for `along`, and i for the columns."""

    rows: Shape
    along: Shape
    columns: Dim
    has_columns: bool
    #: For each layout, the stride of each variable.
    strides: dict[Layout, dict[str, Dim]]

    @property
    def innermost(self) -> str:
        return "i" if self.has_columns else f"j{len(self.along) - 1}"

    @staticmethod
    def of(loop: Loop) -> Nest:
        return _merged_nest(loop, *_groups(loop))

    @staticmethod
    def of_matrix(loop: Loop) -> Nest:
        *rows, columns = range(len(loop.shape))
        return _merged_nest(loop, rows, [], [columns])


def _merged_nest(loop: Loop, *groups: list[int]) -> Nest:
    layouts = terms.layouts(loop.target, loop.value)
    rows, along, columns = (_merged(layouts, axes) for axes in groups)
    strides = {
        layout: {f"i{n}": stride for n, stride in enumerate(row.strides)}
        | {f"j{n}": stride for n, stride in enumerate(combined.strides)}
        | dict(zip("i", column.strides))
        for layout, row, combined, column in zip(layouts, rows, along, columns)
    }
    sizes = along[0].shape or ((1,) if loop.axes else ())
    has_columns = bool(groups[2]) or not loop.axes
    return Nest(rows[0].shape, sizes, product(columns[0].shape), has_columns, strides)


def _groups(loop: Loop) -> tuple[list[int], ...]:
    assert loop.target.layout is not None
    rank = len(loop.shape)
    if loop.axes:
        order = terms.preferred_order([loop.value], rank)
    elif loop.kind == "scatter":
        order = list(range(rank))
    else:
        order = terms.storage_order(loop.target.layout)
    along = [axis for axis in order if axis in loop.axes]
    moving = [axis for axis in order if loop.shape[axis] != 1]
    kept = [axis for axis in moving if axis not in along]
    if not kept or (moving[-1] in along and not _is_short(loop, _last_run(loop, along))):
        return kept, along, []
    inner = _last_run(loop, kept)
    if _is_short(loop, inner) and loop.kind != "scatter":
        # Such as three colour channels: better a strided run than a very short one.
        if along:
            return kept, along, []
        outer = _last_run(loop, kept[: -len(inner)])
        inner = outer if outer and not _is_short(loop, outer) else inner
    return [axis for axis in kept if axis not in inner], along, inner


def _is_short(loop: Loop, axes: Sequence[int]) -> bool:
    return typical(product(loop.shape[axis] for axis in axes)) < _SHORT_AXIS


def _last_run(loop: Loop, axes: list[int]) -> list[int]:
    """The longest tail of these axes that every operand walks as one."""
    layouts = terms.layouts(loop.target, loop.value)
    start = max(len(axes) - 1, 0)
    while start and len(_merged(layouts, axes[start - 1 :])[0].shape) == 1:
        start -= 1
    return axes[start:]


def _merged(layouts: Sequence[Layout], axes: Sequence[int]) -> list[Layout]:
    return merge_axes([layout.transpose(axes) for layout in layouts])
