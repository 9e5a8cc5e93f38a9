"""Shorten the arithmetic that builds shapes at run time, keeping symbolic sizes symbolic."""

from __future__ import annotations

import itertools
from collections import ChainMap
from dataclasses import dataclass, field

import onnx_ir as ir

from onnxsmith.core.dtypes import INT64
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import (
    writer,
)
from onnxsmith.rewrites.scopes import bodies
from onnxsmith.shapes import Dim, Expr, Shape


@dataclass(frozen=True)
class _Known:
    """Only inputs and tensors that are measured anyway count, so no size waits for more data."""

    #: The first tensor of each shape.
    tensors: ChainMap[Shape, ir.Value] = field(default_factory=ChainMap)
    #: For each run of sizes in those shapes, the first tensor that has it, and from which axis.
    runs: ChainMap[Shape, tuple[ir.Value, int]] = field(default_factory=ChainMap)
    #: The first vector with each content.
    vectors: ChainMap[Shape, ir.Value] = field(default_factory=ChainMap)

    def inside(self) -> _Known:
        return _Known(self.tensors.new_child(), self.runs.new_child(), self.vectors.new_child())

    def first_like(self, value: ir.Value, shape: Shape) -> ir.Value:
        if shape not in self.tensors:
            for start, end in itertools.combinations(range(len(shape) + 1), 2):
                self.runs.setdefault(shape[start:end], (value, start))
        return self.tensors.setdefault(shape, value)


def shorten_sizes(editor: Editor, graph: ir.Graph, outer: _Known | None = None) -> None:
    """Compute each vector of sizes in one step: as an earlier tensor's Shape, or as a Concat."""
    known = _Known() if outer is None else outer.inside()

    def first_like(value: ir.Value | None) -> ir.Value | None:
        if value not in editor.facts or editor.facts[value].dtype.hasobject:
            return value
        return known.first_like(value, editor.facts[value].shape)

    for value in graph.inputs:
        first_like(value)
    for node in graph:
        for inner in bodies(node):
            shorten_sizes(editor, inner, known)
        sizes = _symbolic_vector(editor, node.outputs[0]) if len(node.outputs) == 1 else None
        if node.op_type in ("Shape", "Size") and not node.domain:
            if (measured := first_like(node.inputs[0])) is not node.inputs[0]:
                editor.set_inputs(node, [measured])
        elif sizes:
            _respell(editor, node, sizes, known)
        if sizes:
            known.vectors.setdefault(sizes, node.outputs[0])


def _symbolic_vector(editor: Editor, value: ir.Value) -> Shape | None:
    fact = editor.facts.get(value)
    if fact is None or fact.node.op != "sizes" or fact.rank != 1 or fact.dtype != INT64:
        return None
    return tuple(fact.node.params["values"])


def _respell(editor: Editor, node: ir.Node, sizes: Shape, known: _Known) -> None:
    tensors, vectors = known.tensors, known.vectors
    if (
        sizes in vectors
        or editor.opset < 4
        or not all(map(editor.limits.allow, ("Shape", "Concat")))
    ):
        return
    if sizes in tensors:
        editor.become(node, "Shape", [tensors[sizes]])
    elif editor.opset >= 15 and (found := known.runs.get(sizes)):
        editor.become(node, "Shape", [found[0]], start=found[1], end=found[1] + len(sizes))
    elif not writer(node.outputs[0], "Concat") and len(sizes) > 1:
        runs = _runs(sizes)
        if all(isinstance(run[0], int) or run in vectors for run in runs):
            parts = [vectors.get(run) or editor.integers(node, "part", run) for run in runs]
            editor.become(node, "Concat", parts, axis=0)


def _runs(sizes: Shape) -> list[tuple[Dim, ...]]:
    """Neighbouring numbers together, and each formula alone."""
    runs: list[tuple[Dim, ...]] = []
    for symbolic, group in itertools.groupby(sizes, lambda size: isinstance(size, Expr)):
        run = tuple(group)
        runs += [(size,) for size in run] if symbolic else [run]
    return runs
