"""Joins loops that go over the same rows, so that a row is read while it is still in the cache.

A softmax or a norm that no kernel takes becomes one loop with several reductions, and a loop
whose result is only copied writes it there itself.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from onnxsmith.schedule import terms
from onnxsmith.schedule.capabilities import Capabilities
from onnxsmith.schedule.steps import Call, Check, Loop, Step, all_blocks, count_touches
from onnxsmith.schedule.terms import Buffer, Term, View
from onnxsmith.shapes import Layout, Shape, merge_axes, product, typical

#: These cost less to compute again than to store.
_CHEAP = {"load", "add", "sub", "mul", "neg", "abs", "cast", "same"}
_CHEAP |= {"eq", "lt", "le", "min", "max", "where", "not", "and", "or"}
#: How many steps back a loop looks for what it reads.
_REACH = 12
#: Rows that lie side by side are walked this many at a time, at least.
_SIDE_BY_SIDE = 64

_Join = Callable[[Loop, Loop, Capabilities], Loop | None]


def fuse_rows(steps: list[Step], target: Capabilities) -> None:
    touches = count_touches(steps)
    for block in all_blocks(steps):
        for join in _write_in_place, _finish_reduction, _share_rows:
            done: list[Step] = []
            for step in block:
                done.append(step)
                while _absorb_source(done, join, touches, target):
                    pass
            block[:] = done


def _absorb_source(
    done: list[Step], join: _Join, touches: Counter[Buffer], target: Capabilities
) -> bool:
    """Move into the last step an earlier loop whose result only it reads."""
    if not is_plain(reader := done[-1]):
        return False
    assert isinstance(reader, Loop)
    read = set(reader.buffers())
    for index in reversed(range(max(len(done) - _REACH, 0), len(done) - 1)):
        source = done[index]
        if not is_plain(source) and not isinstance(source, Call | Check):
            return False  # It may change what an earlier loop reads.
        if not isinstance(source, Loop) or (buffer := source.target.buffer) is None:
            continue
        private = buffer.role == "temporary" and buffer in read and touches[buffer] == 2
        if private and source.allocates == [buffer] and (joined := join(source, reader, target)):
            touches.subtract(read.intersection(source.buffers()))
            origins = tuple(dict.fromkeys(source.origins + reader.origins))
            done[-1] = replace(joined, origins=origins, allocates=reader.allocates)
            del done[index]
            return True
    return False


def is_plain(step: Step) -> bool:
    if not isinstance(step, Loop) or step.kind not in ("map", "reduce"):
        return False
    return step.target.buffer is not None and step.target.buffer.role in ("temporary", "output")


def _write_in_place(source: Loop, reader: Loop, target: Capabilities) -> Loop | None:
    """The reader only copies, as a part of a concatenation does."""
    written, read, final = source.target.view, reader.value.view, reader.target.view
    if source.axes or reader.axes or not (written and read and final):
        return None
    if written.buffer.dtype != final.buffer.dtype or reader.value.dtype != source.value.dtype:
        return None
    own, order = terms.storage_order(written.layout), terms.storage_order(read.layout)
    if not View(read.buffer, read.layout.transpose(order)).is_whole:
        return None
    place = final.layout.transpose(order).reshape(written.layout.transpose(own).shape)
    if place is None or merge_axes([place])[0].strides[-1:] != (1,):
        return None
    place = place.transpose([own.index(axis) for axis in range(len(own))])
    return replace(source, target=View(final.buffer, place).load(source.target.dtype))


def _finish_reduction(source: Loop, reader: Loop, target: Capabilities) -> Loop | None:
    """The reader has one element for each row, as the division of a mean has."""
    if source.kind != "reduce" or reader.axes:
        return None
    kept = tuple(1 if axis in source.axes else n for axis, n in enumerate(source.shape))
    if (moved := _reshaped(reader, kept)) is None:
        return None
    stored, value = (
        terms.viewed(term, lambda layout: layout.broadcast(source.shape))
        for term in (moved.target, moved.value)
    )
    return _substituted(source, Loop("reduce", source.shape, stored, value, axes=source.axes))


def _share_rows(source: Loop, reader: Loop, target: Capabilities) -> Loop | None:
    """The reader goes over each whole row again."""
    if source.kind == "map" and not _is_cheap(source.value, source.axes):
        return None
    if not source.axes:
        moved = _reshaped(source, reader.shape) if reader.axes else None
        return moved and _substituted(moved, reader)
    if reader.axes and (reader.shape, reader.axes) != (source.shape, source.axes):
        return None
    if not stays_cached(source, target):
        return None
    moved = _reshaped(reader, source.shape)
    return moved and _substituted(source, replace(moved, axes=source.axes))


def _is_cheap(value: Term, axes: tuple[int, ...]) -> bool:
    """Whether it may be computed again in each sweep. What is the same all along a row is not."""
    moving = set[Term]()
    for term in terms.walk(value):
        own = term.layout and (not axes or any(term.layout.strides[axis] != 0 for axis in axes))
        if own or (term.op != "reduce" and moving.intersection(term.args)):
            moving.add(term)
    return all(term.op in _CHEAP for term in moving)


def stays_cached(loop: Loop, target: Capabilities) -> bool:
    order = terms.preferred_order([loop.value], len(loop.shape))
    innermost = [axis for axis in order if loop.shape[axis] != 1][-1:]
    together = 1 if set(innermost) <= set(loop.axes) else _SIDE_BY_SIDE
    length = typical(product(loop.shape[axis] for axis in loop.axes))
    return length * together * loop.value.dtype.itemsize <= target.cache_bytes


def _reshaped(loop: Loop, shape: Shape) -> Loop | None:
    if shape == loop.shape:
        return loop
    if product(shape) != product(loop.shape):
        return None
    stored, value = (terms.reshaped(term, shape) for term in (loop.target, loop.value))
    return replace(loop, shape=shape, target=stored, value=value) if stored and value else None


def _substituted(source: Loop, reader: Loop) -> Loop | None:
    """The reader with the source's formula, if it reads each element where that writes it."""
    buffer = source.target.buffer
    assert buffer is not None
    reads = [term for term in terms.walk(reader.value) if term.buffer is buffer]
    if any(term.args or places(term) != places(source.target) for term in reads):
        return None
    value = terms.inlined(reader.value, buffer, source.value)
    if len(terms.walk(value)) > terms.LONGEST_FORMULA:
        return None
    return replace(reader, value=terms.deduplicated(value))


def places(load: Term) -> Layout:
    assert load.layout is not None
    strides = (0 if n == 1 else s for n, s in zip(load.layout.shape, load.layout.strides))
    return replace(load.layout, strides=tuple(strides))
