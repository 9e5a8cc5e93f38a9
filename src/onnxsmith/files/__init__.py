"""Read, repair and write ONNX files, on onnx-ir."""

from onnxsmith.files.read import (
    Source,
    all_graphs,
    external_files,
    external_locations,
    inherit_files,
    load,
    subgraphs,
)
from onnxsmith.files.tensors import to_array
from onnxsmith.files.write import save, stored_bytes, stored_tensors, to_proto

__all__ = [
    "Source",
    "all_graphs",
    "external_files",
    "external_locations",
    "inherit_files",
    "load",
    "save",
    "stored_bytes",
    "stored_tensors",
    "subgraphs",
    "to_array",
    "to_proto",
]
