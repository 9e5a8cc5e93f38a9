"""The search for inputs on which agreement means something.

Any two models agree where both give NaN, detect nothing, or know none of the words they are given.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxsmith.engine.dispatch import Variants
from onnxsmith.engine.feeds import listed, normalise
from onnxsmith.engine.preparing import prepare
from onnxsmith.errors import InputError, ResourceError
from onnxsmith.operators.cuts import needed_nodes
from onnxsmith.operators.survey import origin_of
from onnxsmith.operators.tracing import values_by_name
from onnxsmith.options import CutKeywords
from onnxsmith.rewrites.scopes import outer_values
from onnxsmith.verbs.comparing.categories import Lookup, find_lookups, keys_by_column
from onnxsmith.verbs.comparing.differences import has_floats, tensors_in
from onnxsmith.verbs.comparing.sample_bounds import switches
from onnxsmith.verbs.comparing.samples import Recipe, Sampler, Scale

#: Probabilities, pixels, and then ever further afield.
_SPANS = (0, 1), (0, 255), (-1, 0), (-255, 255), (-0.01, 0.01), (-1e4, 1e4), (-1e8, 1e8)
#: A loop may count up to an input.
_MOST_FOR_LOOPS = 255
_LONG = Scale(1, 1024)
_BOUND_DRAWS = 16
_MOST_ROWS = 512
_MOST_CATEGORY_DRAWS = 64
#: Of draws in a row that reach no new category.
_PATIENCE = 8

Trial = tuple[dict[str, Any], list[Any]]


class TrialSearch:
    """`rival` is a model to be compared with, whose categories are worth drawing too."""

    def __init__(
        self, variants: Variants, given: Mapping[str, Any], seed: int, rival: ir.Model | None = None
    ) -> None:
        self._variants, self._seed = variants, seed
        graph, ports = variants.source.load().graph, variants.first.outputs
        values = values_by_name(graph)
        nodes = needed_nodes(graph, [values[port.name] for port in ports])
        fed = {values[port.name] for port in variants.first.inputs if 0 not in (port.shape or ())}
        for node in nodes:
            if not fed.isdisjoint([*node.inputs, *outer_values(node)]):
                fed.update(node.outputs)
        self._lookups = [lookup for lookup in find_lookups(nodes) if lookup.operand in fed]
        self._keys = keys_by_column([*nodes, *(rival.graph if rival else ())])
        self._sampler = Sampler(variants, given, seed, self._keys)
        self._reached: dict[Lookup, set[str]] = {lookup: set() for lookup in self._lookups}
        #: The outputs that have held no number so far, but for those that no input could change.
        self._blank = {x.name for x in ports if values[x.name] in fed and 0 not in (x.shape or ())}
        #: Those that have held only one. They may be right to, so they only prolong the search.
        self._flat = set(self._blank)
        #: The numbers that the inputs of one element have held.
        self._settings: set[tuple[str, Any]] = set()

    def run(self, scales: Sequence[Scale]) -> Iterator[Trial]:
        """Inputs with their outputs: one set for each scale, then those that show something new."""
        seen, refusals = [], []
        for scale in scales if self._sampler.missing else scales[:1]:
            try:
                trial = self._sampler.run(Recipe(scale))
            except InputError as error:
                refusals.append(error)
                continue
            shapes = [getattr(value, "shape", None) for value in trial[0].values()]
            if self._is_news(trial) or shapes not in seen:
                seen.append(shapes)
                accepted = scale
                yield trial
        if not seen:
            raise refusals[0]
        if self._sampler.missing:
            yield from self._through_branches(accepted)
            yield from self._through_categories(accepted)
            yield from self._at_length()
            yield from self._through_spans(accepted)
            yield from self._through_bounds(accepted)

    @property
    def shortfall(self) -> str | None:
        """What the trials so far have left untested, and what to do about it."""
        if self._blank:
            names = f"output{'s' * (len(self._blank) > 1)} {listed(sorted(self._blank))}"
            gap = f"no input gave {names} a number: only NaN, infinity or empty results"
        elif missed := [lookup for lookup, keys in self._reached.items() if not keys]:
            gap = f"no input reached a category of {origin_of(missed[0].node)}"
        else:
            return None
        return f"{gap}; pass inputs that do"

    def _through_branches(self, scale: Scale) -> Iterator[Trial]:
        drawn = {port.name for port in self._sampler.missing if port.kind == "tensor"}
        for name, numbers in switches(self._sampler.graph).items():
            for number in numbers if name in drawn else ():
                with suppress(InputError, ResourceError):
                    if (name, number) not in self._settings:
                        trial = self._sampler.run(Recipe(scale, setting=(name, number)))
                        self._is_news(trial)
                        yield trial

    def _through_categories(self, scale: Scale) -> Iterator[Trial]:
        if not self._keys:
            return
        with suppress(InputError):  # What is no category has a result too, if it is accepted.
            self._is_news(trial := self._sampler.run(Recipe(scale, categories=False)))
            yield trial
        rows = min(4 * max(map(len, self._keys.values())), _MOST_ROWS)
        ranks = (len(port.shape or ()) for port in self._sampler.missing)
        many = Recipe(Scale(rows, rows if max(ranks) == 1 else scale.other))
        idle = 0
        for draw in range(_MOST_CATEGORY_DRAWS):
            idle += 1
            with suppress(InputError, ResourceError):
                if self._is_news(trial := self._sampler.run(many)) or not draw:
                    idle = 0
                    yield trial
            if idle == _PATIENCE or all(self._reached[x] >= _spelt(x.keys) for x in self._lookups):
                return

    def _at_length(self) -> Iterator[Trial]:
        """A few samples of a sound make no frames. Images would grow too large."""
        shapes = ((port.shape or ())[1:] for port in self._sampler.missing)
        if self._flat and max(sum(not isinstance(n, int) for n in x) for x in shapes) == 1:
            yield from self._attempt(Recipe(_LONG))

    def _through_spans(self, scale: Scale) -> Iterator[Trial]:
        has_loop = any(node.op == "loop" for node in self._sampler.graph.walk())
        for span in _SPANS:
            if not self._flat and all(self._reached.values()):
                return
            if not has_loop or span[1] <= _MOST_FOR_LOOPS:
                yield from self._attempt(Recipe(scale, span))

    def _through_bounds(self, scale: Scale) -> Iterator[Trial]:
        """The ends of a range or a slice may have been drawn in the wrong order."""
        for _ in range(_BOUND_DRAWS if self._sampler.draws_bounds else 0):
            if self._blank:
                yield from self._attempt(Recipe(scale, (0, 8)))

    def _attempt(self, recipe: Recipe) -> Iterator[Trial]:
        with suppress(InputError, ResourceError):
            if self._is_news(trial := self._sampler.run(recipe)):
                yield trial

    def _is_news(self, trial: Trial) -> bool:
        """Take note of what a trial shows, and say whether no earlier one did."""
        feeds, results = trial
        before = self._progress()
        self._settings |= {
            (name, x.item())
            for name, x in feeds.items()
            if isinstance(x, np.ndarray) and x.size == 1 and not x.dtype.hasobject
        }
        for port, result in zip(self._variants.first.outputs, results):
            if port.name in self._flat and (numbers := _numbers_in(result)).size:
                self._blank.discard(port.name)
                if (numbers != (numbers[0] if numbers.size > 1 else 0)).any():
                    self._flat.discard(port.name)
        for lookup, value in zip(self._lookups, self._operands(feeds)):
            found = list(value) if isinstance(value, dict) else np.ravel(value).tolist()
            self._reached[lookup] |= _spelt(found) & _spelt(lookup.keys)
        return self._progress() != before

    def _progress(self) -> tuple[int, ...]:
        return len(self._blank), len(self._flat), sum(map(len, self._reached.values()))

    def _operands(self, feeds: Mapping[str, Any]) -> list[Any]:
        """What each lookup is given."""
        ports = {port.name: port for port in self._variants.first.inputs}
        names = [lookup.operand.name or "" for lookup in self._lookups]
        known = {name: normalise(ports[name], feeds.get(name)) for name in ports.keys() & names}
        if self._probe:
            known |= zip((port.name for port in self._probe.first.outputs), self._probe.run(feeds))
        return [known[name] for name in names]

    @cached_property
    def _probe(self) -> Variants | None:
        names = dict.fromkeys(x.operand.name for x in self._lookups if x.operand.producer())
        if not names:
            return None
        options = self._variants.engine.options.keywords(CutKeywords)
        options["outputs"] = list(names)
        source = self._variants.source
        return prepare(source, "reference", seed=self._seed, **options)


def _numbers_in(result: Any) -> Any:
    """The elements, in one vector, without NaN and infinity."""
    parts = [x[np.isfinite(x)] if has_floats(x) else x.ravel() for x in tensors_in(result)]
    return np.concatenate(parts) if parts else np.empty(0)


def _spelt(keys: Sequence[Any]) -> set[str]:
    """As text, so that 1.0 is 1 and NaN is NaN."""
    return {str(int(x) if isinstance(x, float) and x.is_integer() else x) for x in keys}
