"""Models as editors, shells and download tools leave them."""

import hashlib

import numpy as np
import onnx
import pytest

from onnxsmith import files
from onnxsmith.errors import ModelError
from tests.support.models import assert_same, model, normal

W = normal(300)
FORMATS = ["json", "textproto", "onnxtxt"]


def add():
    proto = model("(float[300] x) => (float[300] y) {y = Add(x, w)}", w=W)
    proto.doc_string = "cafe"
    return proto


def as_text(format):
    content = onnx.serialization.registry.get(format).serialize_proto(add())
    return content.decode().replace("cafe", "café")


def weight(source):
    return files.to_array(files.load(source).graph.initializers["w"].const_value)


@pytest.mark.filterwarnings("ignore:.*experimental")
@pytest.mark.parametrize("format", FORMATS)
def test_text_is_utf8_with_or_without_a_mark(format):
    text = "# A line of the licence.\r\n" * 300 * (format != "json") + as_text(format)
    for encoding in "utf-8", "utf-8-sig":
        assert files.load(text.encode(encoding)).doc_string == "café"
    for encoding in "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be", "cp1252":
        with pytest.raises(ModelError, match="UTF-8"):
            files.load(text.encode(encoding))


@pytest.mark.parametrize("summed", [b"head" + W.tobytes(), W.tobytes()], ids=["file", "tensor"])
def test_external_data_must_match_its_checksum(tmp_path, summed):
    proto, checksum = add(), hashlib.sha1(summed).hexdigest().upper()
    (tensor,) = proto.graph.initializer
    onnx.external_data_helper.set_external_data(tensor, "w.bin", 4, W.nbytes, checksum)
    tensor.ClearField("raw_data")
    for name, data in ("good", W), ("bad", np.flip(W)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "m.onnx").write_bytes(proto.SerializeToString())
        (tmp_path / name / "w.bin").write_bytes(b"head" + data.tobytes())
    assert_same(weight(tmp_path / "good" / "m.onnx"), W)
    with pytest.raises(ModelError, match=r"'w\.bin' of tensor 'w' fails its SHA-1"):
        files.load(tmp_path / "bad" / "m.onnx")


@pytest.mark.parametrize(("store", "allowed"), [("blobs/ab", True), ("other/ab", False)])
def test_blobs_that_the_repositories_of_a_hub_cache_share(tmp_path, store, allowed):
    repository = tmp_path / "models--owner--name"
    snapshot = repository / "snapshots" / "main" / "onnx"
    for folder in snapshot, repository / "blobs", tmp_path / store:
        folder.mkdir(parents=True)
    onnx.save(add(), snapshot / "m.onnx", save_as_external_data=True, location="m.data")
    for number, file in enumerate(list(snapshot.iterdir())):
        file.rename(tmp_path / store / f"ab{number}")
        (repository / "blobs" / str(number)).symlink_to(f"../../{store}/ab{number}")
        file.symlink_to(f"../../../blobs/{number}")
    if allowed:
        assert_same(weight(snapshot / "m.onnx"), W)
    else:
        with pytest.raises(ModelError, match="outside"):
            files.load(snapshot / "m.onnx")
