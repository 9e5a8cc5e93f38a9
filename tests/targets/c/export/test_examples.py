"""The examples, on small models, built as their instructions say."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import wasmtime

import onnxsmith
from tests.support.exports import STRICT, call, make, zig
from tests.support.models import assert_same, model, normal, run_onnxruntime

EXAMPLES = Path(__file__).parents[4] / "examples"

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the examples use make")

#: MiniLM's interface, with as many positions.
ENCODER = """(int64[b,t] input_ids, int64[b,t] attention_mask, int64[b,t] token_type_ids)
    => (float[b,t,8] last_hidden_state) {
    length = Shape<start = 1>(input_ids) where = Slice(positions, zero, length)
    seen = Mul(input_ids, attention_mask) ids = Add(seen, token_type_ids) rows = Gather(words, ids)
    sum = Add(rows, where) last_hidden_state = Tanh(sum)
}"""


def copy_of(name, tmp_path):
    return shutil.copytree(EXAMPLES / name, tmp_path / name)


def test_embedding_sentences_of_any_length(tmp_path):
    folder = copy_of("embed", tmp_path)
    proto = model(ENCODER, positions=normal(512, 8), words=normal(8, 8), zero=[0])
    onnxsmith.export(proto, folder / "minilm", to="c", name="minilm")
    (folder / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\ncat\n##s\npurr\n.\na\n")
    windows = {"Cats purr.": [[3, 4, 5, 6]], "a dog": [[7, 0]], "": [[]]}
    windows["cat " * 600] = [[3] * 510, [3] * 90]

    def total(tokens):
        ids = np.array([[1, *tokens, 2]])
        feeds = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
        return run_onnxruntime(proto, feeds)[0].sum((0, 1))

    vectors = np.array([sum(map(total, parts)) for parts in windows.values()])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    printed = call("./embed", "minilm/model.weights", "vocab.txt", *windows, cwd=make(folder))
    got = np.array([line.split()[:4] for line in printed.splitlines()], "f")
    assert_same(got, vectors @ vectors.T, atol=1e-4)


def test_spotting_keywords_in_webassembly_with_simd(tmp_path):
    folder = copy_of("wasm", tmp_path)
    proto = runpy.run_path(str(folder / "make_model.py"))["make_model"](20, 1)
    onnxsmith.export(proto, folder / "kws", to="c", cpu="wasm32", static=True, name="kws")
    code = (make(folder, ZIG=zig(), CFLAGS=f"{STRICT} -O1") / "spot.wasm").read_bytes()
    mfcc = np.sin(np.arange(490)).astype("f").reshape(1, 1, 49, 10)
    ((want,),) = run_onnxruntime(proto, {"mfcc": mfcc})

    store = wasmtime.Store()
    module = wasmtime.Instance(store, wasmtime.Module(store.engine, code), []).exports(store)
    module["memory"].write(store, mfcc.tobytes(), module["features"](store))
    result = module["spot"](store)
    assert_same(np.frombuffer(module["memory"].read(store, result, result + 48), "f"), want)
    if shutil.which("node"):
        assert_same(np.float32(json.loads(call("node", "spot.mjs", cwd=folder))), want)

    scalar = wasmtime.Config()
    scalar.wasm_simd = scalar.wasm_relaxed_simd = False
    with pytest.raises(wasmtime.WasmtimeError, match="SIMD"):
        wasmtime.Module(wasmtime.Engine(scalar), code)
