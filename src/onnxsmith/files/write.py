"""Turn a model into a `ModelProto`, or write it to disk whole or not at all."""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import onnx
import onnx_ir as ir

from onnxsmith.errors import InputError, OnnxsmithError, UnsupportedError
from onnxsmith.files import maps
from onnxsmith.files.limits import MAX_PROTO_BYTES
from onnxsmith.files.read import all_graphs, external_files, load
from onnxsmith.runtime.replacing import followed, is_stream, replacing

#: Tensors may fill this much of one message; the rest is left for the nodes.
_INLINE_BYTES = MAX_PROTO_BYTES - 2**27
#: Smaller tensors stay in the model's file, where shape inference looks for them.
_EXTERNAL_BYTES = 1024
_ALIGNMENT = 64


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """A message that holds all of the model's data."""
    if (size := stored_bytes(model)) > _INLINE_BYTES:
        raise UnsupportedError(
            f"the model has {size / 1e9:.1f} GB of weights, too much for a ModelProto:"
            " pass `output` to write it with external data"
        )
    return _serialise(model)


def save(model: ir.Model, path: str | os.PathLike[str], *, external: bool | None = None) -> None:
    """Write the model in the format that the suffix names.

    Past 2 GB, or if `external`, its weights go to `NAME.data` beside it.
    """
    path = Path(path)
    format = output_format(path)
    if Path(os.path.realpath(path)) in external_files(model):
        raise InputError(f"{path} holds the weights of the input, and must not be replaced")
    if external is None:
        external = stored_bytes(model) > _INLINE_BYTES
    # The files take their names in reverse order: the data first, and then the model.
    with replacing(path) as model_file, ExitStack() as stack:
        if external:
            data_path = _data_path(model, path)
            data_file = stack.enter_context(replacing(data_path, like=path))
            stack.enter_context(_moved_out(model, data_file, data_path.name))
        model_file.write(_encode(_serialise(model), format, path))
        model_file.flush()


def output_format(path: Path) -> str:
    """onnx's name for the format of a file that is to be written here."""
    if not path.suffix:
        return "protobuf"
    if found := onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower()):
        return found
    raise InputError(
        f"cannot write {path}: {path.suffix} is no format of ONNX."
        " Use .onnx or .pb, or .json, .textproto or .onnxtxt for text"
    )


def stored_bytes(model: ir.Model) -> int:
    return sum(tensor.nbytes for tensor in stored_tensors(model))


def stored_tensors(model: ir.Model) -> list[ir.TensorProtocol]:
    """All numeric initializers and tensor attributes."""
    return [tensor for _, _, tensor in _tensors(model)]


def _encode(proto: onnx.ModelProto, format: str, path: Path) -> bytes:
    if format == "onnxtxt" and not _prints_every_digit():
        raise InputError(f"cannot write {path}: this onnx rounds floats in its syntax; upgrade it")
    serialiser = onnx.serialization.registry.get(format)
    with warnings.catch_warnings(action="ignore"):  # onnx calls its own syntax experimental.
        content: bytes = serialiser.serialize_proto(proto)
        try:
            if format == "onnxtxt":  # Its printer passes over what it cannot spell, such as int4.
                serialiser.deserialize_proto(content, onnx.ModelProto())
        except onnx.parser.ParseError:
            raise InputError(f"cannot write {path}: the syntax cannot hold this model") from None
    return content


def _prints_every_digit() -> bool:
    node = onnx.helper.make_node("Elu", ["x"], ["y"], alpha=1 / 3)
    return "0.3333333" in onnx.printer.to_text(onnx.helper.make_graph([node], "g", [], []))


def _serialise(model: ir.Model) -> onnx.ModelProto:
    proto = ir.serde.serialize_model(model)
    for info in (*proto.graph.input, *proto.graph.output, *proto.graph.value_info):
        maps.reveal(info.type)
    if proto.ir_version < 4 and not all(
        value.is_graph_input() for g in all_graphs(model) for value in g.initializers.values()
    ):
        proto.ir_version = 4  # Before it, each initializer had to be an input too.
    return proto


def _tensors(model: ir.Model) -> Iterator[tuple[ir.Value | ir.Node, str, ir.TensorProtocol]]:
    """Each numeric tensor with its holder, and for a node the attribute's name."""
    for graph in all_graphs(model):
        for value in graph.initializers.values():
            if value.const_value is not None and value.const_value.dtype != ir.DataType.STRING:
                yield value, "", value.const_value
        for node in graph:
            for name, attribute in list(node.attributes.data.items()):
                tensor = attribute.value if attribute.type == ir.AttributeType.TENSOR else None
                if tensor is not None and tensor.dtype != ir.DataType.STRING:
                    yield node, name, tensor


def _data_path(model: ir.Model, path: Path) -> Path:
    """A name that is free, or that holds the data of the file that is being replaced.

    Never a file that the model was read from: the model at its old path still needs that.
    """
    if is_stream(path):
        raise InputError(f"cannot write {path}: weights this large need a file beside the model")
    path, outdated = followed(path), set[Path]()
    with suppress(OnnxsmithError):
        outdated = set(external_files(load(path))).difference(external_files(model))
    suffixes = itertools.chain([".data"], (f".{number}.data" for number in itertools.count(1)))
    candidates = (path.with_name(path.name + suffix) for suffix in suffixes)
    return next(file for file in candidates if file in outdated or not os.path.lexists(file))


@contextmanager
def _moved_out(model: ir.Model, file: BinaryIO, location: str) -> Iterator[None]:
    """Write the large tensors to `file`, one at a time, and refer to them there meanwhile."""

    def put(holder: ir.Value | ir.Node, name: str, tensor: ir.TensorProtocol) -> None:
        if isinstance(holder, ir.Value):
            holder.const_value = tensor
        else:
            holder.attributes[name] = ir.AttrTensor(name, tensor)

    with ExitStack() as undo:
        for holder, name, tensor in list(_tensors(model)):
            if tensor.nbytes < _EXTERNAL_BYTES:
                continue
            file.write(bytes(-file.tell() % _ALIGNMENT))
            reference = ir.ExternalTensor(
                location,
                file.tell(),
                tensor.nbytes,
                tensor.dtype,
                shape=ir.Shape(tensor.shape.numpy()),
                name=tensor.name or "",
                doc_string=tensor.doc_string,
                metadata_props=dict(tensor.metadata_props),
            )
            whole_bytes = tensor.dtype.bitwidth >= 8
            file.write(tensor.numpy().ravel().view("u1").data if whole_bytes else tensor.tobytes())
            undo.callback(put, holder, name, tensor)
            put(holder, name, reference)
        yield
