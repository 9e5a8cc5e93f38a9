"""Which layer of one model corresponds to which of another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import onnx_ir as ir

from onnxsmith.core.dtypes import FLOAT64, Array, DType, is_float, is_integer, is_narrow_float
from onnxsmith.verbs.comparing.codes import Coding, coding_of
from onnxsmith.verbs.comparing.stepping import Stepper, reads

_SAMPLES = 512
#: The errors up to which two tensors are one: if both are exact, and if one is rounded.
_EQUAL, _SIMILAR = 1e-3, 0.25
#: Exporters number their tensors. Names are believed if this share of them agree in size.
_TRUSTED = 0.9


@dataclass(eq=False)
class Result:
    """A node's result, together with the QDQ pair or the Cast that follows it."""

    #: The node's own output first.
    chain: list[ir.Value]
    #: The numbers of the last of those.
    array: Array
    #: The results that the node reads.
    sources: list[Result] = field(default_factory=list)
    #: The scale and the integers, if it is quantised on the way.
    codes: tuple[Coding, Array] | None = None
    #: The narrow float that it is rounded to on the way, if any.
    narrow: DType | None = None

    @property
    def name(self) -> str:
        return self.chain[-1].name or ""

    @property
    def node(self) -> ir.Node | None:
        return self.chain[0].producer()

    @property
    def op_type(self) -> str:
        return self.node.op_type.removeprefix("QLinear") if self.node else ""

    @property
    def is_rounded(self) -> bool:
        return self.codes is not None or self.narrow is not None

    def real(self, array: Array | None = None) -> Array:
        array = self.array if array is None else array
        return self.codes[0].decode(array) if self.codes and is_integer(array.dtype) else array

    def like(self, real: Array) -> Array:
        """Those numbers in this result's type."""
        is_coded = is_integer(self.array.dtype) and is_float(real.dtype)
        return self.codes[0].encode(real, self.array.dtype) if self.codes and is_coded else real

    @cached_property
    def sample(self) -> Array | None:
        """None if its numbers could be those of any other tensor."""
        real = self.real()
        if not is_float(real.dtype) or real.size < 2:
            return None
        places = np.random.default_rng(0).integers(real.size, size=_SAMPLES)
        picked = np.asarray(real.flat[places], FLOAT64)
        return picked if np.isfinite(picked).all() and np.ptp(picked) else None


def results_of(stepper: Stepper, arrays: Mapping[str, Array]) -> list[Result]:
    """In running order."""
    results: dict[ir.Value, Result] = {}
    for value in stepper.values:
        if value.name in arrays and value not in results:
            chain = list(_chain(value, stepper, arrays))
            found = [arrays[item.name or ""] for item in chain]
            node = None if value in stepper.inputs else value.producer()
            sources = [results[x] for x in (reads(node) if node else ()) if x in results]
            result = Result(chain, found[-1], sources)
            result.narrow = next(filter(is_narrow_float, (array.dtype for array in found)), None)
            for item, array in zip(chain, found):
                if is_integer(array.dtype) and (coding := coding_of(item)):
                    result.codes = coding, array
            results |= dict.fromkeys(chain, result)
    return list(dict.fromkeys(results.values()))


def _chain(value: ir.Value, stepper: Stepper, arrays: Mapping[str, Array]) -> Iterator[ir.Value]:
    def only_rounds(node: ir.Node) -> bool:
        if node.inputs[0] is not value or (name := node.outputs[0].name) not in arrays:
            return False
        types = (arrays[each or ""].dtype for each in (value.name, name))
        is_cast = node.op_type == "Cast" and all(map(is_float, types))
        return is_cast or node.op_type in ("QuantizeLinear", "DequantizeLinear")

    while True:
        yield value
        readers = [node for node in value.consumers() if node.op_type != "Shape"]
        if value in stepper.outputs or not readers or not all(map(only_rounds, readers)):
            return
        value = readers[0].outputs[0]


def relative_error(got: Array, want: Array) -> float:
    """The norm of the difference, as a share of that of `want`."""
    if got.size != want.size:
        return np.inf
    if got.dtype.hasobject or want.dtype.hasobject:
        return float(np.mean(got.ravel() != want.ravel())) if got.size else 0.0
    a, b = (x.astype(FLOAT64).ravel() for x in (got, want))
    finite = np.isfinite(a) & np.isfinite(b)
    if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return np.inf
    a, b = a[finite], b[finite]
    with np.errstate(all="ignore"):
        gap = np.linalg.norm(a - b)
        return float(gap and gap / (np.linalg.norm(b) or np.linalg.norm(a)))


def pair_results(
    ours: list[Result], theirs: list[Result], ports: Iterable[tuple[ir.Value, ir.Value]]
) -> dict[Result, Result]:
    """By `ports`, by name, by value, and last by having the same operator and operands."""
    pairs: dict[Result, Result] = {}
    free = dict.fromkeys(theirs)

    def pair(result: Result, other: Result | None) -> None:
        if result not in pairs and other in free:
            pairs[result] = other
            del free[other]

    owners = {value: result for result in (*ours, *theirs) for value in result.chain}
    for own, other in ports:
        if own in owners:
            pair(owners[own], owners.get(other))
    by_name = {value.name: result for result in theirs for value in result.chain}
    namesakes = [(s, by_name[x.name]) for s in ours for x in s.chain[::-1] if x.name in by_name]
    fitting = [(a, b) for a, b in namesakes if a.array.size == b.array.size]
    for result, namesake in fitting if len(fitting) >= _TRUSTED * len(namesakes) else ():
        pair(result, namesake)
    by_size: dict[int, list[Result]] = defaultdict(list)
    by_place: dict[object, list[Result]] = defaultdict(list)
    for result in theirs:
        by_size[result.array.size].append(result)
        by_place[result.op_type, tuple(result.sources)].append(result)

    def pair_by_value(limit: float) -> None:
        """The closest first, since a Relu's result is also much like its operand."""
        found = [
            (gap, other.op_type != result.op_type, result, other)
            for result in ours
            if result not in pairs
            for other in by_size[result.array.size]
            if other in free and (gap := _distance(result, other)) <= limit
        ]
        for *_, result, other in sorted(found, key=lambda item: item[:2]):
            pair(result, other)

    pair_by_value(_SIMILAR if any(result.is_rounded for result in (*ours, *theirs)) else _EQUAL)
    for result in (result for result in ours if result not in pairs):
        placed = by_place[result.op_type, tuple(map(pairs.get, result.sources))]
        alike = [x for x in placed if x in free and x.array.size == result.array.size]
        pair(result, min(alike, key=partial(_distance, result), default=None))
    return pairs


def _distance(result: Result, other: Result) -> float:
    if result.sample is None or other.sample is None:
        return np.inf
    return float(np.linalg.norm(result.sample - other.sample) / np.linalg.norm(other.sample))
