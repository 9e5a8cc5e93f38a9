"""What `--static` takes and refuses, and the interface of firmware."""

import json

import numpy as np
import pytest

import onnxsmith
from onnxsmith.errors import UnsupportedError
from tests.support.exports import call, make, need, run_exported
from tests.support.firmware import CHECKED, run_here
from tests.support.models import assert_same, model, normal, run_onnxruntime

DETECTOR = """(float[1,40,4] boxes, float[1,3,40] scores, int64[1] k)
=> (found, picked, best, places) {
    found = NonMaxSuppression(boxes, scores, most, overlap, least)
    column = Gather<axis = 1>(found, two)
    picked = Gather<axis = 1>(boxes, column)
    best, places = TopK(scores, k)
}"""


@pytest.mark.parametrize("cpu", ["cortex-m4", "aarch64"])
def test_sizes_that_depend_on_data_but_have_a_bound(tmp_path, cpu):
    proto = model(DETECTOR, most=[5], overlap=np.float32([0.3]), least=np.float32([0]), two=2)
    feeds = {"boxes": normal(1, 40, 4), "scores": normal(1, 3, 40), "k": np.array([40])}
    onnxsmith.export(proto, tmp_path, to="c", cpu=cpu, static=True)
    make(
        tmp_path,
        "model_run",
        CC="gcc",
        CPU_FLAGS="",
        CFLAGS=CHECKED.replace("-pedantic-errors", ""),
    )
    for given in feeds, feeds | {"scores": feeds["scores"] - 9, "k": np.array([3])}:
        assert_same(run_exported(tmp_path, given), run_onnxruntime(proto, given))


def test_a_detector_has_room_for_what_it_may_keep_and_not_for_every_box(tmp_path):
    graph = "(float[1,500,4] b, float[1,80,500] s) => (y) {y = NonMaxSuppression(b, s, most)}"
    onnxsmith.export(model(graph, most=[2]), tmp_path, to="c", cpu="cortex-m4")
    assert json.loads((tmp_path / "model.json").read_text())["arena_bytes"] < 60_000


def test_a_size_with_no_bound_is_refused(tmp_path):
    proto = model("(int64 n) => (y) {[count] y = Range(zero, n, one)}", zero=0, one=1)
    with pytest.raises(
        UnsupportedError, match=r"'count' \(Range\) depends on the data, and nothing"
    ):
        onnxsmith.export(proto, tmp_path, to="c", cpu="cortex-m4")


def test_fixing_one_size_fixes_those_that_equal_it(tmp_path):
    graph = """(float[?,1] a, float[?,1] b, float[?,1] c) => (y, z) {
        y = Concat<axis = 1>(b, c) z = Concat<axis = 1>(a, b)
    }"""
    feeds = {name: normal(2, 1) for name in "abc"}
    got = run_here(tmp_path, model(graph), feeds, shapes={"a": [2, 1]})
    assert_same(got, run_onnxruntime(model(graph), feeds))


CALLER = r"""
#include <stdio.h>
#include "model.h"

static model_context *context;

static const float *run(const int64_t *data, int64_t size) {
    model_outputs outputs;
    const model_status status = model_run(context, &(model_inputs){{data, {size}}}, &outputs);
    if (status) printf("%d %s\n", status, model_message(context));
    else printf("%g\n", outputs.y.data[0]);
    return outputs.y.data;
}

int main(void) {
    static unsigned char arena[MODEL_ARENA_BYTES + 1];
    if (model_create(&context, arena, MODEL_ARENA_BYTES - 1) != MODEL_NO_MEMORY) return 1;
    if (model_create(&context, arena + 1, MODEL_ARENA_BYTES)) return 1;
    run((const void *)run((int64_t[]){1}, 1), 1);
    run((int64_t[]){-4}, 1), run((int64_t[]){0, 0}, 2), run(NULL, 1), run((int64_t[]){-1}, 1);
    model_reset(context);
    run((int64_t[]){0}, 1);
}
"""


def test_failures_name_their_cause_and_leave_the_state(tmp_path):
    graph = """(int64[1] place, float[1] total) => (float[1] y, float[1] next) {
        [pick] x = Gather(table, place) next = Add(total, x) y = Neg(next)
    }"""
    proto = model(graph, table=np.float32([10, 20, 30]))
    onnxsmith.export(proto, tmp_path, to="c", cpu="cortex-m4", state={"next": "total"})
    make(tmp_path, CC="gcc", AR="ar", CPU_FLAGS="", CFLAGS=CHECKED)
    (tmp_path / "main.c").write_text(CALLER)
    call("gcc", *CHECKED.split(), "main.c", "libmodel.a", "-lm", "-o", "main", cwd=tmp_path)
    assert call("./main", cwd=tmp_path).splitlines() == [
        "-20",
        "16 input 'place' is NULL, or lies in the arena",
        "3 node 'pick' (Gather): index -4 is out of range for a size of 3",
        "1 input 'place' must be int64[1]",
        "16 input 'place' is NULL, or lies in the arena",
        "-50",
        "-10",
    ]


def test_generic_code_builds_with_a_compiler_for_bare_metal(tmp_path):
    need("arm-none-eabi-gcc")
    proto = model("(float[4] x) => (y) {y = Relu(x)}")
    onnxsmith.export(proto, tmp_path, to="c", cpu="generic", static=True)
    make(tmp_path, CC="arm-none-eabi-gcc", AR="arm-none-eabi-ar", CPU_FLAGS="-mcpu=cortex-m0plus")
    assert (tmp_path / "libmodel.a").exists()
