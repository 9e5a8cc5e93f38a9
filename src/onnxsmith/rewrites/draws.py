"""Fixed numbers in place of random ones, so that two engines can be compared beyond the draws."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnxsmith.core.dtypes import FLOAT32, INT64, Array
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import attribute
from onnxsmith.rewrites.scopes import bodies
from onnxsmith.rewrites.writing import described, insert_before
from onnxsmith.targets.onnx import Value, Writer

_DRAWS = "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli"
#: The numbers repeat after so many. It is a prime, so that rows do not.
_PERIOD = 8191
#: The first with Range.
_OLDEST_OPSET = 11


def fixable_draws(graph: ir.Graph) -> list[ir.Node]:
    """Not those in loops, which may go on until a draw comes out otherwise."""
    found: list[ir.Node] = []
    for node in (node for node in graph if not node.domain):
        if node.op_type == "If":
            found += (inner for branch in bodies(node) for inner in fixable_draws(branch))
        elif node.op_type in _DRAWS:
            found.append(node)
    return found


def fix_draws(model: ir.Model, seed: int | None) -> list[str]:
    """Returns the nodes' names. Two models get the same numbers, in the order of their nodes."""
    generator, names = np.random.default_rng(seed), []
    with Editor(model) as editor:
        editor.trace()
        for node in fixable_draws(model.graph) if editor.opset >= _OLDEST_OPSET else ():
            if (dtype := editor.dtype(node.outputs[0])) is not None:
                names.append(node.name or node.outputs[0].name or "")
                write = Writer(editor.opset)
                like = described(editor, x) if (x := next(iter(node.inputs), None)) else None
                result = write.cast(_looked_up(write, node, like, _table(node, generator)), dtype)
                editor.take_over(node.outputs[0], insert_before(editor, node, result))
                editor.remove(node)
    return names


def _table(node: ir.Node, generator: np.random.Generator) -> Array:
    if "Normal" in node.op_type:
        offset, factor = attribute(node, "mean", 0.0), attribute(node, "scale", 1.0)
        draws = generator.standard_normal(_PERIOD)
    else:
        offset = attribute(node, "low", 0.0)
        factor, draws = attribute(node, "high", 1.0) - offset, generator.random(_PERIOD)
    return np.asarray(draws * factor + offset, FLOAT32)


def _looked_up(write: Writer, node: ir.Node, like: Value | None, table: Array) -> Value:
    sizes = np.array(attribute(node, "shape", ()), INT64)
    shape = write("Shape", like) if like else sizes
    count = write("Size", like) if like else np.array(sizes.prod())
    places = write("Range", np.array(0, INT64), count, np.array(1, INT64))
    flat = write("Gather", table, write("Mod", places, np.array(len(table), INT64)))
    draws = write("Reshape", flat, shape)
    if like and node.op_type == "Bernoulli":
        return write("Less", draws, write.cast(like, FLOAT32))
    return draws
