"""Puts weights that come from elsewhere into a model, which then needs no other file."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from onnxsmith.errors import InputError, ModelError
from onnxsmith.files import wire
from onnxsmith.files.external import ExternalData, tensors_of
from onnxsmith.files.formats import decode


def with_weights(
    content: bytes | onnx.ModelProto,
    arrays: Mapping[str, NDArray[Any]],
    files: Mapping[str, bytes],
    path: Path | None,
) -> onnx.ModelProto:
    """`arrays` replace the tensors of their names, and `files` stand for files of external data.
    Any others are looked for beside `path`."""
    model, payloads = (
        decode(memoryview(content)) if isinstance(content, bytes) else wire.copy(content)
    )
    for index in list(payloads):
        model.graph.initializer[index].raw_data = payloads.pop(index)
    on_disk = ExternalData(path)
    files = {os.path.normpath(name): data for name, data in files.items()}
    for tensor in tensors_of(model):
        if tensor.name in arrays:
            _replace(tensor, arrays[tensor.name])
        elif tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor.raw_data = _read(tensor, files, on_disk)
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
    return model


def _replace(tensor: onnx.TensorProto, array: NDArray[Any]) -> None:
    new = onnx.numpy_helper.from_array(array, tensor.name)
    if (new.data_type, new.dims) != (tensor.data_type, tensor.dims):
        old = f"{onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)}{list(tensor.dims)}"
        found = f"{array.dtype}{list(array.shape)}"
        raise InputError(f"the initializer {tensor.name!r} is {old}, and cannot become {found}")
    tensor.CopyFrom(new)


def _read(tensor: onnx.TensorProto, files: Mapping[str, bytes], on_disk: ExternalData) -> bytes:
    try:
        stored = ir.serde.deserialize_tensor(tensor)
        assert isinstance(stored, ir.ExternalTensor)
        start, size = stored.offset or 0, stored.nbytes
    except (ir.serde.SerdeError, ValueError, TypeError) as error:
        raise ModelError(
            f"the external data of tensor {tensor.name!r} is invalid: {error}"
        ) from None
    if (data := files.get(os.path.normpath(stored.location))) is None:
        return bytes(on_disk.attach(stored).tobytes())
    if not 0 <= start <= len(data) - size:
        raise ModelError(
            f"the external data {stored.location!r} of tensor {tensor.name!r} is truncated"
        )
    return data[start : start + size]
