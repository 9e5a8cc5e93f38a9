"""Rows that TopK or NonMaxSuppression ranked may come in any order among near ties."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnxsmith.core.dtypes import FLOAT64, Array
from onnxsmith.engine.dispatch import Variants
from onnxsmith.engine.preparing import prepare
from onnxsmith.operators.cuts import needed_nodes
from onnxsmith.operators.tracing import values_by_name
from onnxsmith.rewrites.matching import attribute
from onnxsmith.verbs.comparing.stepping import reads
from onnxsmith.verbs.comparing.tolerance import default_tolerance


class _Ranking(NamedTuple):
    #: The scores of the chosen rows, with the ranked axis last.
    scores: Array
    #: For each row, a number for the list that it is in.
    lists: Array
    axis: int

    def rows_of(self, x: Array) -> Array | None:
        """A view of a result with the scores' axes first, if it has them."""
        *lead, count = shape = self.scores.shape
        if x.ndim == len(shape) and np.moveaxis(x, self.axis, -1).shape == shape:
            return np.moveaxis(x, self.axis, -1)
        if x.shape[: len(shape)] == shape:
            return x
        if set(lead) <= {1} and count in x.shape:
            return np.moveaxis(x, x.shape.index(count), 0)[(None,) * len(lead)]
        return None


def untie(
    variants: Variants,
    feeds: Mapping[str, Any],
    got: Sequence[Any],
    want: Sequence[Any],
    tolerance: float | None,
) -> list[Any]:
    """`got`, the outputs of this model, with near ties in the order that `want` has them in."""
    results = [np.array(x) if isinstance(x, np.ndarray) else x for x in got]
    for ranking, ranked in _rankings(variants, feeds) if len(got) == len(want) else ():
        numeric = (i for i in ranked if _are_comparable(results[i], want[i]))
        views = [(ranking.rows_of(results[i]), ranking.rows_of(want[i])) for i in numeric]
        pairs = [(a, b) for a, b in views if a is not None and b is not None]
        if pairs and (count := ranking.scores.size) > 1:
            columns = (
                np.hstack([x.reshape(count, -1).astype(FLOAT64) for x in side])
                for side in zip(*pairs)
            )
            order = _matching(ranking, *columns, tolerance=tolerance)
            for rows, _ in pairs:  # Each is a view of one of the results.
                rows[...] = rows.reshape(count, -1)[order].reshape(rows.shape)
    return results


def _are_comparable(got: Any, want: Any) -> bool:
    are_arrays = isinstance(got, np.ndarray) and isinstance(want, np.ndarray)
    return are_arrays and got.shape == want.shape and not got.dtype.hasobject


def _rankings(variants: Variants, feeds: Mapping[str, Any]) -> Iterator[tuple[_Ranking, list[int]]]:
    """Each with the positions of the outputs that depend on it; the last node first."""
    graph = variants.source.load().graph
    named = values_by_name(graph)
    outputs = [named[port.name] for port in variants.first.outputs]
    nodes = needed_nodes(graph, outputs, {named[port.name] for port in variants.first.inputs})

    def computed(*values: ir.Value | None) -> list[Any]:
        options = variants.engine.options.keywords()
        options["outputs"] = [x.name for x in values if x is not None]
        return prepare(variants.source, "reference", seed=0, **options).run(feeds)

    for place, node in reversed(list(enumerate(nodes))):
        if (
            node.domain
            or node.op_type not in ("TopK", "NonMaxSuppression")
            or not node.outputs[0].name
        ):
            continue
        if node.op_type == "TopK":
            axis = attribute(node, "axis", -1)
            scores = np.moveaxis(computed(node.outputs[0])[0], axis, -1)
            ranking = _Ranking(scores, np.arange(scores.size) // max(scores.shape[-1], 1), axis)
        else:
            scores, chosen = computed(node.inputs[1], node.outputs[0])
            lists = chosen[:, 0] * scores.shape[1] + chosen[:, 1]
            ranking = _Ranking(scores[tuple(chosen.T)], lists, 0)
        behind = set(node.outputs)
        for later in nodes[place + 1 :]:
            if not behind.isdisjoint(reads(later)):
                behind.update(later.outputs)
        if "float" in ranking.scores.dtype.name:
            yield ranking, [index for index, value in enumerate(outputs) if value in behind]


def _matching(ranking: _Ranking, got: Array, want: Array, *, tolerance: float | None) -> Array:
    """For each place, the row to put there: the most alike of those that nearly tie with it."""
    tolerance = default_tolerance(ranking.scores.dtype) if tolerance is None else tolerance
    scores, order = ranking.scores.astype(FLOAT64).ravel(), np.arange(len(got))
    got, want = np.nan_to_num(got, posinf=0, neginf=0), np.nan_to_num(want, posinf=0, neginf=0)
    scale, free = np.maximum(abs(want).max(0), 1e-30), np.ones(len(got), bool)
    starts = np.searchsorted(ranking.lists, ranking.lists)
    ends = np.searchsorted(ranking.lists, ranking.lists, side="right")
    for place, (start, end) in enumerate(zip(starts, ends)):
        is_near = abs(scores[start:end] - scores[place]) <= tolerance * abs(scores[place])
        if (near := start + np.flatnonzero(is_near & free[start:end])).size:
            order[place] = near[np.argmin((abs(got[near] - want[place]) / scale).sum(1))]
        free[order[place]] = False
    return order if not free.any() else np.arange(len(got))
