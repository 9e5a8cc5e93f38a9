"""Build a model's C with chosen options, for tests of the C target itself."""

import io
import tempfile
from dataclasses import replace
from pathlib import Path

from onnxsmith import files, operators
from onnxsmith.runtime import library, machine
from onnxsmith.runtime.code import CODE, Code
from onnxsmith.runtime.weights import PackedWeights
from onnxsmith.schedule.steps import Call, Loop, flatten
from onnxsmith.targets import c
from onnxsmith.targets.c import building
from onnxsmith.targets.c.forms.gemm import Gemm
from onnxsmith.targets.c.sources import kernel_files

NATIVE = c.LEVELS[machine.native_level()]


def generate(proto, level=NATIVE, **options):
    return c.generate(operators.trace_model(files.load(proto)).graph, c.Target(level, **options))


def kernels(proto, **options):
    """The name of each kernel and generated loop, in running order."""
    steps = flatten(generate(proto, **options).steps)
    return [
        s.function if isinstance(s, Call) else s.kind for s in steps if isinstance(s, Call | Loop)
    ]


def microkernels(proto, **options):
    steps = flatten(generate(proto, **options).steps)
    return [s.arguments.kernel for s in steps if isinstance(getattr(s, "arguments", None), Gemm)]


def build(proto, level=NATIVE, threads=3, compiler=None, python=False, **options):
    """A function from feeds to outputs. Any level's tiles are built for this machine."""
    program = generate(proto, level, **options)
    extra = kernel_files(["python"] * python, c.Target(level, **options))
    compiler = compiler or building.find_compiler()
    flags = building.machine_flags(replace(NATIVE, lanes=level.lanes), compiler)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        building.build_library(extra | program.files, path := Path(name, CODE), compiler, flags)
        program.weights.write(weights := io.BytesIO())
        packed = PackedWeights.copy_of(weights.getvalue())
        loaded = library.Library(Code.read(path), [packed], threads)
    return lambda feeds: loaded.run(list(feeds.values()))
