"""Writing: whole or not at all, and with external data where a message cannot hold it."""

import errno
import os

import onnx
import pytest
from onnx import TensorProto, helper

import onnxsmith
from onnxsmith import files
from onnxsmith.cli import main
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
    written = onnx.load(tmp_path / "m.onnx")
    assert written.graph.initializer[0].raw_data == proto.graph.initializer[0].raw_data


def test_a_full_disk_leaves_the_old_file_and_nothing_else(tmp_path, proto, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "m.onnx").write_bytes(b"old")
    monkeypatch.setattr(write, "_serialise", fail)
    with pytest.raises(ResourceError, match="No space"):
        files.save(files.load(proto), tmp_path / "m.onnx", external=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_data_replaces_only_that_of_the_file_that_was_named(tmp_path, proto, small_messages):
    (tmp_path / "m.onnx.data").write_text("mine")
    for _ in range(2):
        files.save(files.load(proto), tmp_path / "m.onnx")
    assert sorted(os.listdir(tmp_path)) == ["m.onnx", "m.onnx.1.data", "m.onnx.data"]
    assert (tmp_path / "m.onnx.data").read_text() == "mine"


def test_a_link_is_followed_and_a_private_model_stays_so(tmp_path, proto, small_messages):
    (real := tmp_path / "real.onnx").touch(0o600)
    (link := tmp_path / "link.onnx").symlink_to(real)
    files.save(files.load(proto), link)
    assert link.is_symlink()
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
    check(onnx.load(real), {"x": normal(8, 64)})


def test_a_command_writes_into_a_pipe(tmp_path):
    onnx.save(model("(float[2] x) => (float[2] y) {y = Relu(x)}"), source := tmp_path / "m.onnx")
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        assert main(["simplify", str(source), "-o", str(pipe)]) == 0
        assert onnx.load_from_string(reader.read()).graph.node[0].op_type == "Relu"
    assert pipe.is_fifo()


@pytest.mark.parametrize("suffix", [".onnx", ".pb", ".json", ".textproto", ".onnxtxt"])
@pytest.mark.filterwarnings("ignore:.*experimental")
def test_a_suffix_is_honoured(tmp_path, proto, suffix):
    files.save(files.load(proto), path := tmp_path / f"m{suffix}")
    written, given = (each.graph.initializer[0] for each in (onnx.load(path), proto))
    assert (onnx.numpy_helper.to_array(written) == onnx.numpy_helper.to_array(given)).all()


@pytest.mark.parametrize(
    ("command", "name"), [("simplify", "m.ort"), ("simplify", "m.onnx.gz"), ("run", "y.csv")]
)
def test_a_suffix_that_cannot_be_honoured_is_refused(tmp_path, capsys, command, name):
    onnx.save(model("(float[2] x) => (float[2] y) {y = Relu(x)}"), source := tmp_path / "m.onnx")
    assert main([command, str(source), "-o", str(tmp_path / name)]) == 1
    assert "cannot write" in capsys.readouterr().err
    assert os.listdir(tmp_path) == ["m.onnx"]


def test_an_output_that_nobody_named_replaces_only_an_earlier_result(tmp_path, proto):
    onnx.save(proto, source := tmp_path / "m.onnx")
    command = ["simplify", str(source), "--no-check"]
    assert main(command) == main([*command, "--dim", "n=8"]) == 0
    (output := tmp_path / "m.simplified.onnx").write_text("mine")
    assert main(command) == 1
    assert output.read_text() == "mine"
    assert main([*command, "--force"]) == 0
    check(onnx.load(output), {"x": normal(8, 64)})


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
