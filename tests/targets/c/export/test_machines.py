"""The same model through each compiler, and on each instruction set."""

import json
import os
import platform
import shlex
import struct
import sys
from pathlib import Path

import numpy as np
import pytest

import onnxsmith
from onnxsmith.runtime import machine
from onnxsmith.runtime.toolchain import zig_compiler
from onnxsmith.targets.c import LEVELS, building
from tests.support import exports
from tests.support.exports import STRICT, call, check_exported, every_kernel_feeds, make, need, zig
from tests.support.models import assert_same, model, normal, run_onnxruntime

PROTO = exports.every_kernel()
ODD, ONES = every_kernel_feeds(3, 13, 17, 37), every_kernel_feeds(1, 1, 1, 1)
SCALE = model("(float[n,3] x) => (y) {y = Mul(x, w)}", w=normal(3))
ARM_LIBRARIES = Path("/usr/aarch64-linux-gnu")

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's tools")
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it needs an x86-64 machine")


def exported(folder, proto=PROTO, to="c", **options):
    onnxsmith.export(proto, folder, to=to, **options)
    return folder


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_optimised_code_has_no_warnings(tmp_path, compiler):
    need(compiler)
    make(exported(tmp_path), CC=compiler, CFLAGS=f"{STRICT} -O2")
    check_exported(tmp_path, PROTO, ODD, "--threads", "3")
    check_exported(tmp_path, PROTO, ONES)


# Wider vectors than the machine has are only slower, so every layout runs everywhere.
@pytest.mark.parametrize("cpu", ["x86-64-v3", "x86-64-v4"])
def test_the_sanitisers_find_nothing_at_sizes_0_1_and_odd_ones(tmp_path, cpu):
    make(exported(tmp_path, cpu=cpu), CC="gcc", CFLAGS=exports.SANITISED, CPU_FLAGS="")
    check_exported(tmp_path, PROTO, ODD, "--threads", "2", "--repeat", "2")
    check_exported(tmp_path, PROTO, ONES)
    empty = exports.run_exported(tmp_path, every_kernel_feeds(0, 5, 3, 0))
    shapes = [(0, 7), (0, 32, 3, 2), (1, 0, 16), (0, 1, 1, 5), (1, 0, 3), (1, 0, 11), (1, 0)]
    assert [array.shape for array in empty] == [*shapes, (1, 0, 16)]


@on_x86
def test_avx_512_builds_and_an_older_processor_gets_a_message(tmp_path):
    make(exported(tmp_path, SCALE, cpu="x86-64-v4"), CFLAGS=f"{STRICT} -O2")
    np.save(tmp_path / "x.npy", normal(2, 3))
    for processor in "Nehalem", "Haswell":
        command = "qemu-x86_64", "-cpu", processor, "./model_run", "x.npy"
        assert "cannot run code for x86-64-v4" in call(*command, cwd=tmp_path, status=1)
    if machine.supports("x86-64-v4"):
        check_exported(tmp_path, SCALE, {"x": normal(2, 3)})


def test_a_cross_compiled_library_runs_on_aarch64(tmp_path):
    if not ARM_LIBRARIES.is_dir():
        pytest.skip("libc6-arm64-cross is not installed")
    library = exported(tmp_path / "library", to="library", cpu="aarch64", system="linux")
    driver = exported(tmp_path / "driver", cpu="aarch64")
    command = zig("cc", "-target", "aarch64-linux-gnu.2.17", "-O1", "model_run.c", "-o")
    call(*shlex.split(command), library / "model_run", f"-L{library}", "-lmodel", cwd=driver)
    emulator = "qemu-aarch64", "-L", ARM_LIBRARIES, "-E", f"LD_LIBRARY_PATH={library}"
    check_exported(library, PROTO, ODD, "--threads", "2", emulator=emulator)
    check_exported(library, PROTO, ONES, emulator=emulator)


def test_a_library_builds_for_macos(tmp_path):
    exported(tmp_path, SCALE, "library", cpu="aarch64", system="macos", name="scale")
    library = (tmp_path / "libscale.dylib").read_bytes()
    mach_o, arm64 = 0xFEEDFACF, 0x0100000C
    assert struct.unpack_from("<II", library) == (mach_o, arm64)
    assert b"@rpath/libscale.dylib" in library and b"_scale_run" in library
    with pytest.raises(onnxsmith.OnnxsmithError, match="built for macos on aarch64"):
        onnxsmith.load(tmp_path)


