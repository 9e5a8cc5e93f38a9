"""An ONNX compiler."""
