"""Decode the content of a model file, or say what else the file is."""

from __future__ import annotations

import re
import warnings

import onnx
from google.protobuf.message import DecodeError

from onnxsmith.errors import ModelError
from onnxsmith.files import wire

_LOOKALIKES = {
    rb"version https://git-lfs": "a Git LFS pointer; fetch the model with `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)": "an HTML page; download the model again",
    rb"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint; unpack it or export it to ONNX",
    rb"\x80[\x02-\x05]": "a Python pickle, such as a PyTorch checkpoint; export it to ONNX",
    rb"\x1f\x8b": "a gzip archive; unpack it",
    rb"GGUF": "a GGUF file",
    rb"\x89HDF": "an HDF5 file, such as a Keras model; export it to ONNX",
    rb"\x93NUMPY": "a NumPy array",
    rb"(?s).{4}TFL3": "a TensorFlow Lite model",
    rb"(?s).{4}ORTM": "in onnxruntime's own .ort format",
    rb'(?s).{4}\0{4}\{"': "a safetensors file, which holds weights and no graph",
}
#: How each of ONNX's text formats begins, after any byte order mark and comments.
_PREAMBLE = rb"(\xef\xbb\xbf)?(?:\s|#.*)*+"
_MODEL_FIELDS = "|".join(onnx.ModelProto.DESCRIPTOR.fields_by_name).encode()
_TEXT_FORMATS = {"json": rb"\{", "onnxtxt": rb"<", "textproto": rb"(%b)\s*[:{]" % _MODEL_FIELDS}
#: UTF-16 or UTF-32: a byte order mark, or ASCII with zeros between.
_WIDE_TEXT = rb"\xff\xfe|(\0\0)?\xfe\xff|\0{0,3}([\t-~]\0{1,3}){4}"
_NOT_UTF8 = "a model in a text format must be saved as UTF-8"


def decode(data: memoryview) -> tuple[onnx.ModelProto, wire.Payloads]:
    """The content decides the format: a wrong suffix is common, and bytes have none."""
    if not data:
        raise ModelError("the file is empty")
    head = bytes(data[:4096])
    for pattern, what in _LOOKALIKES.items():
        if re.match(pattern, head):
            raise ModelError(f"this is no ONNX model: it is {what}")
    if re.match(_WIDE_TEXT, head):
        raise ModelError(f"this is text in UTF-16 or UTF-32, and {_NOT_UTF8}")
    for name, pattern in _TEXT_FORMATS.items():
        if re.match(_PREAMBLE + pattern, data):
            return _decode_text(bytes(data), name), {}
    try:
        return wire.parse(data)
    except DecodeError as error:
        # A model begins with its IR version.
        if isinstance(error, wire.TruncatedError) and head.startswith(b"\x08"):
            raise ModelError(f"the file is truncated: {error}") from None
        raise ModelError(
            "this is no ONNX model, or it is damaged, or its subgraphs are nested too deeply"
        ) from None


def _decode_text(data: bytes, name: str) -> onnx.ModelProto:
    try:
        with warnings.catch_warnings(action="ignore"):  # onnx calls its own syntax experimental.
            return onnx.load_model_from_string(data.decode("utf-8-sig"), format=name)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ModelError(f"line {line} is in another encoding, and {_NOT_UTF8}") from None
    except Exception as error:  # Each parser has errors of its own.
        reason = " ".join(str(error).split())[:300]
        raise ModelError(f"this is no ONNX model in the {name} format: {reason}") from None
