"""The builds of one model, and which of them serves a call.

Most models need one. Another is built, on the call that needs it, for each rank, value or size
that decides a rank or an axis; where dimensions of one name differ; and for overridden defaults.
"""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from onnxsmith.engine import feeds as checks
from onnxsmith.engine.engines import Engine
from onnxsmith.engine.source import Source, Summary
from onnxsmith.engine.stages import Choices, Stage, spell
from onnxsmith.engine.streams import new_holder
from onnxsmith.errors import InputError, ShapeError, UnsupportedError
from onnxsmith.runtime.ports import unpack
from onnxsmith.runtime.streams import Holder

#: The most variants that one stage keeps loaded.
_MAX_SUCCESSORS = 256


class Variants:
    def __init__(self, source: Source, engine: Engine, choices: Choices) -> None:
        self.source, self.engine = source, engine
        self.first = engine.stage(source, choices)
        self.target, self.has_state = engine.name, bool(self.first.pairs)

    @cached_property
    def summary(self) -> Summary:
        return self.engine.summary(self.source)

    def stages(self) -> Iterator[Stage]:
        """Those that are loaded."""
        pending = [self.first]
        while pending:
            yield (stage := pending.pop())
            pending += list(stage.successors.values())

    def run(self, feeds: Mapping[str, Any]) -> list[Any]:
        stage, arrays, conflict = self.select(feeds)
        assert stage.run is not None
        try:
            return unpack(stage.outputs, stage.run(arrays))
        except InputError as error:
            if conflict is None:
                raise
            raise InputError(f"{conflict}, and the model cannot run so: {error}") from None

    def select(self, feeds: Mapping[str, Any]) -> tuple[Stage, list[Any], str | None]:
        """The stage that runs these inputs, their flat arrays, and any clash of their sizes."""
        stage, clash = self._with_overrides(feeds), None
        given = stage.choices.dims
        while True:
            flat = {port.name: checks.flatten(port, feeds.get(port.name)) for port in stage.inputs}
            arrays = [array for parts in flat.values() for array in parts]
            sizes, conflict = checks.read_sizes((p for x in stage.inputs for p in x.parts), arrays)
            clash = clash or conflict
            if conflict:
                # One edge for all clashes: each further one parts more, so the builds stay few.
                edge: Hashable = "apart"
                change: dict[str, Any] = {"apart": _parted(stage, arrays), "dims": given}
            elif stage.needs is None:
                return stage, arrays, clash
            else:
                edge, change = _supply(stage, feeds, flat, sizes, given)
            stage = self._successor(stage, edge, change, clash)

    def holder(self) -> Holder:
        return new_holder(self)

    def settle(self) -> None:
        self.engine.settle(self.source, self.first)

    def to_data(self) -> dict[str, Any]:
        names = "dims", "shapes", "values", "outputs", "state", "weights"
        choices = {name: getattr(self.first.choices, name) for name in names}
        engine = self.engine.to_data()
        return {"source": self.source.to_data(), "engine": engine, "choices": choices}

    def _with_overrides(self, feeds: Mapping[str, Any]) -> Stage:
        ports = self.first.inputs
        extra = set(feeds).difference(p.name for p in ports) if isinstance(feeds, Mapping) else ()
        if fixed := [name for name in extra if name in self.first.choices.values]:
            raise InputError(f"input {fixed[0]!r} was made a constant when the model was compiled")
        defaults = [name for name, _, _ in self.summary.defaults] if extra else []
        checks.check_names(feeds, ports, defaults)
        if not extra:
            return self.first
        names = tuple(sorted(extra))
        return self._successor(self.first, ("overridden", names), {"overridden": names}, None)

    def _successor(
        self, stage: Stage, edge: Hashable, change: Mapping[str, Any], clash: str | None
    ) -> Stage:
        if found := stage.successors.get(edge):
            return found
        # State that may have to move between variants is passed to them like any other input.
        choices = stage.choices._replace(**change, state={})
        try:
            # The caller may write to their arrays afterwards.
            found = self.engine.stage(self.source, copy.deepcopy(choices))
        except ShapeError as error:
            cause = f"{clash}, and the model cannot run so" if clash else "the inputs do not fit"
            raise InputError(f"{cause}: {error}") from None
        for old in list(stage.successors)[: -_MAX_SUCCESSORS + 1]:
            stage.successors.pop(old, None)
        return stage.successors.setdefault(edge, found)


def _parted(stage: Stage, arrays: Sequence[Any]) -> tuple[tuple[tuple[str, int], ...], ...]:
    """The axes that go their own way: those that did, and those that clash here, by size."""
    groups: dict[str, dict[int, list[tuple[str, int]]]] = {}
    for part, array in zip((part for port in stage.inputs for part in port.parts), arrays):
        for axis, (symbol, size) in enumerate(zip(part.shape, array.shape)):
            if isinstance(symbol, str):
                groups.setdefault(symbol, {}).setdefault(size, []).append((part.name, axis))
    new = [tuple(group) for by_size in groups.values() for group in [*by_size.values()][1:]]
    earlier = stage.choices.apart
    return (*(() if isinstance(earlier, bool) else earlier), *new)


def _supply(
    stage: Stage,
    feeds: Mapping[str, Any],
    flat: Mapping[str, list[Any]],
    sizes: Mapping[str, int],
    given_dims: Mapping[str, int],
) -> tuple[Hashable, dict[str, Any]]:
    """What a stage needs, from this call: as a key, and as a change to its choices."""
    needs, choices = stage.needs, stage.choices
    assert needs is not None
    if needs.ranks:
        present = {name: flat[name][-1] for name in needs.ranks}
        shapes = {name: [None] * array.ndim for name, array in present.items()}
        return tuple(map(len, shapes.values())), {"shapes": {**choices.shapes, **shapes}}
    if needs.values:
        ports = [port for port in stage.inputs if port.name in needs.values]
        values = {port.name: checks.normalise(port, feeds.get(port.name)) for port in ports}
        # A size that calls have fixed may go with these inputs. If not, it is asked for again.
        change = {"values": {**choices.values, **values}, "dims": given_dims}
        return spell(list(values.values())), change
    if not sizes.keys() >= set(needs.symbols):
        raise UnsupportedError(needs.reason)
    dims = {name: sizes[name] for name in needs.symbols}
    return tuple(dims.values()), {"dims": {**choices.dims, **dims}}
