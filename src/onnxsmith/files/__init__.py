"""Read, repair and write ONNX files."""
