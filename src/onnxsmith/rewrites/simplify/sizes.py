"""Shorten the arithmetic that builds shapes at run time, keeping symbolic sizes symbolic."""

from __future__ import annotations

import itertools
from collections import ChainMap

import onnx_ir as ir

from onnxsmith.core.dtypes import INT64
from onnxsmith.rewrites.simplify.editor import Editor, bodies, writer
from onnxsmith.shapes import Dim, Expr, Shape

Known = ChainMap[Shape, ir.Value]


def shorten_sizes(
    editor: Editor, graph: ir.Graph, outer: tuple[Known, Known] | None = None
) -> None:
    """Compute each vector of sizes in one step: as an earlier tensor's Shape, or as a Concat."""
    # The first tensor of each shape, and the first vector with each content. Only inputs and
    # tensors that are measured anyway count, so that no size waits for more data than before.
    tensors, vectors = (known.new_child() for known in outer or (Known(), Known()))

    def first_like(value: ir.Value | None) -> ir.Value | None:
        if value not in editor.facts or editor.facts[value].dtype.hasobject:
            return value
        return tensors.setdefault(editor.facts[value].shape, value)

    for value in graph.inputs:
        first_like(value)
    for node in graph:
        for inner in bodies(node):
            shorten_sizes(editor, inner, (tensors, vectors))
        sizes = _symbolic_vector(editor, node.outputs[0]) if len(node.outputs) == 1 else None
        if node.op_type in ("Shape", "Size") and not node.domain:
            if (measured := first_like(node.inputs[0])) is not node.inputs[0]:
                editor.set_inputs(node, [measured])
        elif sizes:
            _respell(editor, node, sizes, tensors, vectors)
        if sizes:
            vectors.setdefault(sizes, node.outputs[0])


def _symbolic_vector(editor: Editor, value: ir.Value) -> Shape | None:
    fact = editor.facts.get(value)
    if fact is None or fact.node.op != "sizes" or fact.rank != 1 or fact.dtype != INT64:
        return None
    return tuple(fact.node.params["values"])


def _respell(editor: Editor, node: ir.Node, sizes: Shape, tensors: Known, vectors: Known) -> None:
    if sizes in vectors or editor.opset < 4:
        return
    if sizes in tensors:
        editor.become(node, "Shape", [tensors[sizes]])
    elif editor.opset >= 15 and (found := _as_part_of_a_shape(sizes, tensors)):
        editor.become(node, "Shape", [found[0]], start=found[1], end=found[1] + len(sizes))
    elif not writer(node.outputs[0], "Concat") and len(sizes) > 1:
        runs = _runs(sizes)
        if all(isinstance(run[0], int) or run in vectors for run in runs):
            parts = [vectors.get(run) or editor.integers(node, "part", run) for run in runs]
            editor.become(node, "Concat", parts, axis=0)


def _as_part_of_a_shape(sizes: Shape, tensors: Known) -> tuple[ir.Value, int] | None:
    for shape in tensors:
        for start in range(len(shape) - len(sizes) + 1):
            if shape[start : start + len(sizes)] == sizes:
                return tensors[shape], start
    return None


def _runs(sizes: Shape) -> list[tuple[Dim, ...]]:
    """Neighbouring numbers together, and each formula alone."""
    runs: list[tuple[Dim, ...]] = []
    for symbolic, group in itertools.groupby(sizes, lambda size: isinstance(size, Expr)):
        run = tuple(group)
        runs += [(size,) for size in run] if symbolic else [run]
    return runs
