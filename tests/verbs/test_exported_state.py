import shutil
import subprocess

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import onnxsmith
from onnxsmith.cli import app
from onnxsmith.errors import InputError
from tests.support.decoders import STATE, ByHand, attention_decoder, empty_cache, tokens
from tests.support.models import assert_same, model

#: Prints the sum of all that it has been given since the reset. The third call fails.
DRIVER = """
#include <stdio.h>
#include "model.h"

int main(void) {
    model_context *context;
#ifdef MODEL_ARENA_BYTES
    static unsigned char arena[MODEL_ARENA_BYTES];
    if (model_create(&context, arena, sizeof arena)) return 1;
#else
    if (model_create(&context, "model.weights", 1)) return 1;
#endif
    for (int call = 1; call <= 5; call++) {
        const float x = (float)call;
        const int64_t pick = call == 3 ? 9 : 0;
        const model_inputs inputs = {.x = {&x, {1}}, .pick = {&pick}};
        model_outputs outputs;
        if (call == 5) model_reset(context);
        if (model_run(context, &inputs, &outputs)) puts("failed");
        else printf("%g\\n", *outputs.y.data);
    }
    return 0;
}
"""
GROWING = """(float[1] x, int64 pick, float[n] kept) => (float y, float[m] next) {
    next = Concat<axis = 0>(kept, x)  sum = ReduceSum(next)  y = Gather(sum, pick)}"""
FIXED = """(float[1] x, int64 pick, float[1] kept) => (float y, float[1] next) {
    next = Add(kept, x)  y = Gather(next, pick)}"""


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no system compiler")
@pytest.mark.parametrize(
    ("graph", "static"), [(GROWING, False), (FIXED, True)], ids=["heap", "static"]
)
def test_c_keeps_the_state_in_its_context(tmp_path, graph, static):
    onnxsmith.export(model(graph), tmp_path, to="c", state={"next": "kept"}, static=static)
    (tmp_path / "driver.c").write_text(DRIVER)
    sources = ["driver.c", *tmp_path.glob("model_src/*.c")]
    flags = ["-march=native", "-Wall", "-Wextra", "-Werror", "-pthread"]
    subprocess.run(["cc", *flags, *sources, "-lm", "-o", "driver"], cwd=tmp_path, check=True)
    printed = subprocess.check_output([tmp_path / "driver"], cwd=tmp_path, text=True)
    assert printed.split() == ["1", "3", "failed", "7", "5"]


def test_a_library_has_streams(tmp_path):
    onnx.save(proto := attention_decoder(), tmp_path / "decoder.onnx")
    options = ["--to", "library", "--name", "chat", "--state", "present.*=past.*"]
    result = CliRunner().invoke(app, ["export", str(tmp_path / "decoder.onnx"), *options])
    assert result.exit_code == 0, result.output
    loaded = onnxsmith.load(tmp_path / "decoder_library")
    assert [port.name for port in loaded.inputs + loaded.outputs] == ["x", "pick", "y"]

    stream, expected = loaded.stream(), ByHand(proto, empty_cache())
    first = expected.run(tokens(6))
    for run in loaded.run, loaded.run, stream.run:
        assert_same(run(tokens(6)), first)
    with pytest.raises(InputError, match="999"):
        stream.run(tokens(2) | {"pick": np.array([0, 999])})
    assert_same(stream.run(tokens(1)), expected.run(tokens(1)))
    twin = stream.fork()
    twin.rewind(7)
    twin.reorder([1])
    assert_same(twin.run(tokens(2, 1)), ByHand(proto, empty_cache(1)).run(tokens(2, 1)))
    stream.reset()
    assert_same(stream.run(tokens(6)), first)


def test_torch_takes_no_state(tmp_path):
    with pytest.raises(InputError, match="--state is for --to c"):
        onnxsmith.export(attention_decoder(), tmp_path, to="torch", state=STATE)
