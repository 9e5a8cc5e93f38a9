"""Change a batch size that an exporter wrote into a model's constants.

A first trace follows the batch as a symbol, and notes each operand that still has the old size:
the shape of a Reshape, the sizes of a Resize, a class token, an initial state. The real trace then
corrects those operands.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import onnx_ir as ir

from onnxsmith.core import ops
from onnxsmith.core.builder import current
from onnxsmith.core.contents import dims_of
from onnxsmith.core.graph import Node, Origin, Requirement
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import OnnxsmithWarning
from onnxsmith.operators.interface import DeclaredShape, declared_shape
from onnxsmith.operators.survey import Functions, origin_of
from onnxsmith.operators.values import Value
from onnxsmith.operators.walk import Frame, Walk
from onnxsmith.shapes import Dim, Shape, exact_div, product, substitute, symbols_of

Declared = Mapping[ir.Value, DeclaredShape | None]

#: The symbol that the first trace follows.
_BATCH = "batch__"
_VIEWS = "Flatten", "Reshape", "Squeeze", "Unsqueeze"
#: Where a recurrent layer takes its initial states.
_STATES = {"GRU": [5], "LSTM": [5, 6], "RNN": [5]}


class Fix(NamedTuple):
    """An operand of a node that has the old batch size along an axis."""

    position: int
    axis: int
    #: Whether it lists sizes. If not, it is a tensor to broadcast.
    lists_sizes: bool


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
            value: [_BATCH if i == axis else n for i, n in enumerate(declared[value] or ())]
            for value, axis in self.axes.items()
        }


class RebatchingWalk(Walk):
    """Corrects the operands that `batch` lists."""

    def __init__(self, functions: Functions, batch: Batch, **options: Any) -> None:
        super().__init__(functions, **options)
        self.batch = batch
        self._size: Dim | None = None

    def trace(self, node: ir.Node, inputs: list[Value | None], frame: Frame) -> list[Value]:
        if self._size is None:  # The first node is one of the main graph.
            value, axis = next(iter(self.batch.axes.items()))
            self._size = frame.values[value].shape[axis]  # type: ignore[union-attr]
        inputs = list(inputs)
        for fix in self.batch.fixes.get((frame.callers, node), ()):
            if isinstance(x := inputs[fix.position], Tensor):
                sizes = list(x.dims() if fix.lists_sizes else x.shape)
                sizes[fix.axis] = sizes[fix.axis] // self.batch.old * self._size
                inputs[fix.position] = (
                    ops.from_dims(sizes) if fix.lists_sizes else x.broadcast_to(sizes)
                )
        return super().trace(node, inputs, frame)


class _Place(NamedTuple):
    """Where the batch lies in a tensor."""

    axis: int
    #: If that axis is a merger of several, the size of those before the batch.
    outer: Dim = 1


class FollowingWalk(RebatchingWalk):
    """The first trace, which fills `batch.fixes`."""

    def __init__(self, functions: Functions, batch: Batch) -> None:
        super().__init__(functions, batch, lenient=True)
        self._outer: dict[Node, Dim] = {}
        #: The first node that makes one result of all the items.
        self._mixer: Origin | None = None

    def trace(self, node: ir.Node, inputs: list[Value | None], frame: Frame) -> list[Value]:
        tensors = {i: x for i, x in enumerate(inputs) if isinstance(x, Tensor)}
        places = {i: place for i, x in tensors.items() if (place := self._place(x))}
        if not places or frame.hidden:
            return super().trace(node, inputs, frame)
        if not node.domain and (fixes := list(self._fixes(node, tensors, places))):
            self.batch.fixes[frame.callers, node] = fixes
        results = super().trace(node, inputs, frame)
        for y in (y for y in results if isinstance(y, Tensor)):
            self._follow(node, [(tensors[i], place) for i, place in places.items()], y)
        if all(isinstance(y, Tensor) and self._is_one_for_all(y) for y in results):
            is_measure = node.op_type in ("Shape", "Size", "CastLike")
            self._mixer = self._mixer or (None if is_measure else origin_of(node))
        return results

    def warn(self, requirements: Sequence[Requirement]) -> None:
        """Of the first node that ties the batch down, or that does not keep its items apart."""
        old, conditions = (
            self.batch.old,
            (x for x in requirements if x.condition.symbols == {_BATCH}),
        )
        if tie := next(
            (x for x in conditions if not x.condition.evaluate({_BATCH: 6 * old})), None
        ):
            message = f"the batch cannot change from {old} because of {tie.origin}: {tie.message}"
        elif self._mixer and old == 1 and set(self.batch.axes.values()) == {0}:
            message = f"{self._mixer} was written for a batch of 1: it drops or mixes the items"
        else:
            return
        warnings.warn(message.replace(_BATCH, "batch"), OnnxsmithWarning, 3)

    def _at(self, dim: Dim, batches: int = 1) -> Dim:
        return substitute(dim, {_BATCH: batches * self.batch.old})

    def _grows(self, dim: Dim) -> bool:
        return _BATCH in symbols_of([dim]) and self._at(dim, 2) != self._at(dim, 3)

    def _place(self, x: Tensor) -> _Place | None:
        axis = next((axis for axis, size in enumerate(x.shape) if self._grows(size)), None)
        return None if axis is None else _Place(axis, self._outer.get(x.node, 1))

    def _is_one_for_all(self, y: Tensor) -> bool:
        """A size that depends on data, as after NonMaxSuppression, may hold all the items."""
        binders = current().trace.binders
        from_data = any(binders[name].op != "input" for name in symbols_of(y.shape))
        return not from_data and self._place(y) is None

    def _follow(self, node: ir.Node, sources: list[tuple[Tensor, _Place]], y: Tensor) -> None:
        if (place := self._place(y)) is None:
            return
        if node.op_type in _VIEWS:
            earlier = product(map(self._at, y.shape[: place.axis]))
            outer = exact_div(self._before(*sources[0]), earlier)
        else:
            alike = (p.outer for x, p in sources if x.shape[p.axis] == y.shape[place.axis])
            outer = next(alike, None)
        self._outer.setdefault(y.node, 1 if outer is None else outer)

    def _before(self, x: Tensor, place: _Place) -> Dim:
        """The size of all the axes before the batch."""
        return product(map(self._at, x.shape[: place.axis])) * place.outer

    def _fixes(
        self, node: ir.Node, tensors: Mapping[int, Tensor], places: Mapping[int, _Place]
    ) -> Iterator[Fix]:
        position = {"Reshape": 1, "Resize": 3}.get(node.op_type, -1)
        if 0 in places and position in tensors and "axes" not in node.attributes:
            listed = dims_of(tensors[position].node)
            sizes = [] if listed is None else list(listed.flat)
            if sizes and _BATCH not in symbols_of(sizes):
                x, place = tensors[0], places[0]
                axis = place.axis if position == 3 else self._reshaped_axis(x, place, sizes)
                if axis is not None and sizes[axis] not in (0, -1):
                    yield Fix(position, axis, lists_sizes=True)
        if self.batch.old == 1:
            first, place = next(iter(places.items()))
            is_concat = node.op_type == "Concat" and "axis" in node.attributes
            if is_concat and node.attributes["axis"].as_int() % tensors[first].rank == place.axis:
                return
            for i in tensors if is_concat else _STATES.get(node.op_type, ()):
                is_plain = (
                    symbols_of([size := tensors[first].shape[place.axis]]) and self._at(size) == 1
                )
                if is_plain and i in tensors and tensors[i].shape[place.axis :][:1] == (1,):
                    yield Fix(i, place.axis, lists_sizes=False)

    def _reshaped_axis(self, x: Tensor, place: _Place, sizes: Sequence[Dim]) -> int | None:
        """The axis of a Reshape's result that the batch went to at its old size."""
        have = tuple(map(self._at, x.shape))
        if (new := _resolved(have, sizes)) is None:
            return None
        before, fitting = self._before(x, place), []
        for axis, size in enumerate(new):
            outer = exact_div(before, product(new[:axis]))
            if outer is not None and exact_div(size, outer * self.batch.old) is not None:
                fitting.append(axis)
        # A batch of 1 fits an axis of its own, the end of one axis and the start of the next.
        if ones := [axis for axis in fitting if new[axis] == 1]:
            earlier = have[: place.axis][::-1] if have[place.axis] == 1 else ()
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
