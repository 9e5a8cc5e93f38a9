"""The verbs that give an ONNX model: `convert`, `simplify` and `infer_shapes`."""
