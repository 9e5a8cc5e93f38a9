"""The most that each buffer can come to hold, for memory that is planned before any data is seen.

A size that depends on data often has a bound: NonZero finds no more than it is given, and a loop
of fixed length can add only so much. This runs the steps on the range of each symbol.
"""

from __future__ import annotations

from collections.abc import Sequence

from onnxsmith.core.graph import Requirement
from onnxsmith.errors import UnsupportedError
from onnxsmith.schedule import steps
from onnxsmith.schedule.terms import Buffer
from onnxsmith.shapes import MAX_SIZE, Dim, bounds, product, substitute, symbol, symbol_name

#: A size that grows in a loop of more turns than this counts as having no bound.
_MOST_TURNS = 4096
#: The least and the greatest value of those symbols of which more is known than they declare.
_Ranges = dict[str, tuple[int, int]]


def find_capacities(block: Sequence[steps.Step]) -> dict[Buffer, int]:
    """In elements, for each buffer whose size is no plain number."""
    analysis = _Analysis()
    analysis.run(block, {})
    return analysis.capacities


class _Analysis:
    def __init__(self) -> None:
        self.capacities: dict[Buffer, int] = {}
        #: Scalars in memory that count something, and the most that they can be.
        self._counts: dict[Buffer, int] = {}

    def run(self, block: Sequence[steps.Step], known: _Ranges) -> _Ranges:
        """What is known after the block."""
        known = dict(known)
        for step in block:
            for buffer in step.allocates:
                self._need(buffer, buffer.count, known, step)
            known = self._step(step, known)
        return known

    def _step(self, step: steps.Step, known: _Ranges) -> _Ranges:
        match step:
            case steps.Copy():
                self._need(step.target, step.at + product(step.source.layout.shape), known, step)
            case steps.Reserve():
                self._need(step.target, product(step.shape), known, step)
            case steps.Swap():
                self._need(step.target, step.source.count, known, step)
            case steps.Call(arguments=steps.Nonzero() as search):
                self._counts[search.found.buffer] = _range(search.count, known)[1]
            case steps.Assign():
                return known | {name: _range(dim, known) for name, dim in step.values.items()}
            case steps.Read() if step.source.buffer in self._counts:
                return known | {step.symbol: (0, self._counts[step.source.buffer])}
            case steps.Read() | steps.Draw():
                return {name: ends for name, ends in known.items() if name != step.symbol}
            case steps.Check():
                return known | _implied(step.requirement, known)
            case steps.Branch():
                return _either(self.run(step.then, known), self.run(step.otherwise, known))
            case steps.Repeat():
                return self._repeat(step, known)
        return known

    def _repeat(self, step: steps.Repeat, known: _Ranges) -> _Ranges:
        turns = 2**62 if step.trips is None else max(_range(step.trips, known)[1], 0)
        counter = {step.counter: (0, max(turns - 1, 0))}
        known = known | counter
        for turn in range(max(turns, 1)):
            if (wider := _either(known, self.run(step.body, known))) == known:
                break
            gives_up = turns > _MOST_TURNS and turn >= 2
            known = {k: ends for k, ends in wider.items() if not gives_up or ends == known[k]}
        return known | {step.counter: (0, turns)}

    def _need(self, buffer: Buffer, count: Dim, known: _Ranges, step: steps.Step) -> None:
        if isinstance(buffer.count, int):
            return
        if (most := _range(count, known)[1]) >= MAX_SIZE:
            place = f"in {step.origins[0]}" if step.origins else "in a branch, a loop or the state"
            raise UnsupportedError(
                f"--static cannot plan the memory: a size {place} depends on the data, and nothing"
                " in the model bounds it"
            )
        self.capacities[buffer] = max(self.capacities.get(buffer, 0), most)


def _range(dim: Dim, known: _Ranges) -> tuple[int, int]:
    names = [] if isinstance(dim, int) else dim.symbols & known.keys()
    return bounds(substitute(dim, {name: symbol(name, *known[name]) for name in names}))


def _implied(requirement: Requirement, known: _Ranges) -> _Ranges:
    """What `symbol <= size` or `symbol == size` says."""
    if len(requirement.condition.alternatives) != 1:
        return {}
    (relation,) = requirement.condition.alternatives
    if relation.op == "!=" or (name := symbol_name(relation.left)) is None:
        return {}
    low, high = _range(relation.left, known)
    return {name: (low, max(low, min(high, _range(relation.right, known)[1])))}


def _either(a: _Ranges, b: _Ranges) -> _Ranges:
    return {k: (min(a[k][0], b[k][0]), max(a[k][1], b[k][1])) for k in a if k in b}
