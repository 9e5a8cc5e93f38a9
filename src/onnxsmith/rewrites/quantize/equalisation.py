"""Divides the channels of an activation by factors, which the weights that read it take on.

Between convolutions this is known as cross-layer equalisation, and in transformers as SmoothQuant.
The factors are those with which rounding is predicted to disturb the readers' outputs least.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxsmith.core.dtypes import FLOAT32, Array
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.matching import input_of, is_private, stored
from onnxsmith.rewrites.quantize.chains import Chains
from onnxsmith.rewrites.quantize.inserter import Inserter
from onnxsmith.rewrites.quantize.layers import Layer, Reading, values_of
from onnxsmith.rewrites.quantize.statistics import Channels

#: A positive factor for each channel passes through these. The pools need channels on axis 1.
_RECTIFIERS = frozenset(["Relu", "LeakyRelu", "PRelu"])
_POOLS = frozenset(["MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"])
#: The inputs that together scale a node's output.
_AFFINE = {"LayerNormalization": (1, 2), "RMSNormalization": (1,)}
#: How much of the activations' spread the weights take on, in the trials.
_STRENGTHS = 0.25, 0.5, 0.75
#: The noise must fall by these factors to be worth a change of constants, or a node of its own.
_WORTH_FOLDING, _WORTH_A_NODE = 1.1, 2.0


class _Origin(NamedTuple):
    """What can scale the channels of a value at no cost: constant inputs, and a layer's weight."""

    vectors: list[tuple[ir.Node, int]]
    layer: Layer | None = None


