"""ONNX to ONNX, informed by the trace."""
