"""What the three kinds of quantisation have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeAlias

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from onnxsmith.core.dtypes import Array
from onnxsmith.rewrites.conversion import change_opset, finish
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.scopes import editable_graphs
from onnxsmith.rewrites.simplify import simplify_model
from onnxsmith.rewrites.simplify.constants import merge_initializers
from onnxsmith.targets.onnx.limits import Limits

#: Runs a model on each sample in turn, and gives the values of these names.
Observe: TypeAlias = Callable[[ir.Model, Sequence[str]], Iterator[dict[str, Array]]]


class Scheme(ABC):
    """A calibrated way to quantise one model."""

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
            editor.prune()
        return copy


def prepare_model(model: ir.Model, least_opset: int) -> None:
    """Fold batch normalisations and constants, and give every node a name of its own."""
    if model.functions:
        InlinePass()(model)  # type: ignore[no-untyped-call]
    if model.opset_imports.get("", 0) < least_opset:
        change_opset(model, least_opset, Limits())
        finish(model, least_opset, Limits())
    simplify_model(model)
    with Editor(model) as editor:
        for graph in editable_graphs(model.graph):
            for node in graph:
                if not node.name or editor.has_namesake(node):
                    node.name = editor.names.fresh(
                        node.name or f"{node.op_type}_{node.outputs[0].name}"
                    )
