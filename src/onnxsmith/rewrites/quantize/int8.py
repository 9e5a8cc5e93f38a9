"""Weights and activations of 8 bits."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

import numpy as np
import onnx_ir as ir

from onnxsmith.core.dtypes import HALVES
from onnxsmith.errors import InputError
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import array_of, input_of
from onnxsmith.rewrites.quantize.chains import Chains
from onnxsmith.rewrites.quantize.equalisation import Equaliser
from onnxsmith.rewrites.quantize.grids import Grid, fit_grid
from onnxsmith.rewrites.quantize.int8_nodes import GREATEST_BIAS, Int8Writer
from onnxsmith.rewrites.quantize.layers import (
    Layer,
    Reading,
    find_layers,
    find_recurrent,
    find_tables,
)
from onnxsmith.rewrites.quantize.scheme import Observe, Scheme
from onnxsmith.rewrites.quantize.statistics import Channels, Histogram

STATIC, DYNAMIC, WEIGHTS = "static", "dynamic", "weights only"
#: Rows are scaled at run time where a fixed grid has so many times the noise, and more than
#: this share of the activation's power.
_DYNAMIC_GAIN, _NEGLIGIBLE_NOISE = 2, 2e-4
#: A value between two layers stays float if rounding would add more than this share of its power.
_MOST_NOISE = 1e-2


class Int8(Scheme):
    """Static layers are QDQ. Dynamic ones are MatMulInteger, with a scale for each row."""

    LEAST_OPSET = 13
    TAKES = "convolutions, products, tables or recurrent layers with constant float weights"
    WIDENED = HALVES

    def __init__(
        self, model: ir.Model, observe: Observe, *, static: bool, per_tensor: bool, symmetric: bool
    ) -> None:
        self.model, self.per_tensor, self.symmetric = model, per_tensor, symmetric
        layers = find_layers(model.graph)
        # What happens in a branch or a loop cannot be observed.
        seen = [layer for layer in layers if layer.node.graph is model.graph]
        self.channels: dict[Reading, Channels] = {}
        self._histograms: dict[str, Histogram] = {}
        self._grids: dict[tuple[str | None, ...], Grid] = {}
        if seen:
            # Factors fit the samples that they came from too well. The others show the true range.
            self._observe(observe, seen, [], share=0.5)
            with Editor(model) as editor:
                Equaliser(editor, seen, self.channels, per_tensor, symmetric).run()
                editor.prune()
            self._observe(observe, seen, Chains(model.graph, seen).values)
        self.methods = {layer.name: self._method(layer, static) for layer in layers}
        others = *find_tables(model.graph), *find_recurrent(model.graph)
        self.methods |= {node.name or "": WEIGHTS for node in others}

    def _observe(
        self,
        observe: Observe,
        layers: Sequence[Layer],
        values: Iterable[ir.Value],
        share: float = 1,
    ) -> None:
        readings = dict.fromkeys(layer.reading for layer in layers)
        self.channels, self._histograms = {}, {x.name or "": Histogram() for x in values}
        names = dict.fromkeys([*(name for name, _ in readings), *self._histograms])
        for arrays in observe(self.model, list(names), share):
            for name, axis in readings:
                x = arrays[name]
                channels = self.channels.setdefault((name, axis), Channels.empty(x.shape[axis]))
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
            self._grids[key] = fit_grid(histograms, self.symmetric)
        return self._grids[key]

    def _method(self, layer: Layer, static: bool) -> str:
        may_be_dynamic = layer.is_matrix and not static
        if not self._can_be_static(layer):
            return DYNAMIC if may_be_dynamic else WEIGHTS
        grid, by_rows = self._grid(layer.x), self.channels[layer.reading].noise_by_rows
        noise = max(grid.noise, float(grid.scale) ** 2 / 12)
        is_noisy = noise > max(_DYNAMIC_GAIN * by_rows, _NEGLIGIBLE_NOISE * grid.power)
        return DYNAMIC if may_be_dynamic and is_noisy else STATIC

    def _can_be_static(self, layer: Layer) -> bool:
        """Not if the samples show nothing of its input, or if its bias is a mask."""
        if layer.node.graph is not self.model.graph or not (grid := self._grid(layer.x)).power:
            return False
        if (bias := array_of(input_of(layer.node, 2))) is None:
            return True
        peak = float(np.abs(bias).max(initial=0))
        # A channel with a scale of its own can make room for its bias, at no cost to the others.
        room = GREATEST_BIAS * float(grid.scale) * float(np.abs(layer.weight).max()) / 127
        return peak < (room if self.per_tensor else np.inf)

    def _may_round(self, value: ir.Value) -> bool:
        histogram = self._histograms.get(value.name or "")
        if histogram is None:  # It lies within a layer, or leads to none.
            return True
        return histogram.is_finite and (grid := self._grid(value)).noise < _MOST_NOISE * grid.power

    def write(self, editor: Editor, chosen: Collection[str]) -> None:
        every = find_layers(editor.graph)
        layers = [layer for layer in every if layer.name in chosen]
        static = [layer for layer in layers if self.methods[layer.name] == STATIC]
        chained = [layer for layer in static if layer.node.graph is editor.graph]
        chains = Chains(editor.graph, chained, self._may_round)
        grids = {x: self._grid(*group) for group in chains.groups() for x in group}
        writer = Int8Writer(editor, self.per_tensor, self.channels)
        for layer in layers:
            if (method := self.methods[layer.name]) == DYNAMIC:
                writer.dynamic(layer)
            elif method == WEIGHTS:
                writer.weights(layer, None)
            elif layer.node.graph is editor.graph:
                writer.weights(layer, grids[layer.x])
            else:  # It stands behind a switch.
                writer.weights(layer, grid := self._grid(layer.x))
                writer.pair(layer.x, grid, [layer.node])
        floats = {layer.node for layer in every} - chains.integers
        for x, grid in grids.items():
            readers = [node for node in x.consumers() if node.graph is editor.graph]
            # A float reader of the unrounded value would keep its writer from running in integers.
            if x in chains.reached:
                readers = [node for node in readers if node not in floats]
            else:
                readers = [node for node in readers if node in chains.integers]
            if readers:
                writer.pair(x, grid, readers)
        for node in find_tables(editor.graph):
            if node.name in chosen:
                writer.table(node)
        for node in find_recurrent(editor.graph):
            if node.name in chosen:
                writer.recurrent(node)