def test_the_sources_compile_for_windows(tmp_path):
    exported(tmp_path, SCALE, cpu="x86-64-v3")
    compiler = zig("cc", "-target", "x86_64-windows-gnu")
    flags = " ".join(building.machine_flags(LEVELS["x86-64-v3"], zig_compiler()))
    make(tmp_path, "libmodel.a", CC=compiler, AR=zig("ar"), CPU_FLAGS=flags)
    assert b"-export:model_run" in (tmp_path / "libmodel.a").read_bytes()


@pytest.mark.skipif(
    "ONNXSMITH_SLOW_TESTS" not in os.environ,
    reason="zig takes minutes to build its C library for Windows; set ONNXSMITH_SLOW_TESTS",
)
def test_a_library_builds_for_windows(tmp_path):
    exported(tmp_path, SCALE, "library", cpu="x86-64-v3", system="windows")
    library = (tmp_path / "model.dll").read_bytes()
    assert library[:2] == b"MZ" and b"model_run\0" in library and b"winpthread" not in library
    assert json.loads((tmp_path / "model.json").read_text())["library"]["system"] == "windows"


#: Linux's system calls stand in for a board: the inputs come in, and the outputs go out.
FIRMWARE = """
#include "model.h"

static void transfer(int number, int file, const void *data, int bytes) {
    register int r0 __asm__("r0") = file, r2 __asm__("r2") = bytes, r7 __asm__("r7") = number;
    register const void *r1 __asm__("r1") = data;
    __asm__ volatile("svc 0" : "+r"(r0) : "r"(r1), "r"(r2), "r"(r7) : "memory");
}
enum { EXIT = 1, READ = 3, WRITE = 4 };
#define SEND(name, count) transfer(WRITE, 1, outputs.name.data, count * sizeof *outputs.name.data)

/* zig brings most of libm, but not this. */
float rintf(float x) { return x + 0x1.8p23f - 0x1.8p23f; }

void _start(void) {
    static struct { int64_t ids[5]; float image[3 * 7 * 9], frames[5 * 16]; } in;
    static unsigned char arena[MODEL_ARENA_BYTES + 1];
    transfer(READ, 0, &in, sizeof in);
    const model_inputs inputs = {{in.image, {1, 3, 7, 9}}, {in.frames, {1, 5, 16}}, {in.ids, {5}}};
    model_outputs outputs;
    model_context *context;
    int status = model_create(&context, arena + 1, MODEL_ARENA_BYTES);
    if (!status) status = model_run(context, &inputs, &outputs);
    if (!status) {
        SEND(scores, 7), SEND(pooled, 32 * 4 * 5), SEND(mixed, 5 * 16);
        SEND(memory, 5 * 5), SEND(order, 5 * 3), SEND(whole, 5 * 11);
    }
    transfer(EXIT, status, 0, 0);
}
"""


def test_firmware_from_clang_links_without_a_system_and_runs_as_cortex_m4_code(tmp_path):
    sizes = {"n": 1, "h": 7, "w": 9, "t": 5}
    exported(tmp_path, cpu="cortex-m4", dims=sizes, outputs=exports.FIXED_OUTPUTS)
    (tmp_path / "main.c").write_text(FIRMWARE)
    # The first target has headers, and the second has no library.
    tools = {"CC": zig("cc", "-target", "thumb-linux-musleabihf"), "AR": zig("ar")}
    make(tmp_path, **tools, CPU_FLAGS="-mcpu=cortex_m4+vfp4d16sp", CFLAGS=f"{STRICT} -O1")
    link = zig("cc", "-target", "thumb-freestanding-eabihf", "-mcpu=cortex_m4+vfp4d16sp")
    files = "main.c", "libmodel.a", "-s"
    call(*shlex.split(link), "-O1", "-fomit-frame-pointer", *files, "-o", "firmware", cwd=tmp_path)

    feeds = every_kernel_feeds(**sizes)
    given = b"".join(feeds[name].tobytes() for name in ("ids", "image", "frames"))
    # qemu runs no Linux program as an M4, but its default processor has the M4's instructions.
    sent = call("qemu-arm", "firmware", cwd=tmp_path, input=given, text=False)
    for want in run_onnxruntime(PROTO, feeds)[: len(exports.FIXED_OUTPUTS)]:
        got, sent = np.frombuffer(sent[: want.nbytes], want.dtype), sent[want.nbytes :]
        assert_same(got.reshape(want.shape), want, rtol=1e-3, atol=2e-4)
