"""Compute the nodes that are the same in every call, unless the file would grow."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Container
from typing import NamedTuple, cast

import numpy as np
import onnx_ir as ir

from onnxsmith.core.dtypes import FLOAT32, Array, is_narrow_float
from onnxsmith.core.evaluator import Evaluator
from onnxsmith.core.evaluator import stored as rounded
from onnxsmith.core.graph import Node
from onnxsmith.core.primitives import viewed
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import OnnxsmithError
from onnxsmith.files.elements import dtype_to_onnx
from onnxsmith.operators.signatures import type_string
from onnxsmith.opsets import find_schema
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import (
    is_private,
    is_used,
    stored,
)
from onnxsmith.rewrites.scopes import bodies
from onnxsmith.targets.onnx import to_tensor

#: Folding a node may add this many bytes to the file.
_ALLOWANCE = 1024
#: No folded value may need a temporary of more elements, unless its weights are as large.
_LARGEST_TEMPORARY = 2**24
#: These tell an engine to use integer kernels, so they stay, and so do their readers.
_DEQUANTISERS = "DequantizeLinear", "DequantizePacked"


class _Cost(NamedTuple):
    """The most elements of any step towards a value, and of any weight among them."""

    step: float
    weight: float


class Deferred(ir.LazyTensor):
    """A folded tensor that is computed as it is written, so only one is in memory at a time."""


class Folder:
    """Serves for one pass over the model."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._dequantised: set[ir.Value] = set()
        #: Results so far, so that a chain is not computed again from its start.
        self._known: dict[Node, Array] = {}
        self._costs: dict[Node, _Cost] = {}
        self._evaluator = Evaluator(0)

    def fold(self, graph: ir.Graph) -> None:
        for node in graph:
            measures = node.op_type in ("Shape", "Size")
            reads_codes = not measures and not self._dequantised.isdisjoint(node.inputs)
            if reads_codes or node.op_type in _DEQUANTISERS:
                self._dequantised.update(node.outputs)
            elif node.op_type != "Constant" and self._fold_node(node):
                continue
            for inner in bodies(node):
                self.fold(inner)

    def _fold_node(self, node: ir.Node) -> bool:
        editor, outputs = self._editor, [value for value in node.outputs if is_used(value)]
        facts = [x for v in outputs if (x := editor.facts.get(v)) is not None and x.is_constant]
        if not facts or len(facts) < len(outputs):
            return False
        if node.domain and any(x.dtype.hasobject for x in facts):
            return False  # It may be a map.
        needed = sum(_bytes(_element_type(x), x.size) for x in facts)
        if needed > _freed_bytes(node) + _ALLOWANCE or not all(map(self._is_affordable, facts)):
            return False
        is_output = any(value.is_graph_output() for value in outputs)
        if is_output and not self._may_become_constant(node, facts[0]):
            return False
        # What fails in a branch that never runs does no harm, so there it must be found out now.
        defer = needed > _ALLOWANCE and node.graph is editor.model.graph
        try:
            if not all(self._can_be_stored(value, x) for value, x in zip(outputs, facts)):
                return False
            tensors = [self._defer(x) if defer else self._compute(x) for x in facts]
        except OnnxsmithError:
            return False
        if is_output:
            editor.become(node, "Constant", [], value=tensors[0])
        else:
            for pair in zip(outputs, tensors):
                editor.make_initializer(*pair)
            editor.remove(node)
        return True

    def _is_affordable(self, x: Tensor) -> bool:
        for step in _missing_steps(x, self._costs):
            size = math.inf if step.op == "loop" else cast(int, step.result_types[0].size)
            own = _Cost(size, size if step.op == "weight" else 0)
            costs = [own, *(self._costs[source] for source in step.inputs)]
            self._costs[step] = _Cost(*map(max, zip(*costs)))
        cost = self._costs[x.node]
        return cost.step <= max(_LARGEST_TEMPORARY, cost.weight)

    def _can_be_stored(self, value: ir.Value, x: Tensor) -> bool:
        """Narrow floats pass between nodes as float32, and an initializer would round them."""
        if (
            not is_narrow_float(x.dtype)
            or _is_rounded(x.node)
            or _is_read_rounded(self._editor, value)
        ):
            return True
        exact = self._evaluate(x)
        kept = rounded(exact, x.dtype).astype(FLOAT32)
        return np.array_equal(kept, exact.astype(FLOAT32), equal_nan=True)

    def _evaluate(self, x: Tensor) -> Array:
        values = ChainMap({}, self._known)
        with np.errstate(all="ignore"):
            for step in _missing_steps(x, self._known):
                values[step] = self._evaluator.compute(step, [values[n] for n in step.inputs], {})
        return self._known.setdefault(x.node, values[x.node])

    def _compute(self, x: Tensor) -> ir.TensorProtocol:
        return to_tensor(rounded(self._evaluate(x), x.dtype))

    def _defer(self, x: Tensor) -> ir.TensorProtocol:
        if x.dtype.hasobject:
            return self._compute(x)
        shape = ir.Shape(cast(tuple[int, ...], x.shape), frozen=True)
        return Deferred(lambda: to_tensor(x.value()), _element_type(x), shape)

    def _may_become_constant(self, node: ir.Node, x: Tensor) -> bool:
        # Engines know a counted loop by the Identity that passes its condition on.
        if len(node.outputs) > 1 or (node.op_type == "Identity" and stored(node.inputs[0]) is None):
            return False
        schema = find_schema("", "Constant", self._editor.opset) if self._editor.opset else None
        is_allowed = self._editor.limits.allow("Constant")
        return is_allowed and schema is not None and type_string(x) in schema.outputs[0].types


def _missing_steps(x: Tensor, done: Container[Node]) -> list[Node]:
    """The nodes that lead to `x` from those that are done, in running order."""
    found, pending = set[Node](), [x.node]
    while pending:
        if (node := pending.pop()) not in found and node not in done:
            found.add(node)
            pending += node.inputs
    return sorted(found, key=lambda node: node.serial)


def _is_rounded(node: Node) -> bool:
    node = viewed(node)
    return node.op == "weight" or (node.op == "cast" and not node.params.get("carries"))


def _is_read_rounded(editor: Editor, value: ir.Value) -> bool:
    """A Cast and an output of the model round what they are given."""
    if value.is_graph_output() and value.graph is not editor.graph:
        return False
    return all(reader.op_type == "Cast" and not reader.domain for reader in value.consumers())


def _freed_bytes(node: ir.Node) -> int:
    """The size of the initializers that only this node reads."""
    weights = (stored(value) for value in node.inputs if value is not None and is_private(value))
    return sum(_bytes(tensor.dtype, tensor.size) for tensor in weights if tensor is not None)


def _element_type(x: Tensor) -> ir.DataType:
    return ir.DataType(dtype_to_onnx(x.dtype))


def _bytes(dtype: ir.DataType, count: object) -> int:
    assert isinstance(count, int), "a constant has no symbolic size"
    return count * (64 if dtype == ir.DataType.STRING else dtype.bitwidth) // 8
