"""Another model as the judge. Its types, and the names of its inputs and outputs, may differ."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxsmith.core.dtypes import DType, is_integer, is_narrow_float
from onnxsmith.engine.dispatch import Variants
from onnxsmith.engine.feeds import normalise
from onnxsmith.files import all_graphs
from onnxsmith.files.elements import dtype_from_onnx
from onnxsmith.operators.tracing import values_by_name
from onnxsmith.rewrites.matching import attribute
from onnxsmith.runtime.ports import Port, numpy_dtype
from onnxsmith.verbs.comparing.codes import coding_of
from onnxsmith.verbs.comparing.differences import alike_in_type, has_floats
from onnxsmith.verbs.comparing.layers import LayerComparison
from onnxsmith.verbs.comparing.stepping import Stepper


def narrow_types(model: ir.Model) -> set[DType]:
    """The floats of less than 32 bits that it takes, stores or casts to."""
    codes = {value.dtype for value in model.graph.inputs}
    for graph in all_graphs(model):
        codes |= {x.const_value.dtype for x in graph.initializers.values() if x.const_value}
        casts = (n for n in graph if n.op_type == "Cast" and "to" in n.attributes)
        codes |= {attribute(n, "to") for n in casts if not n.attributes["to"].is_ref()}
    known = (code for code in ir.DataType if code in codes and "FLOAT" in code.name)
    return set(filter(is_narrow_float, (dtype_from_onnx(code.value) for code in known)))


class Rivals:
    """Two models on the reference target. If `rounds`, each narrow float is rounded on the way."""

    def __init__(self, ours: Variants, theirs: Variants, rounds: bool) -> None:
        self._sides, self._rounds = (ours, theirs), rounds
        self._values = [values_by_name(side.source.load().graph) for side in self._sides]
        self._inputs = _matched(ours.first.inputs, theirs.first.inputs, in_order=False)
        self._outputs = _matched(ours.first.outputs, theirs.first.outputs, in_order=True)

    def expected(self, feeds: Mapping[str, Any]) -> list[Any]:
        """The judge's outputs, in the order of ours."""
        results, ports = self._run(1, self._their_feeds(feeds)), self._sides[1].first.outputs
        named = dict(zip((port.name for port in ports), results))
        if len(self._outputs) != len(ports) or len(ports) != len(self._sides[0].first.outputs):
            return results
        return [self._comparable(named[pair[1].name], pair, 1) for pair in self._outputs]

    def got(self, feeds: Mapping[str, Any], results: Sequence[Any]) -> list[Any]:
        """Our outputs, from those that the target gave."""
        results = self._run(0, feeds) if self._rounds else results
        if len(results) != len(self._outputs):
            return list(results)
        return [self._comparable(x, pair, 0) for x, pair in zip(results, self._outputs)]

    def by_layer(self, feeds: Mapping[str, Any]) -> LayerComparison:
        ours, theirs = self._values
        ports = [(ours[a.name], theirs[b.name]) for a, b in (*self._inputs, *self._outputs)]
        return LayerComparison(*self._steppers, (feeds, self._their_feeds(feeds)), ports)

    @cached_property
    def _steppers(self) -> tuple[Stepper, Stepper]:
        return Stepper(self._sides[0]), Stepper(self._sides[1])

    def _run(self, side: int, feeds: Mapping[str, Any]) -> list[Any]:
        ports = self._sides[side].first.outputs
        if not self._rounds or any(port.kind != "tensor" for port in ports):
            return self._sides[side].run(feeds)
        tensors = self._steppers[side].run(feeds)
        return [tensors[port.name] for port in ports]

    def _their_feeds(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        ours = {port.name for port in self._sides[0].first.inputs}
        given = {name: x for name, x in feeds.items() if name not in ours}
        for pair in self._inputs:
            own, other = pair
            x = feeds.get(own.name)
            if own.dtype != other.dtype and own.kind == other.kind == "tensor":
                x, dtype = self._comparable(normalise(own, x), pair, 0), numpy_dtype(other.dtype)
                coding = coding_of(self._values[1][other.name])
                with np.errstate(all="ignore"):
                    x = coding.encode(x, dtype) if coding and is_integer(dtype) else x.astype(dtype)
            given[other.name] = x
        return given

    def _comparable(self, x: Any, pair: tuple[Port, Port], side: int) -> Any:
        """If the two ports differ in type: codes as real numbers, and floats in the wider type."""
        own, other = pair[side], pair[1 - side]
        if own.dtype == other.dtype or not own.kind == other.kind == "tensor":
            return x
        if is_integer(x.dtype) and (coding := coding_of(self._values[side][own.name])):
            x = coding.decode(x)
        like = np.empty(0, numpy_dtype(other.dtype))
        return alike_in_type(x, like if has_floats(like) else np.empty(0, np.float32))[0]


def _matched(
    ours: Sequence[Port], theirs: Sequence[Port], in_order: bool
) -> list[tuple[Port, Port]]:
    """By name if they have the same names, and else in order, if that can be meant."""
    named = {port.name: port for port in theirs}
    same_names = named.keys() == {port.name for port in ours}
    if same_names or not (in_order or len(ours) == len(theirs)):
        return [(port, named[port.name]) for port in ours if port.name in named]
    return list(zip(ours, theirs))
