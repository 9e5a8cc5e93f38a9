"""The order of the passes, and which rules each operator gets."""

from __future__ import annotations

import warnings
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedFunctionsPass

from onnxsmith.errors import OnnxsmithWarning
from onnxsmith.files import subgraphs
from onnxsmith.rewrites.annotate import correct_declarations
from onnxsmith.rewrites.defaults import lists_all_weights, make_constants, overridable
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import (
    is_live,
)
from onnxsmith.rewrites.scopes import bodies, editable_graphs, own_values
from onnxsmith.rewrites.sequences import fold_splits
from onnxsmith.rewrites.simplify import algebra, layers, transposes, views
from onnxsmith.rewrites.simplify.branches import inline_branch
from onnxsmith.rewrites.simplify.constants import lift_constants, merge_initializers
from onnxsmith.rewrites.simplify.duplicates import merge_duplicates
from onnxsmith.rewrites.simplify.folding import Folder
from onnxsmith.rewrites.simplify.shape_arithmetic import shorten_sizes
from onnxsmith.targets.onnx import Limits

Rule = Callable[[Editor, ir.Node], None]

_TABLE: list[tuple[Iterable[str], Rule]] = [
    (["If"], inline_branch),
    (["Identity"], algebra.drop_identity),
    ([*algebra.INVOLUTIONS, *algebra.IDEMPOTENT], algebra.drop_repetition),
    (["Where"], algebra.simplify_where),
    (["Cast"], algebra.skip_lossless_cast),
    (views.VIEWS, views.join_views),
    (["Reshape"], views.fix_target_shape),
    (["Expand"], views.expand_a_scalar),
    (["Slice"], views.join_slices),
    (["Concat"], views.join_concats),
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


def simplify_model(model: ir.Model, limits: Limits | None = None) -> None:
    _unlist_weights(model)
    with Editor(model, limits=limits) as editor:
        for graph in editable_graphs(model.graph):
            lift_constants(editor, graph)
            merge_initializers(editor, graph)
        editor.prune()
        _learn(editor)
        for _ in range(_MOST_ROUNDS):
            editor.changed = False
            _run_round(editor)
            if not editor.changed:
                break
        _rename_shadows(editor, model.graph, ChainMap())
    for graph in editable_graphs(model.graph):
        _undeclare_initializers(graph)
    if model.functions:
        RemoveUnusedFunctionsPass()(model)  # type: ignore[no-untyped-call]


def _unlist_weights(model: ir.Model) -> None:
    if lists_all_weights(model):
        count = len(model.graph.initializers)
        message = f"all {count} initializers were also inputs; they are now constants"
        warnings.warn(message, OnnxsmithWarning, 2)
    elif overridable(model):
        return
    make_constants(model)


def _learn(editor: Editor) -> None:
    traced = editor.trace()
    sizes = {(traced.symbols[s], n): None for s, n in traced.ranges.items() if isinstance(n, int)}
    for name, size in sizes:
        if name:
            message = f"the size {name!r} is free, but the nodes only work where it is {size}"
            warnings.warn(message, OnnxsmithWarning, 2)
    correct_declarations(editor, traced)


def _run_round(editor: Editor) -> None:
    main = editor.graph
    Folder(editor).fold(main)
    fold_splits(editor)
    for graph in editable_graphs(main):
        merge_initializers(editor, graph)
    shorten_sizes(editor, main)
    merge_duplicates(editor, main)
    editor.prune()
    if editor.opset >= _OLDEST_FOR_RULES:
        with np.errstate(all="ignore"):
            algebra.drop_neutral_operands(editor)
            _apply_rules(editor, main)
            transposes.cancel_around_elementwise(editor)
        editor.prune()


def _apply_rules(editor: Editor, graph: ir.Graph) -> None:
    for node in graph:
        op_type = node.op_type
        for rule in () if node.domain else _RULES.get(op_type, ()):
            if node.op_type == op_type and is_live(node):
                rule(editor, node)
        for inner in bodies(node) if is_live(node) else ():
            _apply_rules(editor, inner)


def _rename_shadows(editor: Editor, graph: ir.Graph, outer: ChainMap[str | None, None]) -> None:
    """Values move and take each other's names, but a subgraph must not reuse an outer name."""
    values = own_values(graph)
    for value in values:
        if value.name in outer:
            value.name = editor.names.fresh(value.name or "")
    visible = outer.new_child(dict.fromkeys(value.name for value in values))
    for node in graph:
        for inner in subgraphs(node):
            _rename_shadows(editor, inner, visible)


def _undeclare_initializers(graph: ir.Graph) -> None:
    """A tensor states its own type, and a second statement would only lengthen the file."""
    for value in graph.initializers.values():
        if not (value.is_graph_input() or value.is_graph_output() or value.metadata_props):
            value.type = value.shape = None