@dataclass
class Equaliser:
    editor: Editor
    layers: Sequence[Layer]
    #: They are kept up to date.
    channels: Mapping[Reading, Channels]
    per_tensor: bool
    symmetric: bool

    def __post_init__(self) -> None:
        self._by_node = {layer.node: layer for layer in self.layers}
        #: A node of its own would break the chain of integer operators that writes these.
        self._chained = Chains(self.editor.graph, self.layers).reached

    def run(self) -> None:
        readers: dict[ir.Value, list[Layer]] = defaultdict(list)
        for layer in self.layers:
            if layer.owns_weight:
                readers[layer.x].append(layer)
        for x, layers in readers.items():
            if len({layer.channel_axis for layer in layers}) == 1:
                self._equalise(x, layers)

    def _equalise(self, x: ir.Value, readers: list[Layer]) -> None:
        channels, axis = self.channels[readers[0].reading], readers[0].channel_axis
        others = sum(use.node.op_type != "Shape" for use in x.uses()) - len(readers)
        origin = None if others or x.is_graph_output() else self._origin(x, axis, len(channels.low))
        if origin is None and (x in self._chained or not readers[0].is_matrix):
            return
        gain, factors = self._best_factors(channels, readers, origin and origin.layer)
        if gain < (_WORTH_FOLDING if origin else _WORTH_A_NODE):
            return
        for layer in readers:
            groups = len(layer.filters(layer.weight))
            layer.scale_weight(self.editor, factors.reshape(groups, 1, -1, 1))
        if origin:
            self._divide(origin, factors, axis)
            channels.divide(factors)
            return
        write = Inserter(self.editor, readers[0].node, x)
        smooth = write("Mul", x, write.constant("smoothing", 1 / factors))
        for layer in readers:
            self.editor.set_input(layer.node, 0, smooth)

    def _origin(self, x: ir.Value, axis: int, count: int) -> _Origin | None:
        node = x.producer()
        if node is None or node.domain or x is not node.outputs[0]:
            return None

        def is_vector(position: int) -> bool:
            value = input_of(node, position)
            shape = () if stored(value) is None else values_of(value).shape
            return len(shape) >= -axis and shape[axis] == count

        def before(position: int) -> _Origin | None:
            value = node.inputs[position]
            return self._origin(value, axis, count) if value and is_private(value) else None

        if layer := self._by_node.get(node):
            bias = input_of(node, 2)
            groups, outputs = layer.filters(layer.weight).shape[:2]
            fits = layer.channel_axis == axis and groups * outputs == count and layer.owns_weight
            return _Origin([], layer) if fits and (bias is None or layer.bias_site()) else None
        if node.op_type in _RECTIFIERS or (node.op_type in _POOLS and axis < -1):
            return before(0)
        if node.op_type in _AFFINE:
            positions = [at for at in _AFFINE[node.op_type] if input_of(node, at)]
            is_constant = all(map(is_vector, positions))
            return _Origin([(node, at) for at in positions]) if is_constant else None
        for at in (0, 1) if node.op_type == "Mul" else ():
            if found := _Origin([(node, at)]) if is_vector(at) else before(at):
                return found
        for at in (0, 1) if node.op_type == "Add" else ():
            if is_vector(at) and (found := before(1 - at)):
                return _Origin([(node, at), *found.vectors], found.layer)
        return None

    def _divide(self, origin: _Origin, factors: Array, axis: int) -> None:
        for node, position in origin.vectors:
            divided = values_of(node.inputs[position]) / factors.reshape(-1, *[1] * (-axis - 1))
            self.editor.set_weight(node, position, "scale", divided)
        if layer := origin.layer:
            groups = len(layer.filters(layer.weight))
            layer.scale_weight(self.editor, 1 / factors.reshape(groups, -1, 1, 1))
            if bias := input_of(layer.node, 2):
                self.editor.set_weight(layer.node, 2, "bias", values_of(bias) / factors)

    def _best_factors(
        self, channels: Channels, readers: list[Layer], writer: Layer | None
    ) -> tuple[float, Array]:
        """By how much the noise falls, and the factors."""
        filters = [layer.filters(layer.weight) for layer in readers]
        peaks = [np.abs(each).max(3) for each in filters]
        energy = sum(np.einsum("goit,goit->gi", each, each).ravel() for each in filters)
        # With one scale for all its channels, the layer before feels the factors too.
        written, gathered = np.zeros_like(channels.low), 0.0
        if writer and self.per_tensor and (known := self.channels.get(writer.reading)):
            own = writer.filters(writer.weight)
            written, gathered = np.abs(own).max((2, 3)).ravel(), known.power.mean() * own[0, 0].size

        def noise(factors: Array) -> float:
            low, high = (channels.low / factors).min(), (channels.high / factors).max()
            step = (2 * max(-low, high) if self.symmetric else high - low) / 255
            upstream = ((written / factors).max() / 127) ** 2 * gathered
            total = (step**2 + upstream) * (energy @ factors**2)
            for peak, each in zip(peaks, filters):
                steps = (peak * factors.reshape(len(peak), 1, -1)).max(2) / 127
                steps = np.full_like(steps, steps.max()) if self.per_tensor else steps
                powers = (channels.power / factors**2).reshape(len(peak), -1).sum(1)
                total += each.shape[3] * (steps**2).sum(1) @ powers
            return float(total)

        # The fewer rows were seen, the likelier it is that a channel was quiet by chance.
        doubt = np.clip(4 / max(channels.rows, 1) ** 0.5, 1 / 4, 1)
        active = _floored(np.maximum(-channels.low, channels.high), doubt)
        weighty = _floored(np.max([peak.max(1).ravel() for peak in peaks], 0), 1 / 64)
        spreads = [active, _floored(written, 1 / 64)] if gathered else [active]
        trials = [np.ones_like(active)]
        trials += (
            x**strength / weighty ** (1 - strength) for x in spreads for strength in _STRENGTHS
        )
        trials = [(x / np.median(x)).astype(FLOAT32) for x in trials]
        noises = list(map(noise, trials))
        least = min(noises)
        return noises[0] / least if least else 1.0, trials[noises.index(least)]


def _floored(peaks: Array, share: float) -> Array:
    """A channel that the samples left quiet may not stay so, and must not be blown up."""
    return np.maximum(peaks, share * np.median(peaks[peaks > 0]) if peaks.any() else 1)
