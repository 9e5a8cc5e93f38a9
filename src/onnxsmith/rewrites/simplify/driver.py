"""The order of the passes, and which rules each operator gets."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedFunctionsPass

from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import OnnxsmithWarning
from onnxsmith.files import subgraphs
from onnxsmith.operators import trace_model
from onnxsmith.operators.tracing import contradicts
from onnxsmith.rewrites.annotate import annotate
from onnxsmith.rewrites.defaults import make_constants, overridable
from onnxsmith.rewrites.scopes import own_values
from onnxsmith.rewrites.simplify import algebra, layers, transposes, views
from onnxsmith.rewrites.simplify.branches import inline_branch
from onnxsmith.rewrites.simplify.constants import lift_constants, merge_initializers
from onnxsmith.rewrites.simplify.duplicates import merge_duplicates
from onnxsmith.rewrites.simplify.editor import Editor, Rule, editable_graphs
from onnxsmith.rewrites.simplify.folding import Folder
from onnxsmith.rewrites.simplify.sizes import shorten_sizes

_TABLE: list[tuple[Iterable[str], Rule]] = [
    (["If"], inline_branch),
    (["Identity"], algebra.drop_identity),
    (algebra.NEUTRAL, algebra.drop_neutral_operand),
    ([*algebra.INVOLUTIONS, *algebra.IDEMPOTENT], algebra.drop_repetition),
    (["Where"], algebra.simplify_where),
    (["Cast"], algebra.skip_lossless_cast),
    (views.VIEWS, views.join_views),
    (["Reshape"], views.fix_target_shape),
    (["Slice"], views.join_slices),
    (["Concat"], views.join_concats),
    (["Transpose"], transposes.cancel_around_elementwise),
    (["Gemm"], transposes.transpose_into_gemm),
    (["Attention"], transposes.heads_into_attention),
    (["BatchNormalization", "Add", "Sub", "Mul", "Div"], layers.fold_affine),
    (["Add"], layers.add_into_gemm),
    (["Conv", "AveragePool", "MaxPool"], layers.fold_padding),
]
_RULES: dict[str, list[Rule]] = defaultdict(list)
for _op_types, _rule in _TABLE:
    for _op_type in _op_types:
        _RULES[_op_type].append(_rule)

#: Before it, broadcasting and training were switched by attributes that the rules do not read.
_OLDEST_FOR_RULES = 7
#: A few rounds are the norm. Stopping early leaves a model that is right, only longer.
_MOST_ROUNDS = 32


def simplify_model(model: ir.Model) -> None:
    _unlist_weights(model)
    editor, main = Editor(model), model.graph
    for graph in editable_graphs(main):
        lift_constants(editor, graph)
        merge_initializers(editor, graph)
    editor.prune(main)
    _learn(editor)
    for _ in range(_MOST_ROUNDS):
        editor.start_round()
        Folder(editor).fold(main)
        for graph in editable_graphs(main):
            merge_initializers(editor, graph)
        shorten_sizes(editor, main)
        merge_duplicates(editor, main)
        editor.prune(main)
        if editor.opset >= _OLDEST_FOR_RULES:
            _apply_rules(editor)
            editor.prune(main)
        if not editor.changed:
            break
    _rename_shadows(editor, main, set())
    for graph in editable_graphs(main):
        _undeclare_initializers(graph)
    if model.functions:
        RemoveUnusedFunctionsPass()(model)  # type: ignore[no-untyped-call]


def _unlist_weights(model: ir.Model) -> None:
    """Old exporters list all weights as inputs. If only some are, they are defaults, and stay."""
    count = len(overridable(model))
    if count == len(model.graph.initializers) > 1:
        message = f"all {count} initializers were also inputs; they are now constants"
        warnings.warn(message, OnnxsmithWarning, 2)
    elif count:
        return
    make_constants(model)


def _learn(editor: Editor) -> None:
    model = editor.model
    traced = trace_model(model, overridden=overridable(model), lenient=True)
    for symbol, name in traced.symbols.items():
        if name and isinstance(size := traced.ranges.get(symbol), int):
            message = f"the size {name!r} is free, but the nodes only work where it is {size}"
            warnings.warn(message, OnnxsmithWarning, 2)
    editor.facts = {value: x for value, x in traced.values.items() if isinstance(x, Tensor)}
    # A false declaration may go unnoticed only while the shapes around it are computed.
    stale = {value: x for value, x in editor.facts.items() if contradicts(value, x)}
    annotate(model, replace(traced, values=stale))


def _apply_rules(editor: Editor) -> None:
    with np.errstate(all="ignore"):
        for graph in editable_graphs(editor.model.graph):
            for node in graph:
                op_type = node.op_type
                for rule in () if node.domain else _RULES.get(op_type, ()):
                    if node.op_type == op_type and editor.is_live(node):
                        rule(editor, node)


def _rename_shadows(editor: Editor, graph: ir.Graph, outer: set[str | None]) -> None:
    """Values move and take each other's names, but a subgraph must not reuse an outer name."""
    values = own_values(graph)
    for value in values:
        if value.name in outer:
            value.name = editor.fresh_name(value.name)
    inner = [subgraph for node in graph for subgraph in subgraphs(node)]
    visible = outer | {value.name for value in values} if inner else outer
    for subgraph in inner:
        _rename_shadows(editor, subgraph, visible)


def _undeclare_initializers(graph: ir.Graph) -> None:
    """A tensor states its own type, and a second statement would only lengthen the file."""
    for value in graph.initializers.values():
        if not (value.is_graph_input() or value.is_graph_output() or value.metadata_props):
            value.type = value.shape = None
