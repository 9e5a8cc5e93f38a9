"""Weights and activations of 8 bits."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxsmith.core.dtypes import FLOAT32, INT32, UINT8, Array
from onnxsmith.errors import InputError
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import attribute, input_of
from onnxsmith.rewrites.quantize.chains import Chains
from onnxsmith.rewrites.quantize.equalisation import Equaliser
from onnxsmith.rewrites.quantize.grids import LEAST_SCALE, Grid, fit_grid, round_weight
from onnxsmith.rewrites.quantize.layers import Layer, find_layers, find_tables, values_of
from onnxsmith.rewrites.quantize.scheme import Observe, Scheme
from onnxsmith.rewrites.quantize.statistics import Channels, Histogram

STATIC, DYNAMIC, WEIGHTS = "static", "dynamic", "weights only"
#: Rows are scaled at run time where a fixed grid has so many times the noise, and more than
#: this share of the activation's power.
_DYNAMIC_GAIN, _NEGLIGIBLE_NOISE = 3, 1e-4
#: A value between two layers stays float if rounding would add more than this share of its power.
_MOST_NOISE = 1e-2


class Int8(Scheme):
    """Static layers are QDQ. Dynamic ones are MatMulInteger, with a scale for each row."""

    LEAST_OPSET = 13

    def __init__(
        self, model: ir.Model, observe: Observe, *, static: bool, per_tensor: bool, symmetric: bool
    ) -> None:
        self.model, self.per_tensor, self._symmetric = model, per_tensor, symmetric
        layers = find_layers(model.graph)
        # What happens in a branch or a loop cannot be observed.
        seen = [layer for layer in layers if layer.node.graph is model.graph]
        self.channels: dict[str, Channels] = {}
        self._histograms: dict[str, Histogram] = {}
        self._grids: dict[tuple[str | None, ...], Grid] = {}
        if seen:
            self._observe(observe, seen, [])
            with Editor(model) as editor:
                Equaliser(editor, seen, self.channels, per_tensor, symmetric).run()
                editor.prune()
            self._observe(observe, seen, Chains(model.graph, seen).values)
        self.methods = {layer.name: self._method(layer, static) for layer in layers}
        self.methods |= {node.name or "": WEIGHTS for node in find_tables(model.graph)}

    def _observe(
        self, observe: Observe, layers: Sequence[Layer], values: Iterable[ir.Value]
    ) -> None:
        axes = {layer.x.name or "": layer.channel_axis for layer in layers}
        self.channels, self._histograms = {}, {x.name or "": Histogram() for x in values}
        for arrays in observe(self.model, list({**axes, **self._histograms})):
            for name, axis in axes.items():
                x = arrays[name]
                channels = self.channels.setdefault(name, Channels.empty(x.shape[axis]))
                channels.add(x, axis)
                if not np.isfinite(channels.squares).all():
                    raise InputError(
                        f"the model's value {name!r} is not finite, so it has no scale"
                    )
            for name, histogram in self._histograms.items():
                histogram.add(arrays[name])

    def _grid(self, *values: ir.Value) -> Grid:
        if (key := tuple(value.name for value in values)) not in self._grids:
            histograms = [self._histograms[name or ""] for name in key]
            self._grids[key] = fit_grid(histograms, self._symmetric)
        return self._grids[key]

    def _method(self, layer: Layer, static: bool) -> str:
        may_be_dynamic = layer.is_matrix and not static
        if layer.node.graph is not self.model.graph:
            return DYNAMIC if may_be_dynamic else WEIGHTS
        grid, by_rows = self._grid(layer.x), self.channels[layer.x.name or ""].noise_by_rows
        is_noisy = grid.noise > max(_DYNAMIC_GAIN * by_rows, _NEGLIGIBLE_NOISE * grid.power)
        return DYNAMIC if may_be_dynamic and is_noisy else STATIC

    def _may_round(self, value: ir.Value) -> bool:
        histogram = self._histograms.get(value.name or "")
        if histogram is None:  # It lies within a layer, or leads to none.
            return True
        return histogram.is_finite and (grid := self._grid(value)).noise <= _MOST_NOISE * grid.power

    def write(self, editor: Editor, chosen: Collection[str]) -> None:
        every = find_layers(editor.graph)
        layers = [layer for layer in every if layer.name in chosen]
        static = [layer for layer in layers if self.methods[layer.name] == STATIC]
        chains = Chains(
            editor.graph, [x for x in static if x.node.graph is editor.graph], self._may_round
        )
        grids = {x: self._grid(*group) for group in chains.groups() for x in group}
        writer = _Writer(editor, self.per_tensor, self.channels)
        for layer in layers:
            if (method := self.methods[layer.name]) == DYNAMIC:
                writer.dynamic(layer)
            elif method == WEIGHTS:
                writer.weights(layer, None)
            elif layer.node.graph is editor.graph:
                writer.weights(layer, grids[layer.x])
            else:
                writer.weights(layer, grid := self._grid(layer.x))
                writer.pair(layer.x, grid, [layer.node])
        floats = {layer.node for layer in every} - chains.integers
        for x, grid in grids.items():
            readers = [node for node, _ in x.uses() if node.graph is editor.graph]
            # A float reader of the unrounded value would keep its writer from running in integers.
            if x in chains.reached:
                readers = [node for node in readers if node not in floats]
            else:
                readers = [node for node in readers if node in chains.integers]
            writer.pair(x, grid, readers)
        for node in find_tables(editor.graph):
            if node.name in chosen:
                writer.table(node)


class _Writer:
    def __init__(self, editor: Editor, per_tensor: bool, channels: Mapping[str, Channels]) -> None:
        self.editor, self.per_tensor, self.channels = editor, per_tensor, channels
        self._rows: dict[tuple[ir.Value, ir.Graph | None], tuple[ir.Value, ir.Value]] = {}

    def _node(
        self, before: ir.Node, op_type: str, *inputs: ir.Value, **attributes: Any
    ) -> ir.Value:
        return self.editor.insert(before, op_type, inputs, **attributes).outputs[0]

    def _constant(self, name: str, array: Array) -> ir.Value:
        return self.editor.constant(self.editor.graph, name, array)

    def pair(self, x: ir.Value, grid: Grid, readers: Sequence[ir.Node]) -> None:
        if not readers:
            return
        scale = self._constant(f"{x.name}_scale", grid.scale)
        zero = self._constant(f"{x.name}_zero_point", grid.zero)
        quantize = self.editor.insert(readers[0], "QuantizeLinear", [x, scale, zero])
        dequantize = self.editor.insert(
            readers[0], "DequantizeLinear", [*quantize.outputs, scale, zero]
        )
        if len(readers) > 1:
            self.editor.move_to_source(x, [quantize, dequantize])
        for node in readers:
            rounded = [dequantize.outputs[0] if value is x else value for value in node.inputs]
            self.editor.set_inputs(node, rounded)

    def _dequantised(
        self, node: ir.Node, name: str, codes: Array, scale: Array, axis: int
    ) -> ir.Value:
        scale = scale.reshape(-1 if scale.size > 1 else ())
        arrays = {
            "quantized": codes,
            "scale": scale,
            "zero_point": np.zeros_like(scale, codes.dtype),
        }
        inputs = (self._constant(f"{name}_{role}", array) for role, array in arrays.items())
        return self._node(node, "DequantizeLinear", *inputs, axis=axis if scale.ndim else None)

    def weights(self, layer: Layer, grid: Grid | None) -> None:
        """With the input's grid, a bias becomes int32, in the units of the layer's sums."""
        node, name = layer.node, layer.source.name or ""
        is_summed = (
            grid
            and node.op_type != "MatMul"
            and layer.bias_site()
            and attribute(node, "alpha", 1) == 1
        )
        least = 0.0
        if grid and is_summed and (bias := input_of(node, 2)):
            least = np.abs(values_of(bias)) / grid.scale / 2**30
        codes, scale = self._round(layer, least)
        if grid and is_summed and (bias := input_of(node, 2)):
            values = values_of(bias).ravel()
            unit = grid.scale * (scale if scale.size == 1 else np.resize(scale, values.shape))
            sums = np.rint(values / unit.ravel()).astype(INT32)
            self.editor.set_input(node, 2, self._dequantised(node, bias.name or "", sums, unit, 0))
        self.editor.set_input(
            node, 1, self._dequantised(node, name, codes, scale, layer.output_axis)
        )

    def _round(self, layer: Layer, least: Array | float = 0) -> tuple[Array, Array]:
        """The weight's codes and scale. The bias makes up for what they add to the mean output."""
        codes, scale = round_weight(
            layer.weight, None if self.per_tensor else layer.output_axis, least
        )
        channels, site = self.channels.get(layer.x.name or ""), layer.bias_site()
        if channels and site and layer.node.op_type != "ConvTranspose":
            errors = layer.filters(codes * scale - layer.weight) @ _coverage(layer, channels)
            shift = (errors @ channels.mean.reshape(len(errors), -1, 1)).ravel()
            bias = 0 if (old := input_of(*site)) is None else values_of(old)
            corrected = bias - attribute(layer.node, "alpha", 1) * shift
            self.editor.set_weight(*site, "bias", corrected.astype(FLOAT32))
        return codes, scale

    def dynamic(self, layer: Layer) -> None:
        """Both operands are unsigned: without VNNI, onnxruntime's sums of mixed signs saturate."""
        node, name, x = layer.node, layer.source.name, layer.x
        codes, scale = self._round(layer)
        unsigned = (codes if layer.output_axis else codes.T).view(UINT8) ^ 128
        middle = self._constant("uint8_zero_point", np.array(128, UINT8))
        if (x, node.graph) not in self._rows:
            self._rows[x, node.graph] = self._scale_rows(node, x, middle)
        rows, steps = self._rows[x, node.graph]
        weight = self._constant(f"{name}_quantized", unsigned)
        sums = self._node(node, "MatMulInteger", rows, weight, middle, middle)
        factors = self._constant(
            f"{name}_scale", scale.ravel() * np.float32(attribute(node, "alpha", 1))
        )
        scaled = self._node(
            node, "Mul", self._node(node, "Cast", sums, to=ir.DataType.FLOAT.value), factors
        )
        if (bias := input_of(node, 2)) is None:
            self.editor.become(node, "Mul", [scaled, steps])
            return
        if (beta := attribute(node, "beta", 1)) != 1:
            bias = self._node(node, "Mul", bias, self._constant("beta", np.array(beta, FLOAT32)))
        self.editor.become(node, "Add", [self._node(node, "Mul", scaled, steps), bias])

    def _scale_rows(
        self, node: ir.Node, x: ir.Value, middle: ir.Value
    ) -> tuple[ir.Value, ir.Value]:
        """The codes, and the scale of each row."""
        one, least, most = (
            self._constant(name, np.array(number, FLOAT32))
            for name, number in (("one", 1), ("least_peak", LEAST_SCALE), ("greatest_code", 127))
        )
        sizes = self._node(node, "Abs", x)
        if self.editor.opset < 18:
            peaks = self._node(node, "ReduceMax", sizes, axes=[-1])
        else:
            peaks = self._node(
                node, "ReduceMax", sizes, self._constant("last_axis", np.array([-1], np.int64))
            )
        steps = self._node(node, "Div", self._node(node, "Max", peaks, least), most)
        return self._node(
            node, "QuantizeLinear", self._node(node, "Div", x, steps), one, middle
        ), steps

    def table(self, node: ir.Node) -> None:
        """Only the rows that are looked up are expanded."""
        table, indices = node.inputs
        assert table is not None and indices is not None
        codes, scale = round_weight(values_of(table), None if self.per_tensor else 0)
        rows = self._node(node, "Gather", self._constant(f"{table.name}_quantized", codes), indices)
        if self.per_tensor:
            self.editor.become(
                node,
                "DequantizeLinear",
                [rows, self._constant(f"{table.name}_scale", scale.reshape(()))],
            )
            return
        scales = self._node(node, "Gather", self._constant(f"{table.name}_scale", scale), indices)
        self.editor.become(
            node, "Mul", [self._node(node, "Cast", rows, to=ir.DataType.FLOAT.value), scales]
        )


def _coverage(layer: Layer, channels: Channels) -> Array:
    """For each tap, the share of the windows in which it reads the input and not the padding."""
    shares, kernel = np.ones(1, FLOAT32), layer.weight.shape[2:]
    rank, same = len(kernel), attribute(layer.node, "auto_pad", "").startswith("SAME")
    strides, dilations = (
        attribute(layer.node, key) or [1] * rank for key in ("strides", "dilations")
    )
    pads = attribute(layer.node, "pads") or [0] * 2 * rank
    for axis, (size, count) in enumerate(zip(channels.sizes, kernel)):
        taps = np.arange(count) * dilations[axis]
        before, after = (taps[-1] // 2, (taps[-1] + 1) // 2) if same else pads[axis::rank]
        places = np.arange(-before, size + after - taps[-1], strides[axis])[:, None] + taps
        inside = ((places >= 0) & (places < size)).sum(0) / max(len(places), 1)
        shares = np.outer(shares, inside).ravel().astype(FLOAT32)
    return shares
