"""Core graphs as C.

The stages, each a module: `forms` gives nodes their kernels, `fusion` and `lowering` turn the
graph into steps and choose layouts, `epilogues` and `chains` merge steps, `memory` places the
buffers, `sources` writes C, and `building` runs the compiler. `state` keeps values between calls.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnxsmith.core.composite import Composite
from onnxsmith.core.graph import Graph, Node
from onnxsmith.errors import UnsupportedError
from onnxsmith.files.collector import collector_paused
from onnxsmith.passes import optimise
from onnxsmith.runtime import library
from onnxsmith.runtime.code import CODE, Code
from onnxsmith.runtime.streams import Pair
from onnxsmith.targets.c import building, scalars
from onnxsmith.targets.c.block import Shared
from onnxsmith.targets.c.chains import join_chains
from onnxsmith.targets.c.epilogues import fuse_epilogues
from onnxsmith.targets.c.forms import choose_forms
from onnxsmith.targets.c.lowering import lower_model
from onnxsmith.targets.c.memory import MemoryPlan, plan_memory
from onnxsmith.targets.c.options import LEVELS, Options
from onnxsmith.targets.c.sources import kernel_files, write_sources
from onnxsmith.targets.c.state import State
from onnxsmith.targets.c.steps import Step
from onnxsmith.targets.c.weights import Weights

__all__ = ["LEVELS", "Options", "Program", "build", "generate", "has_native_form", "measure_limits"]


@dataclass(frozen=True)
class Program:
    #: File names and their text: the generated code, and the kernels that it needs.
    files: dict[str, str]
    weights: Weights
    steps: list[Step]
    memory: MemoryPlan
    #: The inputs and outputs of a call, which leave out the state.
    call: Graph


def has_native_form(node: Node) -> bool:
    """Whether C can compute the node. Constants that it is made from are not looked at."""
    types = [type for source in (node, *node.inputs) for type in source.result_types]
    if node.op == "host" or not all(scalars.is_supported(type.dtype) for type in types):
        return False
    graphs = [node.primitive.body] if isinstance(node.primitive, Composite) else node.subgraphs
    return all(has_native_form(inner) for graph in graphs for inner in graph.nodes)


@collector_paused()
def generate(graph: Graph, options: Options, pairs: Sequence[Pair] = ()) -> Program:
    """Each size of the graph's inputs must be a number or a symbol."""
    for node in graph.nodes:
        if not has_native_form(node) and (not node.static or node in graph.outputs):
            place = node.origins[0] if node.origins else f"a value of type {node.type}"
            raise UnsupportedError(f"{place} has no form in C")
    shared = Shared(options, Weights(options.weight_table))
    state = State(pairs, shared)
    graph = choose_forms(state.prepare(optimise(graph)), options)
    graph, steps = lower_model(graph, shared, state)
    fuse_epilogues(steps)
    if options.heap and options.level.lanes > 1:  # A chain needs more memory, and suits a cache.
        join_chains(steps)
    memory = plan_memory(steps)
    files = write_sources(graph, steps, memory, shared.weights.size, options)
    return Program(files, shared.weights, steps, memory, graph)


def build(
    graph: Graph,
    *,
    level: str,
    exact: bool = False,
    pairs: Sequence[Pair] = (),
    progress: Callable[[str], None] | None = None,
) -> tuple[Code, Weights]:
    """A library for this machine, in the cache, and the weights whose addresses it takes."""
    report = progress or (lambda stage: None)
    compiler = building.find_compiler()
    report("Generating C")
    dot = building.find_dot_product(LEVELS[level], compiler)
    options = Options(LEVELS[level], exact, weight_table=True, byte_dot=dot.takes if dot else None)
    program = generate(graph, options, pairs)
    report("Compiling C")
    flags = building.machine_flags(LEVELS[level], compiler, dot)
    files = program.files | kernel_files(["python"], options)
    folder = building.cached_library(files, compiler, flags, "code")
    return Code.read(folder / CODE), program.weights


def measure_limits(level: str, threads: int) -> tuple[float, float]:
    """The float32 operations a second, and the bytes a second from memory, of this machine."""
    compiler = building.find_compiler()
    files = kernel_files(["limits", "runtime", "threads"], Options(LEVELS[level]))
    flags = building.machine_flags(LEVELS[level], compiler)
    folder = building.cached_library(files, compiler, flags, "machine limits")
    return library.read_limits(folder, threads)
