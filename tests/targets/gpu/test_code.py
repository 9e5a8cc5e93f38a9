"""What a device would be given: few launches, and kernels that compile well for it.

One kernel of each kind is compiled for all three devices, and any other for one of them in turn;
with `ONNXSMITH_TEST_GPU_EVERY=1`, for all.
"""

import os
import string
from textwrap import dedent

import numpy as np
import pytest

import onnxsmith
from tests.support import decoders, gpu_models
from tests.support.gpu import DEVICES, SHARED_BYTES, compile_for, distinct, recording
from tests.support.models import model, normal

THOROUGH = os.environ.get("ONNXSMITH_TEST_GPU_EVERY") == "1"
HALF = np.float16


def launches(proto, feeds, **options):
    compiled = onnxsmith.compile(proto, "gpu-emulated", **options)
    with recording(run=False) as seen:
        compiled.run(feeds)
    return seen


def compiled_kernels(seen, everywhere=THOROUGH):
    for turn, launch in enumerate(distinct(seen)):
        for device in DEVICES if everywhere else [list(DEVICES)[turn % len(DEVICES)]]:
            kernel, place = compile_for(launch, device), f"{launch.kernel.__name__} on {device}"
            assert kernel.stack_bytes == 0, place
            assert kernel.shared_bytes <= SHARED_BYTES, place
            yield launch.kernel.__name__, kernel


def kinds(kernels):
    return {name.rstrip(string.digits) for name, _ in kernels}


@pytest.mark.parametrize(("length", "most"), [(128, 7), (512, 9)])
def test_the_launches_for_a_layer_of_bert_base(length, most):
    feeds = gpu_models.encoder_inputs(1, length, 768)
    one, two = (launches(gpu_models.encoder(layers, 768, 12), feeds) for layers in (1, 2))
    assert len(two) - len(one) <= most
    for name, kernel in compiled_kernels(two):
        assert kernel.loads_vectors, name
        assert kernel.uses_tensor_cores == name.startswith(("attention", "product"))


def test_images_stay_channels_last():
    seen = launches(gpu_models.residual_block(HALF), {"x": normal(1, 3, 64, 16, dtype=HALF)})
    assert seen.count("library") == 2
    after_the_first = seen[seen.index("library") :]
    assert all(kernel.loads_vectors for _, kernel in compiled_kernels(after_the_first))


@pytest.mark.parametrize("rows", [1, 8, 200])
def test_products_unpack_their_weights_in_registers(rows):
    feeds = {"x": normal(rows, 512, dtype=HALF)}
    seen = launches(gpu_models.quantised_product(4, 32, 512, 256, HALF)[0], feeds)
    assert len(seen) == 1
    codes = {"x": np.zeros((rows, 512), np.uint8), "zero": np.array(1, np.uint8)}
    seen += launches(gpu_models.integer_product(512, 256), codes)
    for name, kernel in compiled_kernels(seen):
        if name.startswith("product"):
            assert kernel.loads_vectors and kernel.uses_tensor_cores == (rows > 1)


@pytest.mark.parametrize("precision", [None, "fast"])
def test_float32_is_rounded_for_the_tensor_cores_only_when_asked(precision):
    proto = model("(float[8, 64] x) => (float[8, 64] y) {y = MatMul(x, w)}", w=normal(64, 64))
    (launch,) = launches(proto, {"x": normal(8, 64)}, precision=precision)
    assert compile_for(launch, "sm_80").uses_tensor_cores == bool(precision)


def test_each_kind_of_loop_compiles_for_every_device():
    proto = model(
        """(float[n, 64] x, int64[m, 1] at, float[m, 64] updates)
            => (float8e4m3fn[m, 1, 64] y, float[64, n] turned, float[1, 1] top, float[n, 64] p) {
            s = ScatterND<reduction = "max">(x, at, updates)  c = CumSum(s, axis)
            g = Gather(c, at)  y = Cast<to = 17>(g)  wave = Sin(x)  turned = Transpose(wave)
            top = ReduceMax(updates)  p = Softmax(x)}""",
        axis=0,
    )
    feeds = {"x": normal(9, 64), "at": np.zeros((5, 1), int), "updates": normal(5, 64)}
    compiled = onnxsmith.compile(proto, "gpu-emulated")
    with recording() as seen:
        compiled.run(feeds)
    assert kinds(compiled_kernels(seen, everywhere=True)) >= {"scatter", "cumulative", "reduce"}


def test_a_decoder_and_each_kind_of_product_compile_for_every_device():
    compiled = onnxsmith.compile(gpu_models.masked_decoder(), "gpu-emulated", state=decoders.STATE)
    with recording(run=False) as seen:
        compiled.run({"x": normal(1, 2, 257, 8), "shown": np.ones([1, 257], bool)})
    product = gpu_models.quantised_product(8, 64, 512, 256, HALF)[0]
    for rows in 1, 8, 200:
        seen += launches(product, {"x": normal(rows, 512, dtype=HALF)})
    found = kinds(compiled_kernels(seen, everywhere=True))
    assert found >= {"maps", "attention", "merge", "product"}


def test_what_a_step_adds_to_its_caches_is_one_launch():
    proto = model(
        """(float[n, 4] x, float[p, 4] "past.key", float[p, 4] "past.value")
            => (float[n, 4] q, float[t, 4] "present.key", float[t, 4] "present.value") {
            k = Exp(x)  "present.key" = Concat<axis = 0>("past.key", k)
            "present.value" = Concat<axis = 0>("past.value", x)  q = Neg(x)}"""
    )
    assert len(launches(proto, {"x": normal(1, 4)}, state=decoders.STATE)) == 1


def test_a_residual_and_its_norm_are_one_pass():
    proto = model(
        """(float[n, 8] x, float[n, 8] skip) => (float[n, 8] total, float[n, 8] y) {
            total = Add(x, skip)  y = RMSNormalization(total, gain)}""",
        opset=23,
        gain=normal(8),
    )
    schedule = """
        out0: float32[n, 8]
        out1: float32[n, 8]
        reduce [n, 8] along [1]:
          v0 = in0[8, 1] + in1[8, 1]
          v1 = reduce_add(v0 * v0)
          out0[8, 1] = v0
          out1[8, 1] = (v0 / sqrt((v1 / 8) + 1e-05)) * w0[0, 1]"""
    report = onnxsmith.inspect(proto, schedule="joins", target="gpu")
    assert report["schedule"] == dedent(schedule).strip()
