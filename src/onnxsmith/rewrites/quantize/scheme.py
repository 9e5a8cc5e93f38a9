"""What the three kinds of quantisation have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import ClassVar, Protocol

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from onnxsmith.core.dtypes import INT8, Array
from onnxsmith.rewrites.conversion import find_obstacles
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.fitting import convert_model
from onnxsmith.rewrites.matching import array_of, input_of, stored
from onnxsmith.rewrites.quantize.layers import standard_nodes
from onnxsmith.rewrites.scopes import editable_graphs
from onnxsmith.rewrites.simplify import simplify_model
from onnxsmith.rewrites.simplify.constants import merge_initializers
from onnxsmith.targets.onnx.limits import Limits

#: onnxruntime 1.32 has no later QuantizeLinear or DequantizeLinear.
_NEWEST_OPSET = 25


class Observe(Protocol):
    def __call__(
        self, model: ir.Model, names: Sequence[str], share: float = 1
    ) -> Iterator[dict[str, Array]]:
        """Run the model on this share of the samples, and give the named values for each."""


class Scheme(ABC):
    """A calibrated way to quantise one model."""

    LEAST_OPSET: ClassVar[int]
    #: The float model. Calibration may have changed its weights, but not what it computes.
    model: ir.Model
    #: For each node that can be quantised, by its name, how it would be.
    methods: dict[str, str]

    @abstractmethod
    def write(self, editor: Editor, chosen: Collection[str]) -> None:
        """Quantise the nodes of these names, in a copy of `model`."""

    def quantised(self, chosen: Collection[str], copy: ir.Model | None = None) -> ir.Model:
        copy = copy or self.model.clone()
        with Editor(copy) as editor:
            self.write(editor, chosen)
            editor.prune()
            merge_initializers(editor, copy.graph)
            _part_zero_points(editor)
            editor.prune()
        return copy


def _part_zero_points(editor: Editor) -> None:
    """onnxruntime fails on weights that share one, where it is told to make them unsigned."""
    for node in standard_nodes(editor.graph):
        if node.op_type != "DequantizeLinear" or stored(node.inputs[0]) is None:
            continue
        if (zero := array_of(input_of(node, 2))) is not None and zero.dtype == INT8:
            editor.set_weight(node, 2, "zero_point", zero)


def prepare_model(model: ir.Model, least_opset: int) -> None:
    """Fold batch normalisations and constants, and give every node a name of its own."""
    if model.functions:
        InlinePass()(model)
    opset = model.opset_imports.get("", 0)
    if opset < least_opset:
        convert_model(model, least_opset, Limits())
    elif opset > _NEWEST_OPSET and not find_obstacles(model, _NEWEST_OPSET):
        convert_model(model, _NEWEST_OPSET, Limits())
    simplify_model(model)
    with Editor(model) as editor:
        for graph in editable_graphs(model.graph):
            for node in graph:
                if not node.name or editor.has_namesake(node):
                    node.name = editor.names.fresh(
                        node.name or f"{node.op_type}_{node.outputs[0].name}"
                    )
