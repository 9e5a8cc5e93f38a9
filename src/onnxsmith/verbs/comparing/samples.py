"""Seeded random inputs that meet a model's requirements, index ranges and categories."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from onnxsmith.core.dtypes import BOOL, Array, DType, convert, is_float, limits
from onnxsmith.engine import feeds as checks
from onnxsmith.engine.dispatch import Variants
from onnxsmith.errors import InputError, ResourceError
from onnxsmith.operators import trace_model
from onnxsmith.runtime.ports import Port, numpy_dtype
from onnxsmith.verbs.comparing.categories import Keys, keys_by_column
from onnxsmith.verbs.comparing.sample_bounds import choose_sizes, index_limits, size_deciders

_WORDS = np.array(["", "a", "b", "cat", "The dog", "1", "2.5", "naïve"], object)
_SEQUENCE_LENGTH = 3
#: For an integer that may be a size, a count of steps or the end of a slice.
_MOST_OF_A_SIZE = 64


class Scale(NamedTuple):
    """The sizes to aim for where the model leaves them free."""

    #: For the first axis of an input that has several.
    batch: int
    other: int


class Recipe(NamedTuple):
    """How to draw one set of inputs."""

    scale: Scale = Scale(1, 32)
    #: The range of the numbers. Without one, floats are normal and integers are small.
    span: tuple[float, float] | None = None
    #: Whether an input that is looked up holds the model's own keys.
    categories: bool = True
    #: The name of an input, and the number that fills it.
    setting: tuple[str, int] | None = None


def run_on_samples(
    variants: Variants, given: Mapping[str, Any] | None = None, seed: int = 0
) -> tuple[dict[str, Any], list[Any]]:
    """Complete the given inputs with random ones that the model accepts, and run it on them."""
    keys = keys_by_column(variants.source.load().graph)
    return Sampler(variants, given or {}, seed, keys).run(Recipe())


class Sampler:
    """Draws the inputs that are not given."""

    def __init__(self, variants: Variants, given: Mapping[str, Any], seed: int, keys: Keys) -> None:
        self._variants, self._given, variant = variants, dict(given), variants.first
        names = [port.name for port in variant.inputs]
        if given.keys() - names:  # Do not hide a misspelt name behind a random input.
            defaults = [name for name, _, _ in variants.summary.defaults]
            if unknown := [name for name in given if name not in names + defaults]:
                raise InputError(checks.unknown_name("input", unknown[0], names))
        self.missing = [port for port in variant.inputs if port.name not in given]
        if not self.missing:
            return
        self._generator = np.random.default_rng(seed)
        model, options = variants.source.load(), variant.choices.for_trace()
        self.graph = variant.graph or trace_model(model, **options, lenient=True).graph
        known = [port for port in variant.inputs if port.name in given]
        arrays = [array for port in known for array in checks.flatten(port, given[port.name])]
        self._fixed, _ = checks.read_sizes((part for port in known for part in port.parts), arrays)
        self._deciders = size_deciders(self.graph)
        self._amounts = size_deciders(self.graph, through_tests=False)
        #: Whether a random integer may be a size, or the end of a range.
        self.draws_bounds = any(x.name in self._amounts and "int" in x.dtype for x in self.missing)
        self._keys: dict[str, dict[int | None, list[Any]]] = defaultdict(dict)
        for column, values in keys.items():
            self._keys[column.input][column.position] = values

    def run(self, recipe: Recipe) -> tuple[dict[str, Any], list[Any]]:
        """Inputs that the model accepts, and its outputs for them."""
        if not self.missing:
            return self._given, self._variants.run(self._given)
        refusal = None
        for drawn in self._candidates(recipe):
            try:
                return drawn | self._given, self._variants.run(drawn | self._given)
            except InputError as error:
                refusal = refusal or error
        random = checks.listed(port.name for port in self.missing)
        raise InputError(f"{refusal} (with random values for {random})")

    def _candidates(self, recipe: Recipe) -> Iterator[dict[str, Any]]:
        """The likeliest inputs, then plainer ones, for rules that the graph does not show."""
        preferred = _preferred_sizes(self._variants.first.inputs, recipe.scale)
        self._sizes = choose_sizes(self.graph, preferred, self._fixed)
        self._ranges = index_limits(self.graph, self._sizes)
        drawn = {port.name: self._value(port, recipe) for port in self.missing}
        switch, number = recipe.setting or (None, 0)
        if switch in drawn:
            drawn[switch] = np.full(drawn[switch].shape, number).astype(drawn[switch].dtype)
        yield drawn
        whole = [
            name
            for name, value in drawn.items()
            if isinstance(value, np.ndarray) and value.dtype.kind == "i"
            if name not in self._ranges and name not in self._keys and name != switch
        ]
        for fill in (1, 0) if whole else ():
            yield drawn | {name: np.full_like(drawn[name], fill) for name in whole}

    def _value(self, port: Port, recipe: Recipe) -> Any:
        keys = self._keys.get(port.name, {}) if recipe.categories else {}
        if "map" in (port.kind, port.content):
            names = keys.get(None, [])
            entries = dict(zip(names, self._tensor(port, [len(names)], recipe, {}).tolist()))
            return [entries] if port.parts[-1].shape else entries
        declared = (None, None) if port.shape is None else port.shape
        other = recipe.scale.other
        shape = [n if isinstance(n, int) else self._sizes.get(n or "", other) for n in declared]
        if "sequence" in (port.kind, port.content):
            return [self._tensor(port, shape, recipe, keys) for _ in range(_SEQUENCE_LENGTH)]
        return self._tensor(port, shape, recipe, keys)

    def _tensor(
        self, port: Port, shape: list[int], recipe: Recipe, keys: Mapping[int | None, list[Any]]
    ) -> Array:
        dtype = numpy_dtype(port.dtype)
        try:
            values = np.asarray(self._elements(port.name, dtype, shape, recipe.span))
            array = np.array(values, object) if dtype.hasobject else convert(values, dtype)
        except (MemoryError, OverflowError, ValueError):  # The last two are past NumPy's range.
            what = f"input {port.name!r} of shape {shape}"
            raise ResourceError(f"not enough memory for {what}") from None
        for position in sorted(keys, key=lambda position: position is not None):
            # A Cast on the way may make a key of what this type cannot hold.
            with suppress(IndexError, OverflowError, ValueError):
                self._deal(keys[position], array if position is None else array[..., position])
        return array

    def _deal(self, keys: list[Any], part: Array) -> None:
        """Fill it in random order, with each key as often as the others."""
        pool = np.array(list(map(str, keys)) if part.dtype.hasobject else keys, part.dtype)
        dealt = np.resize(self._generator.permutation(pool), part.size)
        part[...] = self._generator.permutation(dealt).reshape(part.shape)

    def _elements(
        self, name: str, dtype: DType, shape: list[int], span: tuple[float, float] | None
    ) -> Any:
        generator = self._generator
        if dtype.hasobject:
            return generator.choice(_WORDS, tuple(shape))
        if is_float(dtype):
            # A few floats that decide a size are scales, or the ends of a range.
            if name in (self._amounts if span else self._deciders) and np.prod(shape) <= 8:
                return np.ones(shape)
            if span is None:
                return generator.standard_normal(shape)
            return np.clip(generator.uniform(*span, shape), *limits(dtype))
        if re.search("mask", name, re.IGNORECASE):
            return np.ones(shape, dtype)
        low, high = map(int, limits(dtype))
        if name in self._ranges:
            return generator.integers(0, min(self._ranges[name], high + 1), shape)
        if dtype == BOOL or dtype.itemsize == 1:
            return generator.integers(low, high + 1, shape)
        if re.search("len", name, re.IGNORECASE):
            return np.full(shape, max(self._sizes.values(), default=1))
        if span is None or (name in self._amounts and np.prod(shape) > 2):
            return generator.integers(1, 5, shape)
        if name in self._amounts:
            low, high = max(low, -_MOST_OF_A_SIZE), _MOST_OF_A_SIZE
        return np.clip(generator.uniform(*span, shape).round(), float(low), float(high))


def _preferred_sizes(ports: Sequence[Port], scale: Scale) -> dict[str, int]:
    preferred: dict[str, int] = {}
    for shape in (part.shape for port in ports for part in port.parts):
        for axis, size in enumerate(shape):
            if isinstance(size, str):
                is_batch = (axis == 0 and len(shape) > 1) or "batch" in size.lower()
                preferred[size] = scale.batch if is_batch else preferred.get(size, scale.other)
    return preferred
