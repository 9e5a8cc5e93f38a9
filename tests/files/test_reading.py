"""Loading: formats, lookalikes, repairs, invalid models and external data."""

import io
import pickle
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnxsmith
from onnxsmith import files
from onnxsmith.errors import ModelError, OnnxsmithError, UnsupportedError
from tests.support.models import assert_same, check, model, normal

X, W = normal(3, 64), normal(64, 32)


def dense(**options):
    return model("(float[n,64] x) => (float[n,32] y) {y = MatMul(x, kernel)}", kernel=W, **options)


def assert_runs(source):
    assert_same(onnxsmith.compile(source, target="reference").run({"x": X}), [X @ W])


@pytest.mark.parametrize("format", ["protobuf", "json", "textproto", "onnxtxt"])
def test_the_content_decides_the_format(tmp_path, format):
    onnx.save(dense(), tmp_path / "模型 (1).BIN", format=format)
    assert_runs(tmp_path / "模型 (1).BIN")


def test_a_message_is_neither_changed_nor_shared():
    proto = dense()
    before = proto.SerializeToString()
    loaded = files.load(proto)
    loaded.graph.initializers["kernel"].name = "renamed"
    files.to_proto(loaded)
    assert proto.SerializeToString() == before
    proto.graph.initializer[0].raw_data = bytes(W.nbytes)
    assert_same(files.to_array(loaded.graph.initializers["renamed"].const_value), W)


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("data.pkl", b"")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "empty"),
        (dense().SerializeToString()[:999], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\n<!doctype html><html>", "HTML"),
        (zipped(), "PyTorch"),
        (pickle.dumps({}), "pickle"),
        (b'{"architectures": ["Bert"]}', "no ONNX model"),
        (b"just some words", "no ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_are(tmp_path, content, complaint):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=f"m.onnx: .*{complaint}"):
        files.load(tmp_path / "m.onnx")


def test_paths_that_hold_no_file(tmp_path):
    for path, complaint in (tmp_path / "none.onnx", "does not exist"), (tmp_path, "folder"):
        with pytest.raises(ModelError, match=complaint):
            files.load(path)


def test_damage_anywhere_gives_a_model_or_a_refusal():
    text = """(bool c, float[n,2] x) => (float[n,2] y) <float[2] w = {1, 2}> {
        y = If(c) <then_branch = a () => (r) {r = Add(x, w)},
                   else_branch = b () => (r) {k = Constant<value = float[1] {2}>() r = Mul(x, k)}>
    }"""
    data, rng = model(text).SerializeToString(), np.random.default_rng(0)
    refused = 0
    for position in range(len(data)):
        for byte in rng.integers(256), data[position] ^ 1, 0x80:
            damaged = data[:position] + bytes([byte]) + data[position + 1 :]
            try:
                onnxsmith.infer_shapes(damaged)
            except OnnxsmithError:
                refused += 1
    assert len(data) < refused < 3 * len(data)


def test_nodes_are_put_in_order_also_for_what_branches_read():
    proto = model("""(bool c, float[2] x) => (float[2] y) {
        y = If(c) <then_branch = a () => (r) {r = Neg(s) s = Abs(late)},
                   else_branch = b () => (r) {r = Neg(x)}>
        late = Add(x, x)
    }""")
    onnx.checker.check_model(onnxsmith.infer_shapes(proto))
    feeds = {"c": np.array(True), "x": normal(2)}
    assert_same(onnxsmith.compile(proto, target="reference").run(feeds), [-abs(2 * feeds["x"])])


def test_names_that_are_not_utf8():
    data = model("(float[2] x) => (float[2] y) {[n__] t__ = Neg(x) y = Abs(t__)}")
    damaged = data.SerializeToString().replace(b"__", "层".encode("gbk"))
    assert onnxsmith.infer_shapes(damaged).graph.node[0].output == [r"t\xb2\xe3"]


def test_a_dimension_whose_name_is_not_utf8():
    data = model("(float[n__, 300] x) => (float[n__, 300] y) {y = Neg(x)}")
    damaged = data.SerializeToString().replace(b"__", "层".encode("gbk"))
    (result,) = onnxsmith.infer_shapes(damaged).graph.output
    assert result.type.tensor_type.shape.dim[0].dim_param == r"n\xb2\xe3"


def test_the_long_name_of_the_default_domain_and_untyped_attributes():
    proto = model("(float[2,3] x) => (float[3,2] y) {y = Transpose<perm = [1, 0]>(x)}")
    proto.opset_import[0].domain = proto.graph.node[0].domain = "ai.onnx"
    proto.graph.node[0].attribute[0].ClearField("type")
    compiled = onnxsmith.compile(proto, target="reference")
    x = normal(2, 3)
    assert_same(compiled.run({"x": x}), [x.T])


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers(indices):
    proto = model("(float[2,3] x) => (float[2,3] y) {y = Add(x, w)}")
    parts = numpy_helper.from_array(normal(2), "w"), numpy_helper.from_array(np.array(indices))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    check(proto, {"x": normal(2, 3)})


@pytest.mark.parametrize(
    ("nodes", "complaint"),
    [
        ("[p] a = Add(x, b) [q] b = Relu(a) y = Neg(b)", "cycle through .*'[pq]'.*'[pq]'"),
        ("[p] y = Neg(x) [q] y = Abs(x)", "'q'.* writes 'y'.* already written by node 'p'"),
        ("[p] x = Neg(y) y = Abs(x)", "'p'.* writes 'x'.* already an input"),
        ("[p] y = Add(x, ghost)", "'ghost' is needed by node 'p'"),
        ("z = Neg(x)", "'y' is needed by the graph's outputs"),
    ],
)
def test_invalid_graphs_are_refused_by_name(nodes, complaint):
    with pytest.raises(ModelError, match=complaint):
        files.load(model(f"(float[2] x) => (float[2] y) {{{nodes}}}"))


def test_an_attribute_needs_a_value_and_an_initializer_a_name():
    proto = dense()
    proto.graph.node[0].attribute.add(name="blank")
    with pytest.raises(ModelError, match=r"'blank'.* has no value"):
        files.load(proto)
    proto.graph.initializer[0].name = ""
    with pytest.raises(ModelError, match="has no name"):
        files.load(proto)


def test_an_opset_from_the_future():
    with pytest.raises(UnsupportedError, match="opset 999"):
        files.load(dense(opset=999))


@pytest.mark.parametrize("length", [0, 100, 5000, W.nbytes + 4])
def test_a_tensor_must_fill_its_shape(length):
    proto = dense()
    proto.graph.initializer[0].raw_data = bytes(length)
    for source in proto, proto.SerializeToString():
        with pytest.raises(ModelError, match=f"'kernel' holds {length} bytes"):
            files.load(source)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint2, ml_dtypes.bfloat16, np.bool_])
