"""The error at each layer of two models, and how much of it each layer adds.

What a layer adds is measured: the more exact model runs again, with each tensor replaced by its
counterpart as soon as it has been computed. Each layer is then given the same operands in both.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnxsmith.core.dtypes import FLOAT64, Array, DType, is_float, is_integer, is_narrow_float
from onnxsmith.errors import InputError
from onnxsmith.files import to_array
from onnxsmith.operators.survey import origin_of
from onnxsmith.verbs.comparing.differences import Difference, alike_in_type, differences
from onnxsmith.verbs.comparing.pairing import Result, pair_results, relative_error, results_of
from onnxsmith.verbs.comparing.stepping import Stepper
from onnxsmith.verbs.comparing.tolerance import float_info

#: Every quantised layer adds some error. One adds much if it adds this many times the median.
_MUCH = 4
#: A smaller error gets no explanation.
_NOTABLE = 0.01


@dataclass(frozen=True)
class Layer:
    """A row of the table. Errors are the norm of the difference, as a share of the tensor's."""

    #: The node's name or, if it has none, that of its first output.
    node: str
    operator: str
    tensor: str
    #: The name of that tensor in the judge.
    counterpart: str
    error: float
    #: The error if the layer is given the same operands on both sides; None if that is not known.
    added: float | None = None
    note: str = ""


class Blame(NamedTuple):
    node: ir.Node | None
    difference: Difference
    place: str

    def __str__(self) -> str:
        return f"{self.place}: {self.difference}"


class _Pair(NamedTuple):
    ours: Result
    theirs: Result
    layer: Layer
    #: What the layer gave on each side, from the same operands.
    got: Array
    want: Array


class LayerComparison:
    def __init__(
        self,
        ours: Stepper,
        theirs: Stepper,
        feeds: tuple[Mapping[str, Any], Mapping[str, Any]],
        ports: list[tuple[ir.Value, ir.Value]],
    ) -> None:
        """`feeds` are those of each model, and `ports` the inputs and outputs that correspond."""
        #: The judge's tensors, by name.
        self.expected = theirs.run(feeds[1])
        results = results_of(ours, ours.run(feeds[0])), results_of(theirs, self.expected)
        paired = pair_results(*results, ports)
        self._paired = {*paired, *paired.values()}
        rounded = [sum(result.is_rounded for result in side) for side in results]
        #: Which of the two is the more exact; if neither, the judge.
        self._exact = exact = int(rounded[1] <= rounded[0])
        others = {pair[exact].name: (pair[exact], pair[1 - exact]) for pair in paired.items()}

        def replace(name: str, _: Array) -> Array | None:
            return others[name][0].like(others[name][1].real()) if name in others else None

        forced = None
        with suppress(InputError):  # An index of the one may be out of range in the other.
            forced = (ours, theirs)[exact].run(feeds[exact], replace)
        self._pairs = [self._measure(x, paired[x], forced) for x in results[0] if x in paired]
        self._pairs = [pair for pair in self._pairs if pair.ours.node or pair.layer.error]

    @property
    def layers(self) -> list[Layer]:
        return [pair.layer for pair in self._pairs]

    def blame(self, tolerance: float | None) -> Blame | None:
        """The first layer that adds much. If they are quantised and none does, the worst."""
        pairs = self._pairs
        if any(pair.ours.codes or pair.theirs.codes for pair in pairs):
            added = [pair.layer.added or 0 for pair in pairs]
            much = min(_MUCH * np.median(added), max(added))
            pairs = [pair for pair, error in zip(pairs, added) if error >= much]
        for pair in pairs:
            got, want = alike_in_type(pair.got, pair.want)
            got = got.reshape(want.shape) if got.size == want.size else got
            (found,) = differences([pair.layer.tensor], [got], [want], tolerance)
            if found.problem and pair.layer.note:
                found = Difference(found.name, found.error, f"{found.problem}; {pair.layer.note}")
            if found.problem:
                return Blame(pair.ours.node, found, self._place(pair))
        return None

    def _measure(self, ours: Result, theirs: Result, forced: Mapping[str, Array] | None) -> _Pair:
        results, exact = (ours, theirs), self._exact
        arrays = [result.real() for result in results]
        error, added = relative_error(arrays[1 - exact], arrays[exact]), None
        if forced is not None:
            arrays[exact] = results[exact].real(forced[results[exact].name])
            added = relative_error(arrays[1 - exact], arrays[exact])
        is_notable = added is not None and added > _NOTABLE and ours.array.size == theirs.array.size
        note = _explain(results[exact], results[1 - exact], arrays[exact]) if is_notable else ""
        node, name = ours.node, _best_name(ours, theirs)
        label, operator = (
            (node.name or origin_of(node).output, node.op_type) if node else (name, "input")
        )
        layer = Layer(label, operator, name, _best_name(theirs, ours), error, added, note)
        return _Pair(ours, theirs, layer, *arrays)

    def _place(self, pair: _Pair) -> str:
        ours, theirs = map(self._since_last_pair, (pair.ours, pair.theirs))
        if not ours:
            return f"input {pair.layer.tensor!r}"
        if len(ours) == 1:
            return str(origin_of(ours[0]))
        if len(theirs) == 1:
            return f"in the judge, {origin_of(theirs[0])}"
        return (
            f"cannot tell which of the {len(ours)} nodes from {origin_of(ours[-1])} on,"
            " since the judge has no tensors like theirs"
        )

    def _since_last_pair(self, result: Result) -> list[ir.Node]:
        """Its node, and those before it whose results have no counterpart; the earliest last."""
        results = [result]
        for found in results:
            results += (x for x in found.sources if x not in self._paired and x not in results)
        return list(dict.fromkeys(x.node for x in results if x.node))


