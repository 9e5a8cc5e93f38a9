"""The nodes that stand for a pair, a layer and a table in 8 bits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from onnxsmith.core.dtypes import FLOAT32, INT32, INT64, UINT8, Array
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import attribute, input_of
from onnxsmith.rewrites.quantize.grids import LEAST_SCALE, Grid, round_weight, unsigned
from onnxsmith.rewrites.quantize.inserter import Inserter
from onnxsmith.rewrites.quantize.layers import Layer, Reading, values_of
from onnxsmith.rewrites.quantize.statistics import Channels

#: In the units of a layer's sums. The other half of int32 is for them.
GREATEST_BIAS = 2**30


class Int8Writer:
    def __init__(
        self, editor: Editor, per_tensor: bool, channels: Mapping[Reading, Channels]
    ) -> None:
        self.editor, self.per_tensor, self.channels = editor, per_tensor, channels
        self._rows: dict[tuple[ir.Value, ir.Graph | None], tuple[ir.Value, ...]] = {}

    def pair(self, x: ir.Value, grid: Grid, readers: Sequence[ir.Node]) -> None:
        """Several readers must be in the graph of `x`."""
        write = Inserter(self.editor, readers[0], x)
        parameters = write.constant("scale", grid.scale), write.constant("zero_point", grid.zero)
        codes = write("QuantizeLinear", x, *parameters)
        rounded = write("DequantizeLinear", codes, *parameters)
        if len(readers) > 1:
            self.editor.move_to_source(
                x, [node for y in (codes, rounded) if (node := y.producer())]
            )
        for node in readers:
            self.editor.set_inputs(node, [rounded if each is x else each for each in node.inputs])

    def weights(self, layer: Layer, grid: Grid | None) -> None:
        """With the input's grid, a bias becomes int32, in the units of the layer's sums."""
        node = layer.node
        if layer.bias_site() != (node, 2) or attribute(node, "alpha", 1) != 1:
            grid = None
        least = None
        if grid and (bias := input_of(node, 2)):  # It must not overflow beside tiny weights.
            least = np.abs(values_of(bias)) / grid.scale / GREATEST_BIAS
        codes, scale = self._round(layer, least)
        if grid and (bias := input_of(node, 2)):
            values = values_of(bias).ravel()
            unit = grid.scale * np.resize(scale, 1 if self.per_tensor else values.size)
            self._replace(node, 2, bias, np.rint(values / unit).astype(INT32), unit, 0)
        self._replace(node, 1, layer.source, codes, scale, layer.output_axis)

    def _replace(
        self, node: ir.Node, position: int, source: ir.Value, codes: Array, scale: Array, axis: int
    ) -> None:
        write, scale = Inserter(self.editor, node, source), scale.reshape(-1).squeeze()
        zero = np.zeros_like(scale, codes.dtype)
        inputs = map(write.constant, ("quantized", "scale", "zero_point"), (codes, scale, zero))
        weight = write("DequantizeLinear", *inputs, axis=axis if scale.ndim else None)
        self.editor.set_input(node, position, weight)

    def _round(self, layer: Layer, least: Array | None = None) -> tuple[Array, Array]:
        """The weight's codes and scale. The bias makes up for what they add to the mean output."""
        axis = None if self.per_tensor else layer.output_axis
        codes, scale = round_weight(layer.weight, axis, least)
        channels, site = self.channels.get(layer.reading), layer.bias_site()
        if channels and site and layer.node.op_type != "ConvTranspose":
            errors = layer.filters(codes * scale - layer.weight)
            means = channels.mean.reshape(len(errors), -1).astype(FLOAT32)
            shift = np.einsum("goit,gi->got", errors, means) @ _coverage(layer, channels.sizes)
            bias = 0 if (old := input_of(*site)) is None else values_of(old)
            corrected = bias - attribute(layer.node, "alpha", 1) * shift.ravel()
            self.editor.set_weight(*site, "bias", corrected.astype(FLOAT32))
        return codes, scale

    def dynamic(self, layer: Layer) -> None:
        """Both operands are unsigned: without VNNI, onnxruntime's sums of mixed signs saturate."""
        node, write = layer.node, Inserter(self.editor, layer.node, layer.source)
        if (key := (layer.x, node.graph)) not in self._rows:
            self._rows[key] = self._scale_rows(layer)
        rows, steps, zero = self._rows[key]
        codes, scale = self._round(layer)
        matrix = codes if layer.output_axis else codes.T
        weight = write.constant("quantized", unsigned(matrix))
        middle = write.constant("zero_point", np.array(128, UINT8))
        factors = write.constant("scale", scale.ravel() * np.float32(attribute(node, "alpha", 1)))
        sums = write("MatMulInteger", rows, weight, zero, middle)
        scaled = write("Mul", write.cast(sums), factors)
        if (bias := input_of(node, 2)) is None:
            self.editor.become(node, "Mul", [scaled, steps])
            return
        if (beta := attribute(node, "beta", 1)) != 1:
            bias = write("Mul", bias, write.constant("beta", np.array(beta, FLOAT32)))
        self.editor.become(node, "Add", [write("Mul", scaled, steps), bias])

    def _scale_rows(self, layer: Layer) -> tuple[ir.Value, ...]:
        """The input's codes, the scale of each row, and their one zero point."""
        x, write = layer.x, Inserter(self.editor, layer.node, layer.x)
        channels = self.channels.get(layer.reading)
        offset = channels.zero_by_rows if channels and channels.squares.any() else 128

        def number(role: str, value: float) -> ir.Value:
            return write.constant(role, np.array(value, FLOAT32))

        def extreme(op_type: str) -> ir.Value:
            if self.editor.opset < 18:
                return write(op_type, x, axes=[-1])
            return write(op_type, x, write.constant("axes", np.array([-1], INT64)))

        below = write("Div", extreme("ReduceMin"), number("least_step", -offset))
        above = write("Div", extreme("ReduceMax"), number("greatest_step", 255 - offset))
        steps = write("Max", below, above, number("least_scale", LEAST_SCALE))
        zero = write.constant("zero_point", np.array(offset, UINT8))
        return write("QuantizeLinear", write("Div", x, steps), number("unit", 1), zero), steps, zero

    def recurrent(self, node: ir.Node) -> None:
        """Engines fold a Cast and a Mul as they load, but dequantise anew in each call."""
        for position in 1, 2:
            source = node.inputs[position]
            assert source is not None
            write = Inserter(self.editor, node, source)
            codes, scale = round_weight(values_of(source), None if self.per_tensor else 1)
            whole = write.cast(write.constant("quantized", codes))
            self.editor.set_input(
                node, position, write("Mul", whole, write.constant("scale", scale))
            )

    def table(self, node: ir.Node) -> None:
        """Only the rows that are looked up are expanded."""
        table, indices = node.inputs
        assert table is not None and indices is not None
        write = Inserter(self.editor, node, table)
        codes, scale = round_weight(values_of(table), None if self.per_tensor else 0)
        rows = write("Gather", write.constant("quantized", codes), indices)
        if self.per_tensor:
            factor = write.constant("scale", scale.squeeze())
            self.editor.become(node, "DequantizeLinear", [rows, factor])
        else:
            factors = write("Gather", write.constant("scale", scale), indices)
            self.editor.become(node, "Mul", [write.cast(rows), factors])


def _coverage(layer: Layer, sizes: Sequence[int]) -> Array:
    """For each tap, the share of the windows in which it reads the input and not the padding."""
    node, rank, shares = layer.node, len(sizes), np.ones(1)
    strides, dilations = (attribute(node, key) or [1] * rank for key in ("strides", "dilations"))
    pads = attribute(node, "pads") or [0] * 2 * rank
    same = attribute(node, "auto_pad", "").startswith("SAME")
    for axis, (size, count) in enumerate(zip(sizes, layer.weight.shape[2:])):
        taps = np.arange(count) * dilations[axis]
        before, after = (taps[-1] // 2, (taps[-1] + 1) // 2) if same else pads[axis::rank]
        places = np.arange(-before, size + after - taps[-1], strides[axis])[:, None] + taps
        inside = ((places >= 0) & (places < size)).sum(0) / max(len(places), 1)
        shares = np.outer(shares, inside).ravel()
    return shares
