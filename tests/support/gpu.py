"""Compiles the kernels of a GPU build for real devices, without one, and reads what comes out."""

import re
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from onnxsmith.runtime.gpu.emulator import Emulator

DEVICES = {
    "sm_80": GPUTarget("cuda", 80, 32),
    "sm_90": GPUTarget("cuda", 90, 32),
    "gfx942": GPUTarget("hip", "gfx942", 64),
}
#: The least that any supported device gives a block.
SHARED_BYTES = 64 << 10


class Compiled(NamedTuple):
    assembly: str
    shared_bytes: int
    #: Bytes of a thread's stack, where spilt registers go.
    stack_bytes: int

    @property
    def loads_vectors(self):
        """Of 16 bytes, or else nothing at all."""
        wide = r"ld\.global\S*\.(v4|v2\.b64)|cp\.async\S* .*0x10|(global|buffer)_load_dwordx4"
        reads = re.search(r"ld\.global|cp\.async|(global|buffer)_load", self.assembly)
        return bool(not reads or re.search(wide, self.assembly))

    @property
    def uses_tensor_cores(self):
        return bool(re.search(r"mma\.sync|wgmma|v_mfma", self.assembly))


@contextmanager
def recording(run=True):
    """Yields what reaches the emulator: each `Launch`, and "library" for each other call."""
    seen, launch = [], Emulator.launch

    def noted(method):
        def record(device, work):
            seen.append(work if method is launch else "library")
            if method is launch:
                with patch.object(Emulator, "call", plain_call):
                    return launch(device, work) if run else None
            return method(device, work)

        return record

    plain_call = Emulator.call
    methods = {name: noted(getattr(Emulator, name)) for name in ("launch", "call", "compute")}
    with patch.multiple(Emulator, **methods):
        yield seen


def specialised(launch, device):
    """The source and the options that Triton's own launcher would compile."""
    kernel, backend = launch.kernel, make_backend(DEVICES[device])
    keywords = launch.keywords(amd=DEVICES[device].backend == "hip")
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    options, *types = kernel._pack_args(backend, keywords, *bind(*launch.arguments, **keywords))
    return ASTSource(kernel, *types), vars(options)


def distinct(launches):
    """One for each kernel that a device would compile."""
    kernels = (launch for launch in launches if launch != "library")
    return list({specialised(launch, "sm_80")[0].hash(): launch for launch in kernels}.values())


def compile_for(launch, device):
    source, options = specialised(launch, device)
    kernel = triton.compile(source, DEVICES[device], options)
    if "amdgcn" in kernel.asm:
        assembly = kernel.asm["amdgcn"]
        stack = re.search(r"\.private_segment_fixed_size:\s*(\d+)", assembly)
    else:
        assembly = kernel.asm["ptx"]
        with tempfile.TemporaryDirectory() as folder:
            (binary := Path(folder, "kernel.cubin")).write_bytes(kernel.asm["cubin"])
            command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", binary]
            stack = re.search(r"STACK:(\d+)", subprocess.check_output(command, text=True))
    return Compiled(assembly, kernel.metadata.shared, int(stack[1]))
