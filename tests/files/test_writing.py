"""Writing: whole or not at all, and with external data where a message cannot hold it."""

import errno

import onnx
import pytest
from onnx import TensorProto, helper

import onnxsmith
from onnxsmith import files
from onnxsmith.errors import ResourceError, UnsupportedError
from onnxsmith.files import write
from tests.support.models import check, model, normal


@pytest.fixture
def proto():
    text = "(float[n,64] x) => (float[n,64] y) {t = MatMul(x, w) y = Add(t, b)}"
    proto = model(text, w=normal(64, 64))
    bias = onnx.numpy_helper.from_array(normal(8, 64))
    proto.graph.node.insert(0, helper.make_node("Constant", [], ["b"], value=bias))
    return proto


@pytest.fixture
def small_messages(monkeypatch):
    monkeypatch.setattr(write, "_INLINE_BYTES", 1000)


def test_a_model_too_large_for_a_message_gets_external_data(tmp_path, proto, small_messages):
    with pytest.raises(UnsupportedError, match="pass `output`"):
        onnxsmith.infer_shapes(proto)
    onnxsmith.infer_shapes(proto, output=tmp_path / "m.onnx")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]
    assert (tmp_path / "m.onnx").stat().st_size < 1000
    onnx.checker.check_model(tmp_path / "m.onnx")
    written = onnx.load(tmp_path / "m.onnx")
    assert written.graph.initializer[0].raw_data == proto.graph.initializer[0].raw_data
    check(written, {"x": normal(8, 64)})


def test_writing_over_the_source_spares_the_data_that_it_reads(tmp_path, proto, small_messages):
    files.save(files.load(proto), tmp_path / "m.onnx")
    before = (tmp_path / "m.onnx.data").stat().st_ino
    files.save(files.load(tmp_path / "m.onnx"), tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx.data").stat().st_ino == before
    assert onnx.load(tmp_path / "m.onnx").graph.initializer[0].raw_data == normal(64, 64).tobytes()


def test_a_full_disk_leaves_the_old_file_and_nothing_else(tmp_path, proto, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "m.onnx").write_bytes(b"old")
    monkeypatch.setattr(write, "_serialise", fail)
    with pytest.raises(ResourceError, match="No space"):
        files.save(files.load(proto), tmp_path / "m.onnx", external=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_map_types_survive():
    scores = helper.make_map_type_proto(
        TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    )
    text = """(float[n,2] x) => (float[] y) {
        maps = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 4]>(x) y = Identity(maps)
    }"""
    proto = model(text, domains={"ai.onnx.ml": 3})
    proto.graph.output[0].type.CopyFrom(helper.make_sequence_type_proto(scores))
    result = onnxsmith.infer_shapes(proto)
    assert result.graph.output == proto.graph.output
    assert not result.graph.value_info
