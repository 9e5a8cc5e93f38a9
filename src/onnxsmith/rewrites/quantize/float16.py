"""Half precision wherever the values fit it, behind the interface that the model had."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress

import numpy as np
import onnx
import onnx_ir as ir

from onnxsmith.core.dtypes import FLOAT16, FLOAT32, Array
from onnxsmith.files import subgraphs
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import is_used, stored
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


class Float16(Scheme):
    """What is computed from sizes and positions alone, as masks and angles are, stays float32."""

    LEAST_OPSET = 7

    def __init__(self, model: ir.Model, observe: Observe | None) -> None:
        self.model = model
        with Editor(model) as editor:
            editor.trace()
        values = (x for graph in editable_graphs(model.graph) for x in own_values(graph))
        self._floats = {x for x in values if editor.dtype(x) == FLOAT32}
        self._peaks: dict[ir.Value, float] = {}
        seen = [x for x in own_values(model.graph) if x in self._floats and stored(x) is None]
        seen = [x for x in seen if is_used(x)]
        for arrays in observe(model, [x.name or "" for x in seen]) if observe and seen else ():
            for x in seen:
                self._peaks[x] = max(self._peaks.get(x, 0), _peak(arrays[x.name or ""]))
        #: By the name of each node that is narrowed, the positions of its float inputs and outputs.
        self._sites: dict[str, tuple[list[int], list[int]]] = {}
        self._choose(editor.opset)
        self.methods = dict.fromkeys(self._sites, "float16")

    def _choose(self, opset: int) -> None:
        graph = self.model.graph
        weighted = {
            *find_tables(graph),
            *(x.node for x in find_layers(graph) if min(x.weight.shape[:2]) > 1),
        }
        data = self._floats.intersection(
            x for inner in editable_graphs(graph) for x in inner.inputs
        )
        unfit = {x for x in self._floats if not self._fits(x)}
        for node in (node for inner in editable_graphs(graph) for node in inner):
            if node in weighted or subgraphs(node) or not data.isdisjoint(node.inputs):
                data.update(self._floats.intersection(node.outputs))
            if node.op_type not in _SHRINKING and (
                _grows(node) or not unfit.isdisjoint(node.inputs)
            ):
                unfit.update(y for y in node.outputs if y in self._floats and y not in self._peaks)
            if data.isdisjoint(node.outputs) or (site := self._site(node, opset)) is None:
                continue
            if unfit.isdisjoint([*(node.inputs[at] for at in site[0]), *node.outputs]):
                self._sites[node.name or ""] = site

    def _fits(self, value: ir.Value) -> bool:
        if stored(value) is None:
            peak, greatest = self._peaks.get(value, 0), _GREATEST / _HEADROOM
        else:
            peak, greatest = _peak(values_of(value)), _GREATEST
        return peak == 0 or _LEAST <= peak <= greatest

    def _site(self, node: ir.Node, opset: int) -> tuple[list[int], list[int]] | None:
        """The inputs and outputs that have the type of the first output, if that may be float16."""
        schema = None
        with suppress(onnx.defs.SchemaError):
            schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
        if schema is None or node.domain or subgraphs(node) or node.op_type in _EXACTING:
            return None
        first = schema.outputs[0]
        if node.outputs[0] not in self._floats or "tensor(float16)" not in first.types:
            return None
        inputs, outputs = (
            [
                at
                for at, x in enumerate(values)
                if x and formals[min(at, len(formals) - 1)].type_str == first.type_str
            ]
            for values, formals in ((node.inputs, schema.inputs), (node.outputs, schema.outputs))
        )
        if node.op_type in ("Attention", "RMSNormalization", "BatchNormalization"):
            # Their other floats have types of their own in the standard, but not in engines.
            inputs, outputs = (
                [at for at, x in enumerate(values) if x in self._floats]
                for values in (node.inputs, node.outputs)
            )
        return (inputs, outputs) if inputs else None

    def write(self, editor: Editor, chosen: Collection[str]) -> None:
        """Each node is put between casts, and each cast back that nothing needs is dropped."""
        halves: dict[ir.Value | tuple[ir.Value, ir.Graph | None], ir.Value] = {}
        widened: list[tuple[ir.Value, ir.Value]] = []

        def half(x: ir.Value, reader: ir.Node) -> ir.Value:
            if x not in halves and stored(x) is not None:
                halves[x] = editor.constant(
                    editor.graph, f"{x.name}_float16", values_of(x).astype(FLOAT16)
                )
            if x in halves:
                return halves[x]
            if (key := (x, reader.graph)) not in halves:
                (halves[key],) = editor.insert(
                    reader, "Cast", [x], to=ir.DataType.FLOAT16.value
                ).outputs
            return halves[key]

        for node in [node for node in standard_nodes(editor.graph) if node.name in chosen]:
            inputs, outputs = self._sites[node.name or ""]
            editor.set_inputs(
                node,
                [half(x, node) if x and at in inputs else x for at, x in enumerate(node.inputs)],
            )
            for y in (node.outputs[at] for at in outputs if node.outputs[at].name):
                cast = editor.insert(node, "Cast", [], to=ir.DataType.FLOAT.value)
                editor.take_over(y, wide := cast.outputs[0])
                editor.set_input(cast, 0, y)
                editor.move_to_source(y, [cast])
                y.type, halves[wide] = ir.TensorType(ir.DataType.FLOAT16), y
                widened.append((y, wide))
        for y, wide in widened:
            if not editor.is_needed(wide):
                y.name, wide.name = wide.name, y.name


def _grows(node: ir.Node) -> bool:
    return node.op_type in _GROWING or (node.op_type == "Mul" and node.inputs[0] is node.inputs[1])


def _peak(x: Array) -> float:
    """The greatest finite magnitude. Infinity is the same in either type."""
    return float(np.abs(x).max(initial=0, where=np.isfinite(x)))
