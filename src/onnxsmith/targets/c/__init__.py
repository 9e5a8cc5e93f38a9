"""Core graphs as C.

`PIPELINE` lists the passes. `sources` then writes the schedule as C, and `building` compiles it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnxsmith.core.graph import Graph
from onnxsmith.errors import UnsupportedError
from onnxsmith.files.collector import collector_paused
from onnxsmith.options import Options
from onnxsmith.runtime import library, machine
from onnxsmith.runtime.code import CODE, Code
from onnxsmith.runtime.streams import Pair
from onnxsmith.schedule import Pipeline, Schedule, fuse_epilogues, fuse_rows
from onnxsmith.schedule.bands import keep_parts_in_place
from onnxsmith.schedule.native import has_native_form, without_native_form
from onnxsmith.schedule.weights import Weights
from onnxsmith.targets.c import building, firmware
from onnxsmith.targets.c.chains import join_chains
from onnxsmith.targets.c.forms import choose_forms
from onnxsmith.targets.c.peepholes import cheapen_casts
from onnxsmith.targets.c.permutes import use_permutes
from onnxsmith.targets.c.sources import kernel_files, write_sources
from onnxsmith.targets.c.target import LEVELS, Target

__all__ = [
    "LEVELS",
    "PIPELINE",
    "Program",
    "Target",
    "build",
    "generate",
    "has_native_form",
    "measure_limits",
    "native_target",
    "pipeline_for",
    "without_native_form",
]


PIPELINE = Pipeline[Target](
    {"forms": choose_forms},
    {
        "bands": keep_parts_in_place,
        "epilogues": fuse_epilogues,
        "rows": fuse_rows,
        "chains": join_chains,
        "permutes": use_permutes,
        "casts": cheapen_casts,
    },
)


def pipeline_for(target: Target) -> Pipeline[Target]:
    return firmware.PIPELINE if target.is_firmware else PIPELINE


@dataclass(frozen=True)
class Program(Schedule):
    #: File names and their text: the generated code, and the kernels that it needs.
    files: dict[str, str]


def native_target(options: Options) -> Target:
    """This very machine."""
    level = LEVELS[machine.native_level()]
    dot = building.find_dot_product(level, building.find_compiler())
    byte_dot, has_float16 = dot.takes if dot else None, "asimdhp" in machine.features()
    return Target.of(level, options, weight_table=True, byte_dot=byte_dot, has_float16=has_float16)


@collector_paused()
def generate(graph: Graph, target: Target, pairs: Sequence[Pair] = ()) -> Program:
    """Each size of the graph's inputs must be a number or a symbol."""
    for node in graph.nodes:
        if not has_native_form(node) and (not node.static or node in graph.outputs):
            place = node.origins[0] if node.origins else f"a value of type {node.type}"
            raise UnsupportedError(f"{place} has no form in C")
    schedule = pipeline_for(target).run(graph, target, pairs)
    write = firmware.write_sources if target.is_firmware else write_sources
    return Program(**vars(schedule), files=write(schedule, target))


def build(
    graph: Graph, options: Options, pairs: Sequence[Pair], report: Callable[[str], None]
) -> tuple[Code, Weights]:
    """A library for this machine, in the cache, and the weights whose addresses it takes."""
    target, compiler = native_target(options), building.find_compiler()
    report("Generating C")
    program = generate(graph, target, pairs)
    report("Compiling C")
    dot = building.find_dot_product(target.level, compiler)
    flags = building.machine_flags(target.level, compiler, dot)
    files = program.files | kernel_files(["python"], target)
    folder = building.cached_library(files, compiler, flags, "code")
    return Code.read(folder / CODE), program.weights


def measure_limits(level: str, threads: int) -> tuple[float, float]:
    """The float32 operations a second, and the bytes a second from memory, of this machine."""
    compiler = building.find_compiler()
    files = kernel_files(["limits", "runtime", "threads"], Target(LEVELS[level]))
    flags = building.machine_flags(LEVELS[level], compiler)
    folder = building.cached_library(files, compiler, flags, "machine limits")
    return library.read_limits(folder, threads)
