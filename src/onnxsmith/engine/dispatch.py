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
from onnxsmith.engine.source import Source, Summary
from onnxsmith.engine.streams import new_runner
from onnxsmith.engine.targets import Engine
from onnxsmith.engine.variant import Choices, Variant, spell
from onnxsmith.errors import InputError, ShapeError, UnsupportedError
from onnxsmith.runtime.ports import unpack
from onnxsmith.runtime.streams import StreamRunner

#: The most variants that one variant keeps loaded.
_MAX_SUCCESSORS = 256


class Variants:
    #: As in onnxruntime, where an input that is declared with rank 0 may have any.
    scalars_take_any_shape = False

    def __init__(self, source: Source, engine: Engine) -> None:
        self.source, self.engine = source, engine
        source.expose(engine.options.cut_at)
        self.first = engine.variant(source, Choices(engine.options))
        self.target, self.has_state = engine.name, bool(self.first.pairs)

    @cached_property
    def summary(self) -> Summary:
        return self.engine.summary(self.source)

    def loaded(self) -> Iterator[Variant]:
        """Those that are loaded."""
        pending = [self.first]
        while pending:
            yield (variant := pending.pop())
            pending += list(variant.successors.values())

    def run(self, feeds: Mapping[str, Any]) -> list[Any]:
        return self.run_selected(*self.select(feeds))

    def run_selected(self, variant: Variant, arrays: list[Any], conflict: str | None) -> list[Any]:
        assert variant.run is not None
        arrays = arrays if variant.library else list(map(checks.on_host, arrays))
        try:
            return unpack(variant.outputs, variant.run(arrays))
        except InputError as error:
            if conflict is None:
                raise
            raise InputError(f"{conflict}, and the model cannot run so: {error}") from None

    def select(self, feeds: Mapping[str, Any]) -> tuple[Variant, list[Any], str | None]:
        """The variant that runs these inputs, their flat arrays, and any clash of their sizes."""
        variant, clash = self._with_overrides(feeds), None
        feeds, given = self.engine.take(feeds), variant.choices.options.dims
        if self.scalars_take_any_shape and (shapes := _unlike_scalars(variant, feeds)):
            edge: Hashable = "scalars", *shapes.items()
            change: dict[str, Any] = {"shapes": {**variant.choices.options.shapes, **shapes}}
            variant = self._successor(variant, edge, change, None)
        while True:
            flat = {
                port.name: checks.flatten(port, feeds.get(port.name)) for port in variant.inputs
            }
            arrays = [array for parts in flat.values() for array in parts]
            sizes, conflict = checks.read_sizes(
                (p for x in variant.inputs for p in x.parts), arrays
            )
            clash = clash or conflict
            if conflict:
                # One edge for all clashes: each further one parts more, so the builds stay few.
                edge = "apart"
                change = {"apart": _parted(variant, arrays), "dims": given}
            elif variant.needs is None:
                return variant, arrays, clash
            else:
                edge, change = _supply(variant, feeds, flat, sizes, given)
            variant = self._successor(variant, edge, change, clash)

    def stream_runner(self) -> StreamRunner:
        return new_runner(self)

    def settle(self) -> None:
        self.engine.settle(self.source, self.first)

    def to_data(self) -> dict[str, Any]:
        chosen = {"target": self.target, "options": self.engine.options.keywords()}
        return chosen | {"source": self.source.to_data(), "engine": self.engine.to_data()}

    def _with_overrides(self, feeds: Mapping[str, Any]) -> Variant:
        ports = self.first.inputs
        extra = set(feeds).difference(p.name for p in ports) if isinstance(feeds, Mapping) else ()
        if fixed := [name for name in extra if name in self.engine.options.values]:
            raise InputError(f"input {fixed[0]!r} was made a constant when the model was compiled")
        defaults = [name for name, _, _ in self.summary.defaults] if extra else []
        checks.check_names(feeds, ports, defaults)
        if not extra:
            return self.first
        names = tuple(sorted(extra))
        return self._successor(self.first, ("overridden", names), {"overridden": names}, None)

    def _successor(
        self, variant: Variant, edge: Hashable, change: Mapping[str, Any], clash: str | None
    ) -> Variant:
        if found := variant.successors.get(edge):
            return found
        # State that may have to move between variants is passed to them like any other input.
        choices = variant.choices.changed(**change, holds_state=False)
        try:
            # The caller may write to their arrays afterwards.
            found = self.engine.variant(self.source, copy.deepcopy(choices))
        except ShapeError as error:
            cause = f"{clash}, and the model cannot run so" if clash else "the inputs do not fit"
            raise InputError(f"{cause}: {error}") from None
        for old in list(variant.successors)[: -_MAX_SUCCESSORS + 1]:
            variant.successors.pop(old, None)
        return variant.successors.setdefault(edge, found)


def _unlike_scalars(
    variant: Variant, feeds: Mapping[str, Any]
) -> dict[str, tuple[int | None, ...]]:
    """A shape for each input that is declared as a scalar, and given as something else."""
    scalars = (port for port in variant.inputs if port.kind == "tensor" and port.shape == ())
    arrays = {x.name: checks.as_array(feeds[x.name], x.dtype, x.name) for x in scalars}
    return {
        name: tuple(1 if size == 1 else None for size in array.shape)
        for name, array in arrays.items()
        if array.ndim
    }


def _parted(variant: Variant, arrays: Sequence[Any]) -> tuple[tuple[tuple[str, int], ...], ...]:
    """The axes that go their own way: those that did, and those that clash here, by size."""
    groups: dict[str, dict[int, list[tuple[str, int]]]] = {}
    for part, array in zip((part for port in variant.inputs for part in port.parts), arrays):
        for axis, (symbol, size) in enumerate(zip(part.shape, array.shape)):
            if isinstance(symbol, str):
                groups.setdefault(symbol, {}).setdefault(size, []).append((part.name, axis))
    new = [tuple(group) for by_size in groups.values() for group in [*by_size.values()][1:]]
    earlier = variant.choices.apart
    return (*(() if isinstance(earlier, bool) else earlier), *new)


def _supply(
    variant: Variant,
    feeds: Mapping[str, Any],
    flat: Mapping[str, list[Any]],
    sizes: Mapping[str, int],
    given_dims: Mapping[str, int],
) -> tuple[Hashable, dict[str, Any]]:
    """What a variant needs, from this call: as a key, and as a change to its choices."""
    needs, chosen = variant.needs, variant.choices.options
    assert needs is not None
    if needs.ranks:
        present = {name: flat[name][-1] for name in needs.ranks}
        shapes = {name: [None] * array.ndim for name, array in present.items()}
        return tuple(map(len, shapes.values())), {"shapes": {**chosen.shapes, **shapes}}
    if needs.values:
        ports = [port for port in variant.inputs if port.name in needs.values]
        values = {
            port.name: checks.on_host(checks.normalise(port, feeds.get(port.name)))
            for port in ports
        }
        # A size that calls have fixed may go with these inputs. If not, it is asked for again.
        change = {"values": {**chosen.values, **values}, "dims": given_dims}
        return spell(list(values.values())), change
    if not sizes.keys() >= set(needs.symbols):
        raise UnsupportedError(needs.reason)
    dims = {name: sizes[name] for name in needs.symbols}
    return tuple(dims.values()), {"dims": {**chosen.dims, **dims}}
