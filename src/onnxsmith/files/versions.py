"""The newest opsets, which the installed `onnx` may be ahead of or behind."""

from __future__ import annotations

import onnx

#: What the operators are defined for. A later opset may change the meaning of any of them.
DEFINED_OPSETS = {"": 29, "ai.onnx.ml": 5}

#: What a model may have: the installed `onnx` must supply the schemas too.
USABLE_OPSETS = {
    "": min(DEFINED_OPSETS[""], onnx.defs.onnx_opset_version()),
    "ai.onnx.ml": min(DEFINED_OPSETS["ai.onnx.ml"], onnx.defs.onnx_ml_opset_version()),
}
