"""Where weights lie, and what a model gives after its files or the cache have changed."""

import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxsmith
from onnxsmith.errors import BuildError, ModelError
from onnxsmith.runtime import cache, digests, toolchain
from onnxsmith.runtime.weights import WEIGHTS
from onnxsmith.targets.c import building
from tests.support.models import assert_same, model, normal

#: Weights that are copied, and weights that are mapped.
SMALL, LARGE = 1000, digests.MAPPED_BYTES // 2
PRODUCT = "(float[n] x) => (float[n] y) {y = Mul(x, w)}"
#: A build for each value of `axes`, and another with `b` overridden.
VARYING = """(float[m,n] x, int64[1] axes, float[n] b) => (y) {
    t = Mul(x, w) u = Add(t, b) y = ReduceMax<keepdims = 0>(u, axes)
}"""


def save(path, w, external=False):
    onnx.save(model(PRODUCT, w=w), path, save_as_external_data=external, location="data")
    return path


def run(compiled, size):
    return compiled.run({"x": np.ones(size, np.float32)})


def overwrite(path):
    """In place, and with the file's old time."""
    before = path.stat()
    with open(path, "r+b") as file:
        file.seek(before.st_size // 2)
        file.write(bytes(64))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def copies_on_disk(w):
    files = (path for path in cache.location().rglob("*") if path.is_file())
    return sum(path.read_bytes().count(w.tobytes()) for path in files)


def cached_weights():
    (path,) = cache.location().rglob(WEIGHTS)
    return path


def test_a_digest_sees_every_piece(tmp_path):
    content = np.zeros(70 << 20, np.uint8)
    found = {digests.digest(content.data)}
    for place in 0, 8 << 20, content.size - 1:
        content[place] = 1
        found.add(digests.digest(content.data))
    content.tofile(tmp_path / "file")
    assert len(found) == 4
    assert digests.file_digest(tmp_path / "file") == digests.digest(content.data)


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_damaged_weights_in_the_cache_are_packed_again(tmp_path, builds, size):
    onnxsmith.compile(path := save(tmp_path / "m.onnx", w := normal(size)))
    overwrite(cached_weights())
    assert_same(run(onnxsmith.compile(path), size), [w])
    assert_same(run(onnxsmith.compile(path), size), [w])
    assert len(builds) == 2


def test_an_edit_that_changes_no_time_is_seen(tmp_path, builds):
    path = save(tmp_path / "m.onnx", w := normal(LARGE), external=True)
    mapped = np.memmap(tmp_path / "data", np.float32, "r+")
    mapped *= 2
    onnxsmith.compile(path)
    mapped *= 2
    assert_same(run(onnxsmith.compile(path), LARGE), [4 * w])


def test_a_variant_is_not_built_from_an_edit_that_changes_no_time(tmp_path, builds):
    proto = model(VARYING, w=normal(LARGE), b=normal(LARGE, seed=1))
    onnx.save(proto, path := tmp_path / "m.onnx", save_as_external_data=True, location="data")
    mapped = np.memmap(tmp_path / "data", np.float32, "r+")
    mapped *= 2
    compiled = onnxsmith.compile(path)
    mapped *= 2
    with pytest.raises(ModelError, match="has changed"):
        compiled.run({"x": normal(1, LARGE), "axes": [0]})


@pytest.mark.parametrize("change", [overwrite, lambda path: path.write_bytes(b"")])
@pytest.mark.parametrize("kind", ["cpu", "reference", "library"])
def test_a_live_model_refuses_mapped_weights_that_have_changed(tmp_path, builds, kind, change):
    path = save(tmp_path / "m.onnx", w := normal(LARGE), external=True)
    if kind == "library":
        onnxsmith.export(path, tmp_path, to="library")
        live, weights = onnxsmith.load(tmp_path), tmp_path / WEIGHTS
    else:
        live = onnxsmith.compile(path, kind)
        weights = cached_weights() if kind == "cpu" else tmp_path / "data"
    if (maps := Path("/proc/self/maps")).exists():
        assert str(weights) in maps.read_text()
    weights.chmod(0o600)  # Being touched is no change.
    assert_same(run(live, LARGE), [w])
    change(weights)
    for caller in live, live.stream():
        with pytest.raises((BuildError, ModelError), match="has changed"):
            run(caller, LARGE)


def test_a_library_outlives_a_copy_over_its_folder_and_its_pickle_refuses(tmp_path):
    w = normal(SMALL)
    onnxsmith.export(model(PRODUCT, w=w), tmp_path / "live", to="library")
    onnxsmith.export(model(PRODUCT.replace("Mul", "Add"), w=-w), tmp_path / "next", to="library")
    loaded = onnxsmith.load(tmp_path / "live")
    pickled = pickle.dumps(loaded)
    shutil.copytree(tmp_path / "next", tmp_path / "live", dirs_exist_ok=True)
    assert_same(run(loaded, SMALL), [w])
    assert_same(run(onnxsmith.load(tmp_path / "live"), SMALL), [1 - w])
    with pytest.raises(BuildError, match="another export"):
        pickle.loads(pickled)


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_a_pickle_has_its_build_after_the_cache_has_gone(tmp_path, builds, monkeypatch, size):
    compiled = onnxsmith.compile(save(tmp_path / "m.onnx", w := normal(size)))
    shutil.rmtree(cache.location())
    pickled = pickle.dumps(compiled)
    monkeypatch.delattr(toolchain, "installed_compilers")
    for one in compiled, pickle.loads(pickled):
        assert_same(run(one, size), [w])


def test_a_model_from_memory_caches_its_code_and_not_its_weights(builds, monkeypatch):
    proto = model(PRODUCT, w=(w := normal(SMALL)))
    session = onnxsmith.InferenceSession(proto.SerializeToString())
    monkeypatch.delattr(building, "build_library")
    assert_same(run(onnxsmith.compile(proto), SMALL), [w])
    assert_same(pickle.loads(pickle.dumps(session)).run(None, {"x": w}), [w * w])
    assert copies_on_disk(w) == 0


def test_variants_share_their_weights(tmp_path, builds):
    x, w, b = normal(2, SMALL), normal(SMALL), normal(SMALL, seed=1)
    onnx.save(model(VARYING, w=w, b=b), path := tmp_path / "m.onnx")
    for _ in range(2):
        compiled = onnxsmith.compile(path)
        assert_same(compiled.run({"x": x, "axes": [0], "b": -b}), [(x * w - b).max(0)])
        for axis in 0, 1:
            assert_same(compiled.run({"x": x, "axes": [axis]}), [(x * w + b).max(axis)])
    assert (len(builds), copies_on_disk(w), copies_on_disk(b)) == (3, 1, 1)
