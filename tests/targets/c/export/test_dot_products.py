"""An export uses the 8-bit dot products that its C compiler is told about."""

import platform
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import onnxsmith
from tests.support.exports import STRICT, call, make, run_exported, zig
from tests.support.models import assert_same, model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's tools")

ARM_LIBRARIES = Path("/usr/aarch64-linux-gnu")
EMULATOR = "qemu-aarch64", "-L", ARM_LIBRARIES, "-cpu"
#: VEX.256.66.0F38.W0 50, which older disassemblers do not know.
VPDPBUSD = re.compile(rb"\xc4[\x02\x22\x42\x62\x82\xa2\xc2\xe2][\x05-\x7d]\x50")
WEIGHTS = np.random.default_rng(0).normal(0, 20, (70, 21)).clip(-128, 127).astype(np.int8)
WEIGHTS[:8, :2] = -128, 127
PROTO = model("(uint8[n,70] x) => (int32[n,21] y) {y = MatMulInteger(x, w)}", w=WEIGHTS)
CODES = np.random.default_rng(1).integers(0, 256, (9, 70), np.uint8)
CODES[:2] = [[0], [255]]


@pytest.mark.parametrize(("extension", "processor"), [("", "cortex-a53"), ("+dotprod", "max")])
def test_arm_is_exact_with_and_without_sdot(tmp_path, extension, processor):
    if not ARM_LIBRARIES.is_dir():
        pytest.skip("libc6-arm64-cross is not installed")
    onnxsmith.export(PROTO, tmp_path, to="c", cpu="aarch64")
    compiler, flags = zig("cc", "-target", "aarch64-linux-gnu.2.17"), f"-mcpu=baseline{extension}"
    make(tmp_path, "model_run", CC=compiler, CPU_FLAGS=flags, CFLAGS="-O1")
    got = run_exported(tmp_path, {"x": CODES}, emulator=(*EMULATOR, processor))
    assert_same(got, [CODES.astype(np.int32) @ WEIGHTS])
    if extension:
        call(*EMULATOR, "cortex-a53", "./model_run", "in0.npy", cwd=tmp_path, status=-4)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it needs an x86-64 machine")
def test_vnni_is_used_and_an_older_processor_gets_a_message(tmp_path):
    onnxsmith.export(PROTO, tmp_path, to="c", cpu="x86-64-v3")
    compiler = zig("cc", "-target", "x86_64-linux-gnu.2.17", "-mcpu=baseline")
    make(tmp_path, CC=compiler, CPU_FLAGS="-mcpu=x86_64_v3+avxvnni", CFLAGS=f"{STRICT} -O1")
    assert VPDPBUSD.search((tmp_path / "model_src/qx8_gemm.o").read_bytes())
    np.save(tmp_path / "x.npy", CODES)
    command = "qemu-x86_64", "-cpu", "Haswell", "./model_run", "x.npy"
    assert "cannot run code" in call(*command, cwd=tmp_path, status=1)
