"""How the axes of two shapes with the same elements correspond."""

from __future__ import annotations

from onnxsmith.shapes.dims import Dim, Shape


def added_axes(short: Shape, long: Shape) -> list[int] | None:
    """The axes of size 1 in `long` that are all its difference from `short`."""
    added: list[int] = []
    for axis, size in enumerate(long):
        if short[axis - len(added) :][:1] != (size,):
            if size != 1:
                return None
            added.append(axis)
    return added if len(short) + len(added) == len(long) else None


def merged_axes(fine: Shape, coarse: Shape) -> list[list[int]] | None:
    """For each axis of `coarse`, the consecutive axes of `fine` that make it."""
    groups: list[list[int]] = []
    axis = 0
    for size in coarse:
        start = axis
        covered: Dim = 1
        while axis < len(fine) and (covered != size or (axis == start and fine[axis] == 1)):
            covered, axis = covered * fine[axis], axis + 1
        if covered != size:
            return None
        groups.append(list(range(start, axis)))
    if not groups or any(size != 1 for size in fine[axis:]):
        return None
    groups[-1] += range(axis, len(fine))
    return groups
