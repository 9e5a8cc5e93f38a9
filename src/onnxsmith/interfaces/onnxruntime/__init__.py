"""The interface of onnxruntime."""
