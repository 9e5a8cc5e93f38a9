"""Half precision wherever the values fit it, behind the interface that the model had."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from onnxsmith.core.dtypes import FLOAT16, FLOAT32, Array
from onnxsmith.files import subgraphs
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import input_of, is_used, stored
from onnxsmith.rewrites.quantize.inserter import Inserter
from onnxsmith.rewrites.quantize.layers import find_layers, find_tables, standard_nodes, values_of
from onnxsmith.rewrites.quantize.scheme import Observe, Scheme
from onnxsmith.rewrites.scopes import editable_graphs, own_values

#: The greatest magnitude of a value must lie between these. Other inputs may go beyond the
#: samples, so an activation also needs headroom.
_LEAST, _GREATEST, _HEADROOM = 2.0**-14, 65504.0, 4
#: Where nothing was observed, the results of these may be too large,
_GROWING = {"Exp", "Pow", "CumSum", "ReduceSum", "ReduceSumSquare", "ReduceProd", "ReduceL1"}
#: and so may all that is computed from such a value, up to one of these.
_SHRINKING = {"Softmax", "Sigmoid", "Tanh", "Sqrt", "Log", "Div", "LayerNormalization"}
#: Their floats are positions or are rounded further, which takes more than 11 bits.
_EXACTING = {"GridSample", "RoiAlign", "Floor", "Ceil", "Round", "Mod"}
_EXACTING |= {"QuantizeLinear", "DequantizeLinear"}
#: The standard lets their floats differ in type, and engines do not.
_OF_ONE_TYPE = {"Attention", "RMSNormalization", "BatchNormalization"}


class _Site(NamedTuple):
    """The positions at which a node's values become float16."""

    inputs: list[int]
    outputs: list[int]


class Float16(Scheme):
    """What is computed from sizes and positions alone, as masks and angles are, stays float32."""

    LEAST_OPSET = 7

    def __init__(self, model: ir.Model, observe: Observe | None) -> None:
        self.model = model
        with Editor(model) as editor:
            editor.trace()
        values = (x for graph in editable_graphs(model.graph) for x in own_values(graph))
        self._typed = {x for x in values if x.name and editor.dtype(x) is not None}
        self._floats = {x for x in self._typed if editor.dtype(x) == FLOAT32}
        self._peaks: dict[ir.Value, float] = {}
        seen = [x for x in own_values(model.graph) if x in self._floats and stored(x) is None]
        seen = [x for x in seen if is_used(x)]
        for arrays in observe(model, [x.name or "" for x in seen]) if observe and seen else ():
            for x in seen:
                self._peaks[x] = max(self._peaks.get(x, 0), _peak(arrays[x.name or ""]))
        self._sites = dict(self._choose(editor.opset))
        self.methods = dict.fromkeys(self._sites, "float16")

    def _choose(self, opset: int) -> Iterator[tuple[str, _Site]]:
        graphs, layers = editable_graphs(self.model.graph), find_layers(self.model.graph)
        weighted = {layer.node for layer in layers if min(layer.weight.shape[:2]) > 1}
        weighted.update(find_tables(self.model.graph))
        data = self._floats.intersection(x for graph in graphs for x in graph.inputs)
        biases = {input_of(*place) for layer in layers if (place := layer.bias_site())}
        unfit = {x for x in self._floats if not self._fits(x, may_vanish=x in biases)}
        for node in (node for graph in graphs for node in graph):
            results = self._floats.intersection(node.outputs)
            if node in weighted or subgraphs(node) or not data.isdisjoint(node.inputs):
                data |= results
            may_be_large = _grows(node) or not unfit.isdisjoint(node.inputs)
            if may_be_large and node.op_type not in _SHRINKING:
                unfit.update(y for y in results if y not in self._peaks)
            if data.isdisjoint(results) or (site := self._site(node, opset)) is None:
                continue
            if unfit.isdisjoint([*(node.inputs[at] for at in site.inputs), *results]):
                yield node.name or "", site

    def _fits(self, value: ir.Value, may_vanish: bool) -> bool:
        if stored(value) is None:
            peak, greatest = self._peaks.get(value, 0), _GREATEST / _HEADROOM
        else:
            peak, greatest = _peak(values_of(value)), _GREATEST
        return peak <= greatest and (may_vanish or not 0 < peak < _LEAST)

    def _site(self, node: ir.Node, opset: int) -> _Site | None:
        """The inputs and outputs that have the type of the first output, if that may be float16."""
        if node.domain or subgraphs(node) or node.op_type in _EXACTING:
            return None
        if node.outputs[0] not in self._floats or not onnx.defs.has(node.op_type, opset):
            return None
        schema = onnx.defs.get_schema(node.op_type, opset)
        first = schema.outputs[0]

        def alike(values: Sequence[ir.Value | None], formals: Sequence[Any]) -> list[int]:
            types = (formals[min(at, len(formals) - 1)].type_str for at in range(len(values)))
            return [
                at
                for at, (x, type) in enumerate(zip(values, types))
                if x in self._floats and (type == first.type_str or node.op_type in _OF_ONE_TYPE)
            ]

        site = _Site(alike(node.inputs, schema.inputs), alike(node.outputs, schema.outputs))
        is_known = all(x in self._typed for x in (*node.inputs, *node.outputs) if x and x.name)
        return site if site.inputs and is_known and "tensor(float16)" in first.types else None

    def write(self, editor: Editor, chosen: Collection[str]) -> None:
        """Each node is put between casts, and each cast back that nothing needs is dropped."""
        halves: dict[ir.Value, ir.Value] = {}
        casts: dict[tuple[ir.Value, ir.Graph | None], ir.Value] = {}

        def half(x: ir.Value, reader: ir.Node) -> ir.Value:
            write = Inserter(editor, reader, x)
            if x not in halves and stored(x) is not None:
                halves[x] = write.constant("float16", values_of(x).astype(FLOAT16))
            if x not in halves and (x, reader.graph) not in casts:
                casts[x, reader.graph] = write.cast(x, ir.DataType.FLOAT16)
            return halves.get(x) or casts[x, reader.graph]

        for node in list(standard_nodes(editor.graph)):
            if node.op_type in ("Shape", "Size") and (x := node.inputs[0]) in halves:
                editor.set_input(node, 0, halves[x])
            if node.name not in chosen:
                continue
            site = self._sites[node.name or ""]
            for at, x in enumerate(node.inputs):
                if x is not None and at in site.inputs:
                    editor.set_input(node, at, half(x, node))
            for y in (node.outputs[at] for at in site.outputs):
                cast = editor.insert(node, "Cast", [], to=ir.DataType.FLOAT.value)
                editor.take_over(y, wide := cast.outputs[0])
                editor.set_input(cast, 0, y)
                editor.move_to_source(y, [cast])
                y.type, halves[wide] = ir.TensorType(ir.DataType.FLOAT16), y
        for wide, y in halves.items():
            if y.producer() and not editor.is_needed(wide):
                y.name, wide.name = wide.name, y.name


def _grows(node: ir.Node) -> bool:
    return node.op_type in _GROWING or (node.op_type == "Mul" and node.inputs[0] is node.inputs[1])


def _peak(x: Array) -> float:
    """The greatest finite magnitude. Infinity is the same in either type."""
    return float(np.abs(x).max(initial=0, where=np.isfinite(x)))
