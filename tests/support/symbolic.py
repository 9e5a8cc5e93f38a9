"""For each operator, models with symbolic input sizes and expected outputs at three sizes.

They grow out of the standard's node tests. A dimension may vary, alone or with others of its
size, if onnxruntime and `onnx.reference` still run the model and agree. Where only one of them
knows the operator, that one decides.
"""

import itertools
import warnings
from collections import defaultdict
from dataclasses import replace
from functools import cache

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from tests.support.models import onnxruntime_session
from tests.support.standard import node_cases
from tests.support.symbolic_seeds import SEEDS

#: The three sizes that a dimension may take, from its first. Multiples keep it divisible.
_SCHEDULES = [
    lambda n: (max(n, 2), 1, 2 * n + 3),
    lambda n: (n, n + 1, 2 * n + 3),
    lambda n: (n, 2 * n, 3 * n),
]
#: Small inputs after the first are axes, pads and the like. Exporters make them constants.
_PARAMETER_SIZE = 10
#: `onnx.reference` is slow on more.
_MOST_ELEMENTS = 400
#: The engines take these inputs at sizes that the standard rules out, so they stay as they are.
_UNCHECKED = {
    **dict.fromkeys(["GRU", "LSTM", "RNN"], ("W", "R", "B", "P")),
    **dict.fromkeys(["ScatterElements", "ScatterND"], ("indices", "updates")),
    "RoiAlign": ("rois",),
}


@cache
def _seeds():
    """For each operator, the cases that consist of it alone."""
    seeds = defaultdict(list)
    for case in node_cases().values():
        if len(case.model.graph.node) == 1 and "expanded" not in case.name:
            seeds[case.model.graph.node[0].op_type].append(case)
    return {**seeds, **{operator: [case] for operator, case in SEEDS.items()}}


def operators():
    return sorted(_seeds())


@cache
def symbolic_cases(operator, most=2):
    """Up to `most` cases, spread over the operator's tests. Empty if no size may vary."""
    seeds = _seeds()[operator]
    seeds = [seed for seed in seeds if _size(seed) <= _MOST_ELEMENTS] or [min(seeds, key=_size)]
    stride = max(len(seeds) // most, 1)
    spread = [seed for start in range(stride) for seed in seeds[start::stride]]
    freed = (_free(seed) or _free(seed, freeze=False) for seed in spread[: 3 * most])
    return list(itertools.islice(filter(None, freed), most))


def _size(case):
    return sum(getattr(value, "size", 0) for value in case.runs[0][0].values())


def _free(seed, freeze=True):
    model, feeds = _loosen(seed, freeze)
    judge = _Judge(replace(seed, model=model), feeds, seed.runs[0][1])
    pinned = _UNCHECKED.get(model.graph.node[0].op_type, ())
    ranks = {name: getattr(x, "ndim", 0) for name, x in feeds.items() if name not in pinned}
    axes = [(name, axis) for name, rank in ranks.items() for axis in range(rank)]
    sizes, symbols, runs = {}, {}, None
    for group in _groups({(name, axis): feeds[name].shape[axis] for name, axis in axes}):
        name, axis = group[0]
        for schedule in _SCHEDULES if sizes.keys().isdisjoint(group) else ():
            trial = sizes | dict.fromkeys(group, schedule(feeds[name].shape[axis]))
            if found := judge.runs([_resized(feeds, trial, run) for run in range(3)]):
                sizes, runs = trial, found
                symbols |= dict.fromkeys(group, f"s{len(symbols)}")
                break
    for value in model.graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if (value.name, axis) in symbols:
                dim.dim_param = symbols[value.name, axis]
            else:
                dim.dim_value = feeds[value.name].shape[axis]
    return runs and replace(seed, model=model, runs=runs, atol=max(seed.atol, 1e-5))


def _loosen(seed, freeze):
    """The model with no size stated, and the feeds that it still takes."""
    model, feeds = onnx.ModelProto(), dict(seed.runs[0][0])
    model.CopyFrom(seed.model)
    graph = model.graph
    for value in graph.input[1:] if freeze else ():
        x = feeds[value.name]
        if value.type.HasField("tensor_type") and x.ndim <= 1 and x.size <= _PARAMETER_SIZE:
            graph.initializer.append(
                onnx.numpy_helper.from_array(feeds.pop(value.name), value.name)
            )
            graph.input.remove(value)
    for value in (*graph.input, *graph.output):
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    model.ir_version = max(model.ir_version, 4)
    return model, feeds


def _groups(sizes):
    """Axes that might vary together: each alone, then pairs, then more of one size."""
    alike = defaultdict(list)
    for place, size in sizes.items():
        if size:
            alike[size].append(place)
    for places in alike.values():
        yield from itertools.combinations(places, 1)
        yield from itertools.combinations(places, 2)
        for axis in sorted({axis for _, axis in places}):
            yield [place for place in places if place[1] == axis]
        yield places


def _resized(feeds, sizes, run):
    """Elements repeat along each axis, so that indices and the like stay valid."""
    feeds = dict(feeds)
    for (name, axis), schedule in sizes.items():
        feeds[name] = np.take(feeds[name], range(schedule[run]), axis, mode="wrap")
    return feeds


class _Judge:
    """The independent engines that get the seed's own outputs."""

    def __init__(self, case, feeds, outputs):
        self._case, self._engines = replace(case, atol=max(case.atol, 1e-5)), []
        for start in onnxruntime_session, ReferenceEvaluator:
            try:
                engine = start(case.model)
                results = self._run(engine, feeds)
                outputs = outputs or results
                self._case.assert_outputs(results, outputs)
            except Exception:
                continue
            self._engines.append(engine)

    def runs(self, all_feeds):
        """Pairs of feeds and outputs; None if an engine fails on any, or two disagree."""
        try:
            first, *others = self._engines
            runs = [(feeds, self._run(first, feeds)) for feeds in all_feeds]
            for engine, (feeds, outputs) in itertools.product(others, runs):
                self._case.assert_outputs(self._run(engine, feeds), outputs)
        except Exception:
            return None
        return runs

    @staticmethod
    def _run(engine, feeds):
        with warnings.catch_warnings(action="ignore"):
            return [x if isinstance(x, list) else np.array(x) for x in engine.run(None, feeds)]