@pytest.mark.parametrize("external", [False, True])
def test_narrow_weights_survive_writing_and_reading(tmp_path, dtype, external):
    weights = np.random.default_rng(0).integers(0, 2, (141, 141)).astype(dtype)
    proto = model("() => (float[] y) {y = Cast<to = 1>(w)}", w=weights)
    files.save(files.load(proto), tmp_path / "m.onnx", external=external)
    assert_same(numpy_helper.to_array(onnx.load(tmp_path / "m.onnx").graph.initializer[0]), weights)
    loaded = files.load(tmp_path / "m.onnx")
    assert_same(files.to_array(loaded.graph.initializers["w"].const_value), weights)


def with_external_data(path, location="m.data", data=None):
    proto = dense()
    onnx.external_data_helper.set_external_data(proto.graph.initializer[0], location, 0, W.nbytes)
    proto.graph.initializer[0].ClearField("raw_data")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(proto.SerializeToString())
    (path.parent / location).write_bytes(W.tobytes() if data is None else data)
    return path


def test_external_data_is_found_beside_the_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.data").write_bytes(bytes(W.nbytes))
    path = with_external_data(tmp_path / "models" / "m.onnx")
    assert_runs("models/m.onnx")
    assert files.external_files(files.load(path)) == [path.with_name("m.data")]
    with pytest.raises(ModelError, match="pass the model's path"):
        files.load(path.read_bytes())


def test_external_data_that_is_short_or_missing(tmp_path):
    path = with_external_data(tmp_path / "m.onnx", data=bytes(100))
    with pytest.raises(ModelError, match=r"'m.data' of tensor 'kernel' is truncated"):
        files.load(path)
    path.with_name("m.data").unlink()
    with pytest.raises(ModelError, match=r"'m.data'.* is missing"):
        files.load(path)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_stays_in_the_models_folder(tmp_path, way):
    outside = tmp_path / "outside.data"
    location = {"relative": "../outside.data", "absolute": str(outside), "link": "m.data"}[way]
    path = with_external_data(tmp_path / "in" / "m.onnx", location)
    if way == "link":
        path.with_name("m.data").rename(outside)
        path.with_name("m.data").symlink_to(outside)
    with pytest.raises(ModelError, match="outside the model's folder"):
        files.load(path)


def test_the_links_of_a_hub_cache_are_followed(tmp_path):
    path = with_external_data(tmp_path / "snapshots" / "main" / "onnx" / "m.onnx")
    (tmp_path / "blobs").mkdir()
    for blob, file in enumerate([path, path.with_name("m.data")]):
        file.rename(tmp_path / "blobs" / str(blob))
        file.symlink_to(f"../../../blobs/{blob}")
    assert_runs(path)


def test_external_data_that_is_written_over_is_noticed(tmp_path):
    loaded = files.load(with_external_data(tmp_path / "m.onnx"))
    (tmp_path / "m.data").write_bytes(b"")
    with pytest.raises(ModelError, match="has changed"):
        files.to_array(loaded.graph.initializers["kernel"].const_value)
