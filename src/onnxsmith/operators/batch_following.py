"""The trace that follows a batch as a symbol, to where the model was written for one size."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from onnxsmith.core.builder import current
from onnxsmith.core.graph import Node, Origin, Requirement
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import OnnxsmithWarning
from onnxsmith.operators.batch_fixes import RECURRENT, Place, batch_axis, find_fixes
from onnxsmith.operators.batches import BATCH, Batch, RebatchingWalk
from onnxsmith.operators.survey import Functions, origin_of
from onnxsmith.operators.values import Value
from onnxsmith.operators.walk import Frame, Walk
from onnxsmith.shapes import Dim, exact_div, product, substitute, symbols_of

_VIEWS = "Flatten", "Reshape", "Squeeze", "Unsqueeze"
#: Each result depends on a whole row along `axis`, which has this default.
_ALONG_AXIS = {"Hardmax": -1, "LogSoftmax": -1, "LpNormalization": -1, "Softmax": -1}
#: Only their first axis is one of separate items.
_ON_IMAGES = "AveragePool", "Conv", "ConvTranspose", "InstanceNormalization", "MaxPool"


class FollowingWalk(RebatchingWalk):
    """The first trace, which fills `batch.fixes`."""

    def __init__(self, functions: Functions, batch: Batch) -> None:
        super().__init__(functions, batch, lenient=True)
        self._outer: dict[Node, Dim] = {}
        self._main = next(iter(batch.axes)).graph
        #: The first node that makes one result of all the items.
        self._mixer: Origin | None = None

    def trace(self, node: ir.Node, inputs: list[Value | None], frame: Frame) -> list[Value]:
        if frame.hidden or not (places := self._places(inputs)):
            return super().trace(node, inputs, frame)
        operands = {i: x for i, x in enumerate(inputs) if isinstance(x, Tensor)}
        if not node.domain and (fixes := list(find_fixes(node, operands, places, self.batch.old))):
            self.batch.fixes[frame.callers, node] = fixes
        inputs = self._corrected(node, inputs, frame)
        results, places = Walk.trace(self, node, inputs, frame), self._places(inputs)
        for y in (y for y in results if isinstance(y, Tensor)):
            self._follow(node, list(places.values()), y)
        outputs = node.outputs if node.graph is self._main else ()
        given = self._places([y for x, y in zip(outputs, results) if x.is_graph_output()])
        is_hidden = any(map(self._hides, given.values()))
        if self._mixer is None and (is_hidden or self._mixes(node, places, results)):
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

    def _places(self, values: Sequence[Value | None]) -> dict[int, Place]:
        """For each of the values that has the batch, by its position."""
        places = {}
        for position, x in enumerate(values):
            if isinstance(x, Tensor) and (
                axes := [i for i, n in enumerate(x.shape) if self._grows(n)]
            ):
                old = tuple(map(self._at, x.shape))
                places[position] = Place(old, axes[0], self._outer.get(x.node, 1))
        return places

    def _follow(self, node: ir.Node, sources: list[Place], y: Tensor) -> None:
        for place in self._places([y]).values():
            if node.op_type in _VIEWS:
                outer = exact_div(sources[0].before, product(place.shape[: place.axis]))
            else:
                outer = next((x.outer for x in sources if x.size == place.size), None)
            self._outer.setdefault(y.node, 1 if outer is None else outer)

    def _mixes(self, node: ir.Node, places: Mapping[int, Place], results: Sequence[Value]) -> bool:
        if node.op_type in RECURRENT and 0 in places:
            return places[0].axis != batch_axis(node)
        if node.op_type in ("Shape", "Size", "CastLike"):
            return False
        if self._places(results):
            return self._mixes_within(node, places, results)
        # A size that depends on data, as after NonMaxSuppression, may hold all the items.
        sizes = symbols_of(n for y in results if isinstance(y, Tensor) for n in y.shape)
        from_data = any(current().trace.binders[name].op != "input" for name in sizes)
        return not from_data and all(isinstance(y, Tensor) for y in results)

    def _mixes_within(
        self, node: ir.Node, places: Mapping[int, Place], results: Sequence[Value]
    ) -> bool:
        """Though its result grows with the batch, as the scores of attention over all items do."""
        if any(isinstance(y, Tensor) and sum(map(self._grows, y.shape)) > 1 for y in results):
            return True
        if (place := places.get(0)) is None:
            return False
        if node.op_type in _ALONG_AXIS:
            axis = node.attributes.get_int("axis", _ALONG_AXIS[node.op_type])
            return axis % len(place.shape) == place.axis
        return node.op_type in _ON_IMAGES and place.axis != 0

    def _hides(self, place: Place) -> bool:
        """Whether the first axis looks like the batch's, while the items lie within a later one."""
        return place.axis != 0 and place.shape[0] == self.batch.old != place.size
