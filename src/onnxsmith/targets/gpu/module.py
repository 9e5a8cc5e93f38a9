"""Writes the module: its kernels, what `runtime.gpu` must know of it, and the function `run`."""

from __future__ import annotations

from collections.abc import Iterator

from onnxsmith.core.graph import Graph
from onnxsmith.schedule import Schedule
from onnxsmith.schedule.capabilities import RESUMED
from onnxsmith.schedule.steps import Branch, Step, flatten
from onnxsmith.schedule.terms import Buffer
from onnxsmith.shapes import bounds, symbol_name
from onnxsmith.targets.gpu.drift import differs_between_calls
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
        "REPLAYABLE": not any(map(differs_between_calls, every)),
        "DRIFTS": writer.drift.exists,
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
        *([_rehearse(schedule, every, writer)] if writer.drift.exists else []),
    ]
    return "\n\n\n".join("\n".join(section) for section in sections) + "\n"


def _run(schedule: Schedule, every: list[Step], writer: Statements) -> list[str]:
    graph = schedule.call
    buffers = dict.fromkeys(b for step in every for b in (*step.allocates, *step.buffers()))
    body = list(_measure(graph, writer))
    if schedule.memory.offsets:
        body.append("arena = gpu.slot(0, torch.uint8, ARENA)")
    if held := [buffer for buffer in buffers if buffer.role == "state" and not buffer.on_host]:
        body += [writer.reserve(buffer, None) for buffer in held]
    body += writer.block(schedule.steps, signals=True)
    outputs: dict[int, Buffer] = {b.index: b for b in buffers if b.role == "output"}
    results = [
        f"({writer.name(outputs[index])}, {writer.sizes(node.shape)}),"
        for index, node in enumerate(graph.outputs, len(graph.inputs))
    ]
    body += ["", "return [", *indented(results), "]"]
    return _function("run(gpu, weights, inputs, shapes)", graph, body, writer)


def _rehearse(schedule: Schedule, every: list[Step], writer: Statements) -> list[str]:
    """The host's part of `run`, which is all that a call with drifting sizes does beside a graph.

    It returns what else the launches depend on, the table of sizes, and the outputs' shapes.
    """
    graph, drift = schedule.call, writer.drift
    conditions = (x.condition for x in every if isinstance(x, Branch) and x.condition != RESUMED)
    exact = [
        *map(writer.variable, sorted(drift.exact)),
        *dict.fromkeys(f"{writer.size(condition)} != 0" for condition in conditions),
    ]
    results = [
        f"({''.join(f'{value}, ' for value in exact)}),",
        f"{writer.sizes(list(drift.table))},",
        f"[{', '.join(writer.sizes(node.shape) for node in graph.outputs)}],",
    ]
    body = [*_measure(graph, writer), *writer.rehearsal(schedule.steps)]
    body += ["return (", *indented(results), ")"]
    return _function("rehearse(gpu, shapes)", graph, body, writer)


def _function(head: str, graph: Graph, body: list[str], writer: Statements) -> list[str]:
    given = {name for node in graph.inputs for name in node.binds}
    unset = [variable for name, variable in writer.variables.items() if name not in given]
    return [f"def {head}:", *indented([f"{' = '.join(unset)} = 0"] * bool(unset) + body)]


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
