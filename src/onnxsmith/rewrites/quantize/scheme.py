"""What the three kinds of quantisation have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import ClassVar, Protocol

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from onnxsmith import files
from onnxsmith.core.dtypes import FLOAT32, HALVES, Array, DType
from onnxsmith.rewrites.conversion import find_obstacles
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.fitting import convert_model
from onnxsmith.rewrites.matching import array_of, attribute, is_used
from onnxsmith.rewrites.quantize.layers import standard_nodes
from onnxsmith.rewrites.quantize.onnxruntime_faults import avoid_faults
from onnxsmith.rewrites.quantize.retyping import find_site, retype
from onnxsmith.rewrites.scopes import editable_graphs
from onnxsmith.rewrites.simplify import simplify_model
from onnxsmith.rewrites.simplify.constants import merge_initializers
from onnxsmith.targets.onnx import to_tensor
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
    #: What it quantises, for the error about a model that has none.
    TAKES: ClassVar[str]
    #: Float types that it computes in float32 instead, behind the model's interface.
    WIDENED: ClassVar[Sequence[DType]] = ()
    #: The float model. Calibration may have changed its weights, but not what it computes.
    model: ir.Model
    #: For each node that can be quantised, by its name, how it would be.
    methods: dict[str, str]
    #: Whether all codes must be signed.
    symmetric = False

    @abstractmethod
    def write(self, editor: Editor, chosen: Collection[str]) -> None:
        """Quantise the nodes of these names, in a copy of `model`."""

    def quantised(self, chosen: Collection[str], copy: ir.Model | None = None) -> ir.Model:
        copy = copy or self.model.clone()
        files.inherit_files(copy, self.model)
        with Editor(copy) as editor:
            self.write(editor, chosen)
            editor.prune()
            merge_initializers(editor, copy.graph)
            avoid_faults(editor, not self.symmetric)
            editor.prune()
        return copy


def prepare_model(model: ir.Model, scheme: type[Scheme]) -> None:
    """Fold batch normalisations and constants, and give every node a name of its own."""
    if model.functions:
        InlinePass()(model)
    opset = model.opset_imports.get("", 0)
    if opset < scheme.LEAST_OPSET:
        convert_model(model, scheme.LEAST_OPSET, Limits())
    elif opset > _NEWEST_OPSET and not find_obstacles(model, _NEWEST_OPSET):
        convert_model(model, _NEWEST_OPSET, Limits())
    simplify_model(model)
    with Editor(model) as editor:
        _widen(editor, scheme.WIDENED)
        for graph in editable_graphs(model.graph):
            for node in graph:
                if not node.name or editor.has_namesake(node):
                    node.name = editor.names.fresh(
                        node.name or f"{node.op_type}_{node.outputs[0].name}"
                    )


def _widen(editor: Editor, types: Sequence[DType]) -> None:
    """Also folds each Cast that widens a weight, so that the layer has the weight itself."""
    for node in standard_nodes(editor.graph):
        widens = node.op_type == "Cast" and attribute(node, "to") == ir.DataType.FLOAT
        if widens and (array := array_of(node.inputs[0])) is not None and array.dtype in HALVES:
            editor.make_initializer(node.outputs[0], to_tensor(array.astype(FLOAT32)))
    for dtype in types:
        weights = (
            x for graph in editable_graphs(editor.graph) for x in graph.initializers.values()
        )
        if any(editor.dtype(x) == dtype and is_used(x) for x in weights):
            editor.trace()
            found = (
                (x, find_site(editor, x, dtype, FLOAT32)) for x in standard_nodes(editor.graph)
            )
            retype(editor, {node: site for node, site in found if site}, dtype, FLOAT32)
    editor.prune()
