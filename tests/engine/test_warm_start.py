"""What the cache's key covers, what a warm start avoids, and pickles."""

import os
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest

import onnxsmith
from onnxsmith.engine import fingerprints
from onnxsmith.engine.builds import RECORD
from onnxsmith.engine.source import Source
from onnxsmith.errors import BuildError, ModelError
from onnxsmith.runtime import cache, toolchain
from onnxsmith.runtime.code import CODE
from onnxsmith.runtime.weights import WEIGHTS
from tests.support.models import assert_same, model, normal

X, W = normal(3, 300), normal(300)
SUM = "(float[n,300] x, int64[1] axes) => (y) {y = ReduceSum<keepdims = 0>(x, axes)}"


def save(path, w=W, external=False):
    path.parent.mkdir(exist_ok=True)
    proto = model("(float[n,300] x) => (float[n,300] y) {y = Mul(x, w)}", w=w)
    onnx.save(proto, path, save_as_external_data=external, location="weights")
    return path


def result(source, **options):
    return onnxsmith.compile(source, **options).run({"x": X})[0]


def test_a_warm_start_imports_neither_onnx_nor_the_compiler(tmp_path, builds):
    path = save(tmp_path / "model.onnx", external=True)
    onnxsmith.compile(path)
    script = """if True:
        import sys, numpy, onnxsmith
        session = onnxsmith.InferenceSession(sys.argv[1])
        session.get_modelmeta()
        session.run(None, {"x": numpy.ones((2, 300), "float32")})
        print(*sys.modules)"""
    loaded = subprocess.check_output([sys.executable, "-c", script, path], text=True).split()
    heavy = {"onnx", "onnx_ir", "ml_dtypes", "onnxsmith.core", "onnxsmith.targets"}
    assert heavy.isdisjoint(loaded)


def test_the_key_is_the_content_not_the_name_or_the_time(tmp_path, builds):
    path = save(tmp_path / "model.onnx")
    for source in path, save(tmp_path / "copy.onnx"), path.read_bytes(), onnx.load(path):
        assert_same(result(source, threads=1), X * W)
    assert_same(result(path, threads=2), X * W)
    assert len(builds) == 1
    before = path.stat()
    os.utime(save(path, -W), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_same(result(path), X * -W)


def test_a_message_too_large_to_serialise_has_a_key_too(tmp_path, builds, monkeypatch):
    monkeypatch.setattr("onnxsmith.engine.source._snapshot", lambda proto: proto)
    protos = [onnx.load(save(tmp_path / "model.onnx", w)) for w in (W, -W, W)]
    assert_same([result(proto) for proto in protos], [X * W, X * -W, X * W])
    assert Source(protos[0]).key == Source(protos[2]).key != Source(protos[1]).key


def test_the_key_covers_external_data(tmp_path, builds):
    first = save(tmp_path / "a" / "model.onnx", W, external=True)
    second = save(tmp_path / "b" / "model.onnx", -W, external=True)
    assert first.read_bytes() == second.read_bytes()
    assert_same([result(first), result(second)], [X * W, X * -W])
    first.with_name("weights").unlink()
    with pytest.raises(ModelError, match=r"weights.*missing"):
        onnxsmith.compile(first)


def test_the_key_covers_options_compiler_and_source(tmp_path, builds, monkeypatch):
    path = save(tmp_path / "model.onnx")
    for options in {}, {"dims": {"n": 3}}, {"exact": True}:
        onnxsmith.compile(path, **options)
    monkeypatch.setattr(toolchain, "identity", lambda: "newer")
    onnxsmith.compile(path)
    monkeypatch.setattr(fingerprints, "own_source", lambda: "edited")
    onnxsmith.compile(path)
    assert len(builds) == 5


@pytest.mark.parametrize("name", ["table.toml", "api.c.in"])
def test_the_key_covers_every_file_of_ours(tmp_path, monkeypatch, name):
    monkeypatch.setattr(fingerprints, "_PACKAGE", tmp_path)
    (tmp_path / name).write_text("old")
    before = fingerprints.own_source.__wrapped__()
    (tmp_path / name).write_text("new")
    assert fingerprints.own_source.__wrapped__() != before


@pytest.mark.parametrize("name", [CODE, WEIGHTS, RECORD])
def test_a_damaged_build_is_replaced(tmp_path, builds, name):
    path = save(tmp_path / "model.onnx")
    onnxsmith.compile(path)
    for file in list(cache.location().rglob(name)):
        file.unlink()
    assert_same(result(path), X * W)
    assert len(builds) == 2


def test_variants_are_cached_and_outlive_the_file(tmp_path, builds):
    onnx.save(model(SUM), path := tmp_path / "model.onnx")
    assert_same(onnxsmith.compile(path).run({"x": X, "axes": [0]}), [X.sum(0)])
    compiled = onnxsmith.compile(path)
    path.unlink()
    for axis in 0, 1, 0:
        assert_same(compiled.run({"x": X, "axes": [axis]}), [X.sum(axis)])
    assert len(builds) == 2


def test_a_variant_is_never_built_from_a_file_that_has_changed(tmp_path, builds):
    proto = model("(float[n] x, float[n] z) => (float[n] y) {y = Sum(x, z, w)}", w=W)
    onnx.save(proto, path := tmp_path / "model.onnx", save_as_external_data=True, location="data")
    compiled = onnxsmith.compile(path)
    path.with_name("data").write_bytes((-W).tobytes() + b"more")
    with pytest.raises(ModelError, match="has changed"):
        compiled.run({"x": W, "z": W[:1]})


@pytest.mark.parametrize("external", [False, True])
def test_a_pickle_needs_no_file_no_cache_and_no_compiler(tmp_path, builds, monkeypatch, external):
    path = save(tmp_path / "model.onnx", external=external)
    pickled = pickle.dumps(onnxsmith.compile(path))
    path.unlink()
    cache.clear()

    def no_compiler():
        raise BuildError("no C compiler was found")

    monkeypatch.setattr(toolchain, "installed_compilers", no_compiler)
    again = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    assert_same(again.run({"x": X}), [X * W])
    assert len(builds) == 1


def test_a_pickle_is_built_again_on_another_processor(tmp_path, builds, monkeypatch):
    pickled = pickle.dumps(onnxsmith.compile(save(tmp_path / "model.onnx")))
    monkeypatch.setattr(fingerprints, "host", lambda: "another")
    assert_same(pickle.loads(pickled).run({"x": X}), [X * W])
    assert len(builds) == 2


def test_the_reference_target_pickles_with_its_options():
    compiled = onnxsmith.compile(model(SUM), "reference", values={"axes": np.array([1])})
    assert_same(pickle.loads(pickle.dumps(compiled)).run({"x": X}), [X.sum(1)])
