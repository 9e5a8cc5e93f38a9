"""Seeded random inputs that meet a model's requirements and index ranges."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxsmith.core.dtypes import BOOL, Array, convert, is_float, limits
from onnxsmith.errors import InputError
from onnxsmith.operators import trace_model
from onnxsmith.runtime.ports import Port, numpy_dtype
from onnxsmith.tools import feeds as checks
from onnxsmith.tools.comparing.sample_bounds import choose_sizes, index_limits, size_deciders
from onnxsmith.tools.variants import Variants

_WORDS = np.array(["", "a", "b", "cat", "The dog", "1", "2.5", "naïve"], object)
_SEQUENCE_LENGTH = 3


class Scale(NamedTuple):
    """The sizes to aim for where the model leaves them free."""

    #: For the first axis of an input that has several.
    batch: int
    other: int


DEFAULT_SCALE = Scale(1, 32)


def run_on_samples(
    variants: Variants,
    given: Mapping[str, Any] | None = None,
    seed: int = 0,
    scale: Scale = DEFAULT_SCALE,
) -> tuple[dict[str, Any], list[Any]]:
    """Complete the given inputs with random ones that the model accepts, and run it on them."""
    given = dict(given or {})
    names = [port.name for port in variants.first.inputs]
    if given.keys() - names:  # Do not hide a misspelt name behind a random input.
        defaults = [name for name, _, _ in variants.summary.defaults]
        if unknown := [name for name in given if name not in names + defaults]:
            raise InputError(checks.unknown_name("input", unknown[0], names))
    if given.keys() >= set(names):
        return given, variants.run(given)
    refusal = None
    for feeds in candidates(variants, given, seed, scale):
        try:
            return feeds, variants.run(feeds)
        except InputError as error:
            refusal = refusal or error
    random = checks.listed(name for name in names if name not in given)
    raise InputError(f"{refusal} (with random values for {random})")


def candidates(
    variants: Variants, given: Mapping[str, Any], seed: int, scale: Scale
) -> Iterator[dict[str, Any]]:
    """The likeliest inputs, then plainer ones, for rules that the graph does not show."""
    stage = variants.first
    options = stage.choices.for_trace()
    graph = stage.graph or trace_model(variants.source.load(), **options, lenient=True).graph
    known = [port for port in stage.inputs if port.name in given]
    missing = [port for port in stage.inputs if port.name not in given]
    arrays = [array for port in known for array in checks.flatten(port, given[port.name])]
    fixed, _ = checks.read_sizes((part for port in known for part in port.parts), arrays)
    sizes = choose_sizes(graph, _preferred_sizes(stage.inputs, scale), fixed)
    ranges, deciders = index_limits(graph, sizes), size_deciders(graph)

    def draw(port: Port, shape: Sequence[int], generator: np.random.Generator) -> Array:
        dtype = numpy_dtype(port.dtype)
        if dtype.hasobject:
            return np.asarray(generator.choice(_WORDS, tuple(shape)), object)
        if re.search("mask", port.name, re.IGNORECASE) and not is_float(dtype):
            return np.ones(shape, dtype)
        values: Array
        if is_float(dtype):
            # A few floats that decide a size are scales, or the ends of a range.
            is_scale = port.name in deciders and np.prod(shape) <= 8
            values = np.ones(shape) if is_scale else generator.standard_normal(shape)
        elif port.name in ranges:
            values = generator.integers(0, min(ranges[port.name], int(limits(dtype)[1]) + 1), shape)
        elif dtype == BOOL or dtype.itemsize == 1:
            low, high = map(int, limits(dtype))
            values = generator.integers(low, high + 1, shape)
        elif re.search("len", port.name, re.IGNORECASE):
            values = np.full(shape, max(sizes.values(), default=1))
        else:
            values = generator.integers(1, 5, shape)
        return convert(np.asarray(values), dtype)

    def sample(port: Port, generator: np.random.Generator) -> Any:
        if "map" in (port.kind, port.content):
            return [{}] if port.parts[-1].shape else {}
        declared = (None, None) if port.shape is None else port.shape
        shape = [n if isinstance(n, int) else sizes.get(n or "", scale.other) for n in declared]
        if "sequence" in (port.kind, port.content):
            return [draw(port, shape, generator) for _ in range(_SEQUENCE_LENGTH)]
        return draw(port, shape, generator)

    generator = np.random.default_rng(seed)
    drawn = {port.name: sample(port, generator) for port in missing}
    whole = [
        name
        for name, value in drawn.items()
        if isinstance(value, np.ndarray) and value.dtype.kind == "i" and name not in ranges
    ]
    yield {**drawn, **given}
    for fill in (1, 0) if whole else ():
        yield {**drawn, **{name: np.full_like(drawn[name], fill) for name in whole}, **given}


def _preferred_sizes(ports: Sequence[Port], scale: Scale) -> dict[str, int]:
    preferred: dict[str, int] = {}
    for shape in (part.shape for port in ports for part in port.parts):
        for axis, size in enumerate(shape):
            if isinstance(size, str):
                is_batch = (axis == 0 and len(shape) > 1) or "batch" in size.lower()
                preferred[size] = scale.batch if is_batch else preferred.get(size, scale.other)
    return preferred
