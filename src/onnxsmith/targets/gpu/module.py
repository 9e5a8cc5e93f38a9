"""Writes the module: its kernels, what `runtime.gpu` must know of it, and the function `run`."""

from __future__ import annotations

from collections.abc import Iterator

from onnxsmith.core.graph import Graph
from onnxsmith.schedule import Schedule
from onnxsmith.schedule.steps import Draw, Read, Step, flatten
from onnxsmith.schedule.terms import Buffer
from onnxsmith.shapes import bounds, symbol_name
from onnxsmith.targets.gpu.kernels import indented
from onnxsmith.targets.gpu.statements import Statements
from onnxsmith.targets.gpu.target import Target

_HEAD = '''"""Written by onnxsmith. `run` sends the model's steps to the device, in order."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from onnxsmith.errors import InputError
from onnxsmith.runtime.gpu import calls, elements, kernels, tiles
from onnxsmith.runtime.gpu.tensors import view
from onnxsmith.runtime.library import MismatchError'''


def write_module(schedule: Schedule, target: Target) -> str:
    graph, every = schedule.call, list(flatten(schedule.steps))
    writer = Statements(schedule)
    run, state = _run(schedule, every, writer), schedule.state
    facts = {
        "INPUTS": [
            (x.dtype.name, tuple(n if isinstance(n, int) else None for n in x.shape))
            for x in graph.inputs
        ],
        "OUTPUTS": [node.dtype.name for node in graph.outputs],
        "WEIGHTS": writer.weights,
        "INDEXED": list(writer.reports),
        "ARENA": schedule.memory.arena_bytes,
        "STATE": state and {**state, "tensors": {k: tuple(v) for k, v in state["tensors"].items()}},
        "FAST": target.fast,
        "REPLAYABLE": not any(map(_differs_between_calls, every)),
    }
    kernels = (
        ["@triton.jit", f"def {name}({', '.join(parameters)}):", *indented(body)]
        for (parameters, body), name in writer.kernels.items()
    )
    sections = [
        [_HEAD],
        [f"{name} = {value!a}" for name, value in facts.items()],
        *kernels,
        run,
    ]
    return "\n\n\n".join("\n".join(section) for section in sections) + "\n"


def _differs_between_calls(step: Step) -> bool:
    """Whether the host's work depends on more than the sizes, so that no graph can stand for it."""
    waits = isinstance(step, Read) and not step.source.buffer.on_host
    return waits or isinstance(step, Draw)


def _run(schedule: Schedule, every: list[Step], writer: Statements) -> list[str]:
    graph = schedule.call
    buffers = dict.fromkeys(b for step in every for b in (*step.allocates, *step.buffers()))
    body = list(_measure(graph, writer))
    if schedule.memory.offsets:
        body.append("arena = gpu.slot(0, torch.uint8, ARENA)")
    if held := [buffer for buffer in buffers if buffer.role == "state" and not buffer.on_host]:
        body += ["gpu.notes.setdefault('resumed', 0)", *(writer.reserve(b, None) for b in held)]
    body += writer.block(schedule.steps)
    outputs: dict[int, Buffer] = {b.index: b for b in buffers if b.role == "output"}
    results = [
        f"{writer.name(outputs[index])}.view({writer.sizes(node.shape)}),"
        for index, node in enumerate(graph.outputs, len(graph.inputs))
    ]
    body += ["", "return [", *indented(results), "]"]
    given = {name for node in graph.inputs for name in node.binds}
    if unset := [variable for name, variable in writer.variables.items() if name not in given]:
        body.insert(0, f"{' = '.join(unset)} = 0")
    return ["def run(gpu, weights, inputs, shapes):", *indented(body)]


def _measure(graph: Graph, writer: Statements) -> Iterator[str]:
    """Reads the symbols from the inputs' shapes. The caller has checked ranks and fixed sizes."""
    seen = set()
    for index, node in enumerate(graph.inputs):
        for axis, dim in enumerate(node.shape):
            if (name := symbol_name(dim)) is None:
                continue
            found, variable, (low, high) = (
                f"shapes[{index}][{axis}]",
                writer.variable(name),
                bounds(dim),
            )
            if name in seen:
                test, wanted = (
                    f"{found} != {variable}",
                    f"{f', but {name} is '!a} + str({variable})",
                )
            else:
                yield f"{variable} = {found}"
                test, wanted = f"not {low} <= {found} <= {high}", repr(f", not {low} to {high}")
            seen.add(name)
            subject = ascii(f"axis {axis} of input {node.params['name']!r} has size ")
            yield from (
                f"if {test}:",
                f"    raise MismatchError({subject} + str({found}) + {wanted})",
            )
    for requirement in graph.guards.get(None, ()):
        yield from writer.check(requirement)
