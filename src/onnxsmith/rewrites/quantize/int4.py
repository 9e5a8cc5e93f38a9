"""The weights of `compile(weights="int4")`, as a DequantizeLinear in blocks before each reader."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxsmith.core.builder import Builder
from onnxsmith.core.dtypes import BFLOAT16, FLOAT32, Array, limits
from onnxsmith.core.graph import Graph
from onnxsmith.core.tensor import Tensor, fixed
from onnxsmith.errors import OnnxsmithWarning
from onnxsmith.passes.compressed import Compressed, as_compressed, one_of_each
from onnxsmith.passes.compression import LARGE_MATRICES, compress_weights
from onnxsmith.passes.driver import rewrite
from onnxsmith.passes.quantisers import find_dequantize
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.quantize.gptq import Correlations, corrected_codes
from onnxsmith.rewrites.quantize.inserter import Inserter
from onnxsmith.rewrites.quantize.layers import Layer, find_layers, find_tables, values_of
from onnxsmith.rewrites.quantize.scheme import Observe, Scheme

_TYPES = ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16
#: The correlations that are gathered in one pass over the samples take about this much.
_PASS_BYTES = 1 << 30


@dataclass
class _Blocks:
    """Codes as [outputs, depth], with a scale and a zero point for each block along the depth."""

    codes: Array
    scale: Array
    zero: Array
    block: int
    bits: int

    @staticmethod
    def of(rows: Compressed) -> _Blocks:
        block = rows.block(1) or fixed(rows.codes.shape[1])
        scale, zero = (one_of_each(x, [1, block]).value() for x in (rows.scale, rows.zero))
        return _Blocks(rows.codes.value(), scale, zero, block, rows.bits)

    def correct(self, weight: Array, inputs: Correlations) -> None:
        scale, zero = (
            x.repeat(self.block, 1)[:, : weight.shape[1]] for x in (self.scale, self.zero)
        )
        codes = corrected_codes(weight, scale, zero, limits(self.codes.dtype), inputs)
        self.codes = codes.astype(self.codes.dtype)


class Int4(Scheme):
    LEAST_OPSET = 21
    TAKES = LARGE_MATRICES

    def __init__(self, model: ir.Model, observe: Observe | None) -> None:
        self.model = model
        layers = [layer for layer in find_layers(model.graph, _TYPES) if layer.is_matrix]
        names = {node.name for node in find_tables(model.graph, _TYPES)} | {x.name for x in layers}
        # Finding nothing to compress is an error here, which the caller raises.
        with (
            Editor(model) as editor,
            warnings.catch_warnings(action="ignore", category=OnnxsmithWarning),
        ):
            graph = rewrite(compress_weights(editor.trace().graph, "int4"), [find_dequantize])
        self._blocks = dict(_compressed_weights(graph, names))
        self.methods = {name: f"{blocks.bits} bits" for name, blocks in self._blocks.items()}
        # A weight with several readers would need a copy for each.
        own = [x for x in layers if x.name in self._blocks and x.owns_weight]
        if observe:
            self._correct([layer for layer in own if layer.node.graph is model.graph], observe)

    def _correct(self, layers: Sequence[Layer], observe: Observe) -> None:
        readers: dict[str, list[Layer]] = defaultdict(list)
        for layer in layers:
            readers[layer.x.name or ""].append(layer)
        pending = {
            name: self._blocks[first.name].codes.shape[1] for name, (first, *_) in readers.items()
        }
        while pending:
            sizes = np.cumsum([4 * depth**2 for depth in pending.values()])
            names = list(pending)[: max(int(sizes.searchsorted(_PASS_BYTES)), 1)]
            found = {name: Correlations(pending.pop(name)) for name in names}
            for arrays in observe(self.model, names):
                for name, inputs in found.items():
                    inputs.add(arrays[name])
            for name, inputs in found.items():
                for layer in readers[name] if np.isfinite(inputs.sums).all() else ():
                    rows = layer.weight.T if layer.output_axis else layer.weight
                    self._blocks[layer.name].correct(rows, inputs)
                    self.methods[layer.name] += ", corrected"

    def write(self, editor: Editor, chosen: Collection[str]) -> None:
        for node in find_tables(editor.graph, _TYPES):
            if node.name in chosen and (table := node.inputs[0]):
                editor.set_input(node, 0, self._dequantised(Inserter(editor, node, table), 1))
        for layer in find_layers(editor.graph, _TYPES):
            if layer.name in chosen:
                write = Inserter(editor, layer.node, layer.source)
                # In the initializer's own layout, so that a tied table is stored once.
                weight = self._dequantised(write, int(layer.output_axis == layer.is_transposed))
                if layer.is_transposed:
                    weight = write("Transpose", weight, perm=[1, 0])
                editor.set_input(layer.node, 1, weight)

    def _dequantised(self, write: Inserter, axis: int) -> ir.Value:
        """`axis` is the initializer's depth."""
        blocks, dtype = self._blocks[write.reader.name or ""], values_of(write.subject).dtype

        def constant(role: str, array: Array) -> ir.Value:
            return write.constant(role, array if axis else array.T)

        narrow = blocks.scale.astype(BFLOAT16)
        if dtype == FLOAT32 and np.array_equal(narrow.astype(FLOAT32), blocks.scale):
            scale = write.cast(constant("scale", narrow))
        else:
            scale = constant("scale", blocks.scale.astype(dtype))
        inputs = [constant("quantized", blocks.codes), scale]
        if blocks.zero.any():
            inputs.append(constant("zero_point", blocks.zero.astype(blocks.codes.dtype)))
        return write("DequantizeLinear", *inputs, axis=axis, block_size=blocks.block)


def _compressed_weights(
    graph: Graph, names: Collection[str | None]
) -> Iterator[tuple[str, _Blocks]]:
    """By the name of the node that reads each."""
    for node in graph.walk():
        if node.op not in ("matmul", "gather") or node.static:
            continue
        weight = Tensor(node.inputs[node.op == "matmul"])
        readers = [origin.name for origin in node.origins if origin.name in names]
        if not readers or weight.rank != 2:
            continue
        with Builder():
            rows = as_compressed((weight.mT if node.op == "matmul" else weight).node)
            blocks = _Blocks.of(rows) if rows and rows.is_quantised else None
        yield from ((name, blocks) for name in readers if blocks)
