"""Stored tensors: checked when a model is loaded, and decoded only when they are needed."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from onnxsmith.core.dtypes import Array
from onnxsmith.errors import ModelError, UnsupportedError
from onnxsmith.files.elements import dtype_from_onnx
from onnxsmith.files.limits import MAX_PROTO_BYTES, MAX_RANK


def to_array(tensor: ir.TensorProtocol) -> Array:
    """The elements as the core wants them: strings are `str`. Never write to the result."""
    try:
        if tensor.dtype != ir.DataType.STRING:
            return np.asarray(tensor.numpy())
        items = tensor.string_data() if isinstance(tensor, ir.StringTensor) else tensor.numpy().flat
        texts = [item.decode() if isinstance(item, bytes) else str(item) for item in items]
        return np.array(texts, object).reshape(tensor.shape.numpy())
    except ValueError as error:
        raise ModelError(f"tensor {tensor.name!r} cannot be read: {error}") from None


def decode_tensor(content: bytes) -> tuple[str, Array]:
    """The name and the elements of a serialised `TensorProto`."""
    try:
        proto = onnx.load_tensor_from_string(content)
    except DecodeError:
        raise ModelError("it is no TensorProto, or it is damaged") from None
    if not proto.data_type:
        raise ModelError("it is no TensorProto, for it has no element type")
    if proto.data_location == onnx.TensorProto.EXTERNAL:
        raise UnsupportedError("the tensor has external data")
    check_tensor(proto, "the tensor")
    return proto.name, to_array(ir.serde.deserialize_tensor(proto))


def encode_tensor(name: str, array: Array) -> bytes:
    return bytes(onnx.numpy_helper.from_array(array, name).SerializeToString())


class StoredTensor(ir.LazyTensor):
    """A tensor described by `like`, whose bytes come from `read`. Its arrays are views of them."""

    def __init__(self, like: ir.TensorProtocol, read: Callable[[], bytes | memoryview]) -> None:
        dtype, shape = like.dtype, like.shape.numpy()

        def decode() -> ir.TensorProtocol:
            if dtype.bitwidth < 8:
                proto = onnx.TensorProto(data_type=dtype.value, dims=shape, raw_data=bytes(read()))
                return ir.serde.deserialize_tensor(proto)
            return ir.Tensor(np.frombuffer(read(), dtype.numpy()).reshape(shape), dtype)

        super().__init__(
            decode,
            dtype,
            ir.Shape(shape, frozen=True),
            name=like.name,
            doc_string=like.doc_string or None,
            metadata_props=dict(like.metadata_props),
        )
        self._read = read

    def tobytes(self) -> bytes:
        return bytes(self._read())


def check_tensor(tensor: onnx.TensorProto, what: str, payload: bytes | None = None) -> None:
    """Refuse a tensor whose data does not fit its type and shape."""
    dims = list(tensor.dims)
    try:
        dtype = dtype_from_onnx(tensor.data_type)
    except ModelError as error:
        raise ModelError(f"{what}: {error}") from None
    if len(dims) > MAX_RANK:
        raise UnsupportedError(f"{what} has rank {len(dims)}; the limit is {MAX_RANK}")
    if min(dims, default=0) < 0 or math.prod(filter(None, dims)) >= 2**59:
        raise ModelError(f"{what} has the impossible shape {dims}")
    external = tensor.data_location == onnx.TensorProto.EXTERNAL
    raw = payload is not None or tensor.HasField("raw_data")
    count = math.prod(dims)
    if dtype.hasobject:
        if external or payload:
            raise ModelError(f"{what} holds strings, which cannot be stored as raw bytes")
        found, needed, unit = len(tensor.string_data), count, "strings"
    elif external:
        return
    else:
        bits = ir.DataType(tensor.data_type).bitwidth
        packed = -(-count * bits // 8)
        if raw:
            found, needed, unit = len(payload or tensor.raw_data), packed, "bytes"
        else:
            field = onnx.helper.tensor_dtype_to_field(tensor.data_type)
            found, unit = len(getattr(tensor, field)), "numbers"
            needed = packed if bits in (2, 4) else count * (2 if dtype.kind == "c" else 1)
    if found != needed:
        raise ModelError(f"{what} holds {found} {unit}, but its size {dims} needs {needed}")


def densify(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    what, dims = f"sparse tensor {sparse.values.name!r}", list(sparse.dims)
    parts = sparse.values, sparse.indices
    for part in parts:
        check_tensor(part, what)
        if part.data_location == onnx.TensorProto.EXTERNAL:
            raise UnsupportedError(f"{what} has external data")
    values, indices = (to_array(ir.serde.deserialize_tensor(part)) for part in parts)
    if math.prod(dims) * values.itemsize > MAX_PROTO_BYTES:
        raise UnsupportedError(f"{what} of shape {dims} is too large to be made dense")
    try:
        dense = (
            np.full(dims, "", object) if values.dtype.hasobject else np.zeros(dims, values.dtype)
        )
        if indices.min(initial=0) < 0:
            raise IndexError("an index is negative")
        flat = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dims)
        dense.reshape(-1)[flat] = values
    except (IndexError, TypeError, ValueError) as error:
        raise ModelError(f"{what} is invalid: {error}") from None
    return onnx.numpy_helper.from_array(dense, sparse.values.name)
