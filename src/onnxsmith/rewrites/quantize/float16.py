"""Half precision wherever the values fit it, behind the interface that the model had."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import onnx_ir as ir

from onnxsmith.core.dtypes import FLOAT16, FLOAT32, Array
from onnxsmith.files import subgraphs
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import input_of, is_used, stored
from onnxsmith.rewrites.quantize.layers import find_layers, find_tables, standard_nodes, values_of
from onnxsmith.rewrites.quantize.retyping import Site, find_site, retype
from onnxsmith.rewrites.quantize.scheme import Observe, Scheme
from onnxsmith.rewrites.scopes import editable_graphs, own_values

#: The greatest magnitude of a value must lie between these. Other inputs may go beyond the
#: samples, so an activation also needs headroom.
_LEAST, _GREATEST, _HEADROOM = 2.0**-14, 65504.0, 4
#: Where nothing was observed, the results of these may be too large,
_GROWING = {"Exp", "Pow", "CumSum", "ReduceSum", "ReduceSumSquare", "ReduceProd", "ReduceL1"}
#: and so may all that is computed from such a value, up to one of these.
_SHRINKING = {"Softmax", "Sigmoid", "Tanh", "Sqrt", "Log", "Div", "LayerNormalization"}
#: Their floats are positions or angles, or are rounded further, which takes more than 11 bits.
_EXACTING = {"GridSample", "RoiAlign", "Sin", "Cos", "Tan", "Floor", "Ceil", "Round", "Mod"}
_EXACTING |= {"QuantizeLinear", "DequantizeLinear"}


class Float16(Scheme):
    """What is computed from sizes and positions alone, as masks and angles are, stays float32."""

    LEAST_OPSET = 7
    TAKES = "float32 nodes whose values fit it"

    def __init__(self, model: ir.Model, observe: Observe | None) -> None:
        self.model = model
        with Editor(model) as editor:
            editor.trace()
        values = (x for graph in editable_graphs(model.graph) for x in own_values(graph))
        self._floats = {x for x in values if x.name and editor.dtype(x) == FLOAT32}
        self._peaks: dict[ir.Value, float] = {}
        seen = [x for x in own_values(model.graph) if x in self._floats and stored(x) is None]
        seen = [x for x in seen if is_used(x)]
        for arrays in observe(model, [x.name or "" for x in seen]) if observe and seen else ():
            for x in seen:
                self._peaks[x] = max(self._peaks.get(x, 0), _peak(arrays[x.name or ""]))
        self._sites = dict(self._choose(editor))
        self.methods = dict.fromkeys(self._sites, "float16")

    def _choose(self, editor: Editor) -> Iterator[tuple[str, Site]]:
        graphs, layers = editable_graphs(self.model.graph), find_layers(self.model.graph)
        weighted = {layer.node for layer in layers if min(layer.weight.shape[:2]) > 1}
        weighted.update(find_tables(self.model.graph))
        data = self._floats.intersection(x for graph in graphs for x in graph.inputs)
        biases = {input_of(*place) for layer in layers if (place := layer.bias_site())}
        unfit = {x for x in self._floats if not self._fits(x, may_vanish=x in biases)}
        nodes = [node for graph in graphs for node in graph]
        exact = _exact_nodes(editor, nodes, weighted)
        for node in nodes:
            results = self._floats.intersection(node.outputs)
            if node in weighted or subgraphs(node) or not data.isdisjoint(node.inputs):
                data |= results
            may_be_large = _grows(node) or not unfit.isdisjoint(node.inputs)
            if may_be_large and node.op_type not in _SHRINKING:
                unfit.update(y for y in results if y not in self._peaks)
            if data.isdisjoint(results) or node in exact:
                continue
            site = find_site(editor, node, FLOAT32, FLOAT16)
            if site and unfit.isdisjoint([*(node.inputs[at] for at in site.inputs), *results]):
                yield node.name or "", site

    def _fits(self, value: ir.Value, may_vanish: bool) -> bool:
        if stored(value) is None:
            peak, greatest = self._peaks.get(value, 0), _GREATEST / _HEADROOM
        else:
            peak, greatest = _peak(values_of(value)), _GREATEST
        return peak <= greatest and (may_vanish or not 0 < peak < _LEAST)

    def write(self, editor: Editor, chosen: Collection[str]) -> None:
        nodes = (node for node in standard_nodes(editor.graph) if node.name in chosen)
        retype(editor, {node: self._sites[node.name or ""] for node in nodes}, FLOAT32, FLOAT16)


def _exact_nodes(editor: Editor, nodes: Sequence[ir.Node], weighted: set[ir.Node]) -> set[ir.Node]:
    """Those that need exact floats, and all that leads to them since the last weights."""
    pending = [node for node in nodes if node.op_type in _EXACTING or _truncates(editor, node)]
    exact = set(pending)
    while pending:
        floats = (x for x in pending.pop().inputs if x and editor.dtype(x) == FLOAT32)
        sources = {node for x in floats if (node := x.producer())} - weighted - exact
        exact |= sources
        pending += sources
    return exact


def _truncates(editor: Editor, node: ir.Node) -> bool:
    dtype = editor.dtype(node.outputs[0]) if node.op_type == "Cast" else None
    return dtype is not None and dtype.kind in "iu"


def _grows(node: ir.Node) -> bool:
    return node.op_type in _GROWING or (node.op_type == "Mul" and node.inputs[0] is node.inputs[1])


def _peak(x: Array) -> float:
    """The greatest finite magnitude. Infinity is the same in either type."""
    return float(np.abs(x).max(initial=0, where=np.isfinite(x)))
