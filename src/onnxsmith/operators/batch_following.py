"""The trace that follows a batch as a symbol, and finds the operands that have its old size."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir

from onnxsmith.core.builder import current
from onnxsmith.core.contents import dims_of
from onnxsmith.core.graph import Node, Origin, Requirement
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import OnnxsmithWarning
from onnxsmith.operators.batches import BATCH, Batch, Fix, Move, RebatchingWalk, Repeat, Resize
from onnxsmith.operators.survey import Functions, origin_of
from onnxsmith.operators.values import Value
from onnxsmith.operators.walk import Frame, Walk
from onnxsmith.shapes import Dim, Shape, exact_div, product, substitute, symbols_of

_VIEWS = "Flatten", "Reshape", "Squeeze", "Unsqueeze"
_ARITHMETIC = "Add", "Div", "Mul", "Sub", "Where"
#: Where a recurrent layer takes its initial states.
_STATES = {"GRU": [5], "LSTM": [5, 6], "RNN": [5]}


class _Place(NamedTuple):
    """Where the batch lies in a tensor."""

    #: At the old batch size.
    shape: Shape
    axis: int
    #: If that axis is a merger of several, the size of those before the batch.
    outer: Dim

    @property
    def size(self) -> Dim:
        return self.shape[self.axis]

    @property
    def before(self) -> Dim:
        return product(self.shape[: self.axis]) * self.outer

    def moved_behind(self, size: Dim) -> tuple[int, ...] | None:
        """The order of axes in which those before the batch have this size."""
        others = [axis for axis in range(len(self.shape)) if axis != self.axis]
        for count in range(len(self.shape)):
            if product(self.shape[axis] for axis in others[:count]) == size:
                return *others[:count], self.axis, *others[count:]
        return None


class FollowingWalk(RebatchingWalk):
    """The first trace, which fills `batch.fixes`."""

    def __init__(self, functions: Functions, batch: Batch) -> None:
        super().__init__(functions, batch, lenient=True)
        self._outer: dict[Node, Dim] = {}
        #: The first node that makes one result of all the items.
        self._mixer: Origin | None = None

    def trace(self, node: ir.Node, inputs: list[Value | None], frame: Frame) -> list[Value]:
        if frame.hidden or not (places := self._places(inputs)):
            return super().trace(node, inputs, frame)
        if not node.domain and (fixes := list(self._fixes(node, inputs, places))):
            self.batch.fixes[frame.callers, node] = fixes
        inputs = self._corrected(node, inputs, frame)
        results, places = Walk.trace(self, node, inputs, frame), self._places(inputs)
        for y in (y for y in results if isinstance(y, Tensor)):
            self._follow(node, list(places.values()), y)
        if self._mixer is None and self._mixes(node, places, results):
            self._mixer = origin_of(node)
        return results

    def warn(self, requirements: Sequence[Requirement]) -> None:
        """Of the first node that ties the batch down, or that does not keep its items apart."""
        old = self.batch.old
        about = (item for item in requirements if item.condition.symbols == {BATCH})
        ties = [item for item in about if not item.condition.evaluate({BATCH: 6 * old})]
        if ties:
            cause = f"{ties[0].origin}: {ties[0].message}".replace(BATCH, "batch")
            message = f"the batch cannot change from {old} because of {cause}"
        elif self._mixer and old == 1 and set(self.batch.axes.values()) == {0}:
            message = f"{self._mixer} was written for a batch of 1: it drops or mixes the items"
        else:
            return
        warnings.warn(message, OnnxsmithWarning, 3)

    def _at(self, dim: Dim, batches: int = 1) -> Dim:
        return substitute(dim, {BATCH: batches * self.batch.old})

    def _grows(self, dim: Dim) -> bool:
        return BATCH in symbols_of([dim]) and self._at(dim, 2) != self._at(dim, 3)

    def _places(self, values: Sequence[Value | None]) -> dict[int, _Place]:
        """For each of the values that has the batch, by its position."""
        places = {}
        for position, x in enumerate(values):
            if isinstance(x, Tensor) and (
                axes := [i for i, n in enumerate(x.shape) if self._grows(n)]
            ):
                old = tuple(map(self._at, x.shape))
                places[position] = _Place(old, axes[0], self._outer.get(x.node, 1))
        return places

    def _follow(self, node: ir.Node, sources: list[_Place], y: Tensor) -> None:
        for place in self._places([y]).values():
            if node.op_type in _VIEWS:
                outer = exact_div(sources[0].before, product(place.shape[: place.axis]))
            else:
                outer = next((x.outer for x in sources if x.size == place.size), None)
            self._outer.setdefault(y.node, 1 if outer is None else outer)

    def _mixes(self, node: ir.Node, places: Mapping[int, _Place], results: Sequence[Value]) -> bool:
        if node.op_type in _STATES and 0 in places:
            return places[0].axis != _batch_axis(node)
        if node.op_type in ("Shape", "Size", "CastLike") or self._places(results):
            return False
        # A size that depends on data, as after NonMaxSuppression, may hold all the items.
        sizes = symbols_of(n for y in results if isinstance(y, Tensor) for n in y.shape)
        from_data = any(current().trace.binders[name].op != "input" for name in sizes)
        return not from_data and all(isinstance(y, Tensor) for y in results)

    def _fixes(
        self, node: ir.Node, inputs: Sequence[Value | None], places: Mapping[int, _Place]
    ) -> Iterator[Fix]:
        tensors = {i: x for i, x in enumerate(inputs) if isinstance(x, Tensor)}
        position = {"Reshape": 1, "Resize": 3}.get(node.op_type, -1)
        if 0 in places and position in tensors and "axes" not in node.attributes:
            listed = dims_of(tensors[position].node)
            sizes = [] if listed is None else list(listed.flat)
            if not sizes or BATCH in symbols_of(sizes):
                return
            if node.op_type == "Resize":
                yield Resize(position, places[0].axis)
            else:
                yield from self._reshape_fixes(node, places[0], sizes)
        elif self.batch.old == 1 and (place := next(iter(places.values()))).outer == 1:
            along = node.attributes.get("axis") if node.op_type == "Concat" else None
            is_beside = along is not None and along.value % len(place.shape) != place.axis
            is_arithmetic = node.op_type in _ARITHMETIC and place.size != 1
            for i in tensors if is_beside or is_arithmetic else _STATES.get(node.op_type, ()):
                shape = tensors[i].shape if i in tensors and i not in places else ()
                axis = place.axis + len(shape) - len(place.shape)
                if axis >= 0 and shape[axis] == place.size:
                    yield Repeat(i, axis)

    def _reshape_fixes(self, node: ir.Node, place: _Place, sizes: Sequence[Dim]) -> Iterator[Fix]:
        if (new := _resolved(place.shape, sizes)) is None:
            return
        axis = _reshaped_axis(place, new, self.batch.old)
        if place.size == 1 and (axis is None or new[axis] != 1):
            layers = [x for x in node.outputs[0].consumers() if x.op_type in _STATES]
            own = _batch_axis(layers[0]) if layers else 0
            if new[own : own + 1] == (1,) and (order := place.moved_behind(product(new[:own]))):
                axis = own
                yield Move(0, order)
        if axis is not None and sizes[axis] not in (0, -1):
            yield Resize(1, axis)


def _batch_axis(recurrent: ir.Node) -> int:
    return 0 if recurrent.attributes.get_int("layout", 0) else 1


def _reshaped_axis(place: _Place, new: Shape, batch: int) -> int | None:
    """The axis of a Reshape's result that the batch went to at its old size."""
    fitting = []
    for axis, size in enumerate(new):
        outer = exact_div(place.before, product(new[:axis]))
        if outer is not None and exact_div(size, outer * batch) is not None:
            fitting.append(axis)
    # A batch of 1 fits an axis of its own, the end of one axis and the start of the next.
    if ones := [axis for axis in fitting if new[axis] == 1]:
        earlier = place.shape[: place.axis][::-1] if place.size == 1 else ()
        skipped = next((i for i, size in enumerate(earlier) if size != 1), len(earlier))
        return ones[min(skipped, len(ones) - 1)]
    if len(fitting) > 1 and fitting[-1] == len(new) - 1:
        return fitting[0]  # The last axis is the features.
    return fitting[-1] if fitting else None


def _resolved(have: Shape, sizes: Sequence[Dim]) -> Shape | None:
    """A Reshape's sizes without 0 and -1."""
    new = [have[i] if size == 0 and i < len(have) else size for i, size in enumerate(sizes)]
    if -1 in new:
        if (rest := exact_div(product(have), -product(new))) is None:
            return None
        new[new.index(-1)] = rest
    return tuple(new)