def _best_name(result: Result, other: Result) -> str:
    names, shared = [value.name or "" for value in result.chain], {x.name for x in other.chain}
    return next((name for name in names if name in shared), names[0])


def _explain(exact: Result, rounded: Result, numbers: Array) -> str:
    """Why a layer's rounded result is far from the `numbers` that it should be."""
    wide, got = numbers.astype(FLOAT64).ravel(), rounded.real().ravel()
    if rounded.codes and is_float(numbers.dtype):
        low, high = rounded.codes[0].span(rounded.codes[1].dtype)
        if relative_error(np.clip(wide, low, high), wide) > relative_error(got, wide) / 2:
            return f"it saturates: the codes span {low:.4g} to {high:.4g}"
        if rounded.codes[0].scale > np.sqrt(np.mean(wide**2)) / 4:
            return f"its step of {rounded.codes[0].scale:.4g} is too coarse"
    elif rounded.narrow is not None:
        for pair in zip(
            *(result.node.inputs if result.node else () for result in (exact, rounded))
        ):
            weight, copy = (x and ir.convenience.get_const_tensor(x) for x in pair)
            if weight and copy and (fault := _range_fault(to_array(weight), to_array(copy).dtype)):
                return f"its weight {pair[1].name!r} {fault}"
        if fault := _range_fault(wide, rounded.narrow):
            return f"it {fault}"
    return ""


def _range_fault(wide: Array, dtype: DType) -> str | None:
    if not (is_narrow_float(dtype) and is_float(wide.dtype)):
        return None
    info, sizes = float_info(dtype), np.abs(wide.astype(FLOAT64))
    largest = sizes[np.isfinite(sizes)].max(initial=0)
    if largest > info.max:
        return f"overflows {dtype.name}: it reaches {largest:.4g}"
    return (
        f"underflows {dtype.name}: it reaches only {largest:.4g}"
        if 0 < largest < info.tiny
        else None
    )


def one_step_apart(
    original: Stepper, rewritten: Stepper, feeds: Mapping[str, Any], given: Mapping[str, Any]
) -> list[Difference]:
    """How each tensor of a rewritten model differs, given the original's operands.

    A rounding error may move a quantised tensor by one step, and from there the two drift apart.
    """
    expected = original.run(feeds)
    found = []
    for name, got in rewritten.run(given, lambda name, _: expected.get(name)).items():
        if (want := expected.get(name)) is not None:
            got = got.reshape(want.shape) if got.size == want.size else got
            are_codes = got.shape == want.shape and is_integer(want.dtype) and want.itemsize <= 2
            if not (are_codes and (abs(got.astype(int) - want.astype(int)) <= 1).all()):
                found += differences([name], [got], [want])
    return found
