"""The `onnx.backend` interface: `onnxsmith.backend`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from onnxsmith.engine.compiled_model import CompiledModel
from onnxsmith.errors import InputError, UnsupportedError
from onnxsmith.files.versions import USABLE_OPSETS
from onnxsmith.options import CompileKeywords, keywords_of
from onnxsmith.verbs.compile import compile

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

#: onnx's test runner passes keywords of its own, such as tolerances, along with these.
_KEYWORDS = {"target", *keywords_of(CompileKeywords)}


class Prepared(base.BackendRep):
    def __init__(self, compiled: CompiledModel) -> None:
        self.compiled = compiled
        self._results = base.namedtupledict("Outputs", [port.name for port in compiled.outputs])

    def run(self, inputs: Any, **keywords: Any) -> tuple[Any, ...]:
        """The inputs are a dict by name, a list in order, or one array."""
        if not isinstance(inputs, Mapping):
            names = [port.name for port in self.compiled.inputs]
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(given) > len(names):
                raise InputError(f"{len(given)} inputs are given, and the model takes {len(names)}")
            inputs = dict(zip(names, given))
        return self._results(*self.compiled.run(inputs))


def supports_device(device: str) -> bool:
    return device.partition(":")[0].upper() == "CPU"


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **keywords: Any) -> bool:
    return supports_device(device)


def prepare(model: onnx.ModelProto, device: str = "CPU", **keywords: Any) -> Prepared:
    """Takes the keywords of `onnxsmith.compile`."""
    if not supports_device(device):
        raise UnsupportedError(f"the device is {device!r}, and only CPU is supported")
    return Prepared(compile(model, **{key: keywords[key] for key in _KEYWORDS & keywords.keys()}))


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "CPU", **keywords: Any
) -> tuple[Any, ...]:
    return prepare(model, device, **keywords).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any] | Mapping[str, Any],
    device: str = "CPU",
    outputs_info: object = None,
    **keywords: Any,
) -> tuple[Any, ...]:
    """Run one node, at `opset_version` or else the newest."""
    if not isinstance(inputs, Mapping):
        inputs = dict(zip(filter(None, node.input), inputs))
    feeds = {name: x if isinstance(x, list) else np.asarray(x) for name, x in inputs.items()}
    declared = [_declare(name, value) for name, value in feeds.items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    opsets = {node.domain: 1} | USABLE_OPSETS
    opsets[node.domain] = keywords.get("opset_version", opsets[node.domain])
    model = onnx.helper.make_model(
        onnx.helper.make_graph([node], node.op_type, declared, outputs),
        opset_imports=[onnx.helper.make_opsetid(*opset) for opset in opsets.items()],
    )
    return run_model(model, feeds, device, **keywords)


def _declare(name: str, value: Any) -> onnx.ValueInfoProto:
    if not isinstance(value, list):
        code = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        return onnx.helper.make_tensor_value_info(name, code, value.shape)
    code = onnx.helper.np_dtype_to_tensor_dtype(value[0].dtype if value else np.dtype(np.float32))
    return onnx.helper.make_tensor_sequence_value_info(name, code, None)
