"""`model.h` as a C programmer uses it, and `model_run`."""

import shutil
import sys

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import onnxsmith
from tests.support.exports import SANITISED, STRICT, call, make, need, run_exported
from tests.support.models import assert_same, model, normal

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's tools")

LOOKUP = """(float[n,3] x, int64[n] ids) => (float[n,3] y) {
    [pick] rows = Gather(table, ids)
    [plus] y = Add(x, rows)
}"""
TABLE = np.arange(12, dtype=np.float32).reshape(4, 3)
X, IDS = normal(2, 3), np.array([3, -1])

CHECK = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define CHECK(claim) if (!(claim)) fprintf(stderr, "line %d: %s", __LINE__, #claim), exit(1)
"""


@pytest.fixture(scope="module")
def lookup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lookup")
    onnxsmith.export(model(LOOKUP, table=TABLE), folder, to="c", cpu="generic")
    return make(folder, CC="gcc", CFLAGS=SANITISED)


def run_program(folder, source, *options, compiler="gcc", file="main.c"):
    (folder / file).write_text(CHECK + source)
    call(compiler, *SANITISED.split(), file, *options, "-lm", "-pthread", "-o", "main", cwd=folder)
    call("./main", cwd=folder)


def test_bad_inputs_are_statuses_and_the_context_goes_on(lookup):
    source = r"""
    #include "model.h"
    int main(void) {
        model_context *context;
        model_outputs out;
        const float x[6] = {0};
        const int64_t ids[] = {1, 2}, wild[] = {1, 4};
        CHECK(model_create(&context, "model.weights", 2) == MODEL_OK);
        #define RUN(...) model_run(context, &(model_inputs){__VA_ARGS__}, &out)
        #define SAYS(text) strstr(model_message(context), text)
        CHECK(RUN({x, {2, 4}}, {ids, {2}}) == MODEL_BAD_SHAPE && SAYS("'x' has size 4, not 3"));
        CHECK(RUN({x, {2, 3}}, {ids, {1}}) == MODEL_BAD_SHAPE && SAYS("size 1, but n is 2"));
        CHECK(RUN({x, {-1, 3}}, {ids, {-1}}) == MODEL_BAD_SHAPE);
        CHECK(RUN({x, {2, 3}}, {wild, {2}}) == MODEL_BAD_INDEX && SAYS("'pick'") && !out.y.data);
        CHECK(RUN({x, {2, 3}}, {NULL, {2}}) == MODEL_BAD_ARGUMENT && SAYS("NULL"));
        CHECK(model_run(context, NULL, &out) == MODEL_BAD_ARGUMENT);
        CHECK(RUN({NULL, {0, 3}}, {NULL, {0}}) == MODEL_OK && out.y.shape[0] == 0);
        CHECK(RUN({x, {2, 3}}, {ids, {2}}) == MODEL_OK && !*model_message(context));
        CHECK(out.y.shape[0] == 2 && out.y.shape[1] == 3 && out.y.data[5] == 8);
        /* The second row of the output goes back in, as the first. */
        CHECK(RUN({out.y.data + 3, {1, 3}}, {ids, {1}}) == MODEL_OK && out.y.data[2] == 13);
        model_destroy(context);
        CHECK(model_create(&context, "model.weights", 0) == MODEL_BAD_ARGUMENT && !context);
        model_destroy(NULL);
    }"""
    run_program(lookup, source, "libmodel.a")


def test_an_output_may_be_fed_back(tmp_path):
    grows = "(float[n] x) => (y) {y = Concat<axis = 0>(one, x, x)}"
    onnxsmith.export(model(grows, one=np.ones(1, "f")), tmp_path, to="c")
    source = """
    #include "model.h"
    int main(void) {
        model_context *context;
        model_outputs out = {{(float[]){0}, {1}}};
        CHECK(!model_create(&context, "model.weights", 1));
        for (int turn = 0; turn < 9; turn++)
            CHECK(!model_run(context, &(model_inputs){{out.y.data, {out.y.shape[0]}}}, &out));
        float sum = 0;
        for (int i = 0; i < 1023; i++) sum += out.y.data[i];
        CHECK(out.y.shape[0] == 1023 && sum == 511);
        model_destroy(context);
    }"""
    run_program(make(tmp_path, "libmodel.a", CC="gcc", CFLAGS=SANITISED), source, "libmodel.a")


def test_each_allocation_may_fail_and_a_steady_run_makes_none(lookup):
    source = """
    #include "model.h"
    static int allowed;
    void *__real_malloc(size_t), *__real_calloc(size_t, size_t);
    void *__wrap_malloc(size_t n) { return allowed-- > 0 ? __real_malloc(n) : NULL; }
    void *__wrap_calloc(size_t m, size_t n) { return allowed-- > 0 ? __real_calloc(m, n) : NULL; }
    int main(void) {
        const model_inputs in = {{(float[3]){0}, {1, 3}}, {(int64_t[]){2}, {1}}};
        model_outputs out;
        model_status status = MODEL_NO_MEMORY;
        int limit = 0;
        for (; status == MODEL_NO_MEMORY; limit++) {
            model_context *context;
            allowed = limit;
            status = model_create(&context, "model.weights", 1);
            if (!status) status = model_run(context, &in, &out);
            if (!status) CHECK(!allowed && !model_run(context, &in, &out) && out.y.data[0] == 6);
            model_destroy(context);
        }
        CHECK(status == MODEL_OK && limit > 3);
    }"""
    run_program(lookup, source, "libmodel.a", "-Wl,--wrap=malloc,--wrap=calloc")


def test_weights_that_are_missing_short_or_another_models(lookup, tmp_path):
    onnxsmith.export(model(LOOKUP, table=-TABLE), tmp_path, to="c", cpu="generic")
    whole = (lookup / "model.weights").read_bytes()
    for name, content in {"empty": b"", "short": whole[:-1], "headless": whole[8:]}.items():
        (tmp_path / name).write_bytes(content)
    problems = dict.fromkeys(["empty", "short", "headless", "."], "cut short or damaged")
    problems |= {"model.weights": "belongs to another model", "absent": "No such file"}
    for file, problem in problems.items():
        command = lookup / "model_run", "--weights", file, "x.npy", "ids.npy"
        assert problem in call(*command, cwd=tmp_path, status=1)


def test_a_changed_bit_anywhere_in_the_weights_is_noticed(lookup):
    source = """
    #include "model_src/ports.h"
    int main(void) {
        static uint64_t words[64];
        unsigned char *bytes = (unsigned char *)words;
        FILE *file = fopen("model.weights", "rb");
        const size_t size = fread(words, 1, sizeof words, file);
        fclose(file);
        model_context *context, *other;
        CHECK(!model_create_from_memory(&context, words, size, 1) && WEIGHT_BYTES > 0);
        for (size_t bit = 0; bit < 8 * WEIGHT_BYTES; bit++) {
            bytes[bit / 8] ^= 1 << bit % 8;
            CHECK(model_create_from_memory(&other, words, size, 1) == MODEL_DAMAGED_WEIGHTS);
            CHECK(model_check_weights(context) == MODEL_DAMAGED_WEIGHTS && !other);
            bytes[bit / 8] ^= 1 << bit % 8;
        }
        CHECK(!model_check_weights(context) && model_check_weights(NULL) == MODEL_BAD_ARGUMENT);
        model_destroy(context);
    }"""
    run_program(lookup, source, "libmodel.a")


def test_a_context_notices_a_write_into_its_file(lookup, tmp_path):
    shutil.copy(lookup / "model.weights", path := tmp_path / "weights")
    source = f"""
    #include "model.h"
    int main(void) {{
        model_context *context;
        CHECK(!model_create(&context, "{path}", 1));
        fclose(fopen("{path}", "wb"));
        CHECK(model_check_weights(context) == MODEL_DAMAGED_WEIGHTS);
        model_inputs inputs = {{0}};
        model_outputs outputs;
        CHECK(model_run(context, &inputs, &outputs) == MODEL_DAMAGED_WEIGHTS);
        model_destroy(context);
    }}"""
    run_program(lookup, source, "libmodel.a")


def test_large_weights_are_checked_in_full(tmp_path):
    table = np.arange(17 << 20, dtype=np.float32).reshape(-1, 64)
    graph = "(int64[n] ids) => (y) {y = Gather(table, ids)}"
    onnxsmith.export(model(graph, table=table), tmp_path, to="c")
    assert_same(run_exported(make(tmp_path), {"ids": IDS}, "--check"), [table[IDS]])
    with open(tmp_path / "model.weights", "r+b") as file:
        file.seek(table.nbytes - 1)
        file.write(b"\xff")
    assert "damaged" in call("./model_run", "in0.npy", cwd=tmp_path, status=1)


def test_the_library_never_prints_or_ends_the_process(lookup):
    needed = set(call("nm", "-u", "libmodel.a", cwd=lookup).split())
    ending = {"abort", "exit", "_exit", "__assert_fail", "printf", "fprintf", "puts", "stderr"}
    assert "malloc" in needed and needed.isdisjoint(ending)


def test_model_run_reads_any_order_and_finds_its_weights_from_elsewhere(lookup, tmp_path):
    feeds = {"x": np.asfortranarray(X), "ids": IDS.astype(">i8")}
    assert_same(run_exported(lookup, feeds), [X + TABLE[IDS]])
    with open(tmp_path / "x.npy", "wb") as file:
        np.lib.format.write_array(file, X, version=(2, 0))
    call(lookup / "model_run", "x.npy", lookup / "in1.npy", cwd=tmp_path)
    assert_same(np.load(tmp_path / "out0.npy"), X + TABLE[IDS])


def test_model_run_says_what_is_wrong_with_a_file(lookup, tmp_path):
    for name, array in {"x": X, "ids": IDS, "wide": X.astype(float), "text": ["a"]}.items():
        np.save(tmp_path / name, array)
    whole = (tmp_path / "x.npy").read_bytes()
    damaged = {"cut": whole[:-1], "stub": whole[:20], "junk": b"junk" * 9}
    damaged["vast"] = whole.replace(b"(2, 3), }" + b" " * 18, b"(2, 9223372036854775807), }")
    for name, content in damaged.items():
        (tmp_path / f"{name}.npy").write_bytes(content)
    problems = {"wide": "input 'x' is float32[n, 3]", "text": "type U4", "cut": "cut short"}
    problems |= {"stub": "header", "junk": "not a .npy", "vast": "memory", "none": "No such file"}
    for name, problem in problems.items():
        message = call(lookup / "model_run", f"{name}.npy", "ids.npy", cwd=tmp_path, status=1)
        assert f"{name}.npy: " in message and problem in message
    assert "ids: int64[n]" in call(lookup / "model_run", "x.npy", cwd=tmp_path, status=2)
    assert not list(tmp_path.glob("out*"))


def test_awkward_names_types_and_ranks(tmp_path):
    names = ["class", "1", "a.b", "a/b", "NULL", 'smith_x */ "??/', "名", "int64_t", "errno"]
    arrays = [np.array(True), np.float16([[1.5]]), np.ones(2, ml_dtypes.bfloat16), np.uint16([7])]
    feeds = dict(zip(names, arrays + [normal(2, seed=seed) for seed in range(5)]))
    types = [helper.np_dtype_to_tensor_dtype(array.dtype) for array in feeds.values()]
    graph = helper.make_graph(
        [helper.make_node("Cast", [n], [f"{n}!"], f"*/{n}", to=TensorProto.FLOAT) for n in names],
        "awkward",
        [helper.make_tensor_value_info(n, t, feeds[n].shape) for n, t in zip(names, types)],
        [helper.make_tensor_value_info(f"{name}!", TensorProto.FLOAT, None) for name in names],
    )
    onnxsmith.export(helper.make_model(graph), tmp_path, to="c", name="odd")
    assert_same(run_exported(make(tmp_path), feeds), [x.astype("f") for x in feeds.values()])
    call("g++", *STRICT.split(), "-pedantic", "-fsyntax-only", "-xc++", "model.h", cwd=tmp_path)


def test_two_models_link_into_one_cpp_program_with_cmake(tmp_path):
    need("g++", "make")
    for name, table, options in ("up", TABLE, {}), ("down", -TABLE, {"static": True}):
        proto = model(LOOKUP, table=table)
        onnxsmith.export(proto, tmp_path / name, to="c", name=name, dims={"n": 1}, **options)
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.13)
        project(both CXX)
        add_subdirectory(up)
        add_subdirectory(down)
        add_executable(both main.cpp)
        target_compile_options(both PRIVATE -Wall -Wextra -Werror)
        target_link_libraries(both up down)""")
    source = """
    #include "down/model.h"
    #include "up/model.h"
    int main() {
        static char arena[DOWN_ARENA_BYTES];
        const float x[3] = {};
        const int64_t ids[] = {3};
        up_context *up;
        down_context *down;
        CHECK(down_create(&down, arena, sizeof arena - 1) == DOWN_NO_MEMORY);
        CHECK(!up_create(&up, "up/model.weights", 1) && !down_create(&down, arena, sizeof arena));
        const up_inputs a = {{x, {1, 3}}, {ids, {1}}};
        down_inputs b = {{x, {1, 3}}, {ids, {1}}};
        up_outputs high;
        down_outputs low;
        CHECK(!up_run(up, &a, &high) && !down_run(down, &b, &low));
        CHECK(high.y.data[2] == 11 && low.y.data[2] == -11);
        b.x.data = low.y.data;
        CHECK(down_run(down, &b, &low) == DOWN_BAD_ARGUMENT);
    }"""
    (tmp_path / "main.cpp").write_text(CHECK + source)
    call("cmake", "-S", ".", "-B", "build", cwd=tmp_path)
    call("cmake", "--build", "build", cwd=tmp_path)
    call("build/both", cwd=tmp_path)
    for name in "up", "down":
        symbols = call("nm", "-gj", "--defined-only", f"build/{name}/lib{name}.a", cwd=tmp_path)
        assert {symbol.split("_")[0] for symbol in symbols.split()} == {name}
    needed = call("nm", "-uj", "build/down/libdown.a", cwd=tmp_path).split()
    assert {name for name in needed if not name.startswith("down_")} <= {"memcpy", "memset"}


def test_cmake_builds_model_run(lookup, tmp_path):
    source = shutil.copytree(lookup, tmp_path / "source")
    call("cmake", "-S", source, "-B", "build", cwd=tmp_path)
    call("cmake", "--build", "build", cwd=tmp_path)
    assert_same(run_exported(tmp_path / "build", {"x": X, "ids": IDS}), [X + TABLE[IDS]])


def test_model_run_takes_an_optional_input_with_or_without_its_flag(tmp_path):
    proto = model(
        """(optional(float[2]) maybe, float[2] x) => (bool has, float[2] y) {
            has = OptionalHasElement(maybe)  y = Neg(x)
        }"""
    )
    onnxsmith.export(proto, tmp_path, to="c")
    make(tmp_path)
    x = np.float32([1, 2])
    has, y = run_exported(tmp_path, {"maybe": x * 3, "x": x})
    assert (has.item(), y.tolist()) == (True, [-1, -2])
    has, y = run_exported(tmp_path, {"present": np.array(False), "maybe": x * 3, "x": x})
    assert (has.item(), y.tolist()) == (False, [-1, -2])
