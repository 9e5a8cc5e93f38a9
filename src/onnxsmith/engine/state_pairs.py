"""Reads `state={output: input}`, and works out the shape that each pair starts with."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from onnxsmith import shapes
from onnxsmith.core.graph import Graph
from onnxsmith.engine.feeds import listed, unknown_name
from onnxsmith.errors import InputError
from onnxsmith.operators import TracedModel
from onnxsmith.runtime.ports import Port
from onnxsmith.runtime.streams import Growth, Pair, placed
from onnxsmith.schedule.appends import find_growth
from onnxsmith.shapes import symbol_name


def trace_with_state(
    trace: Callable[..., TracedModel], state: Mapping[str, str]
) -> tuple[TracedModel, tuple[Pair, ...]]:
    """The trace and its pairs. An output that is state always has the rank of its input."""
    traced = trace()
    taken, given = placed(traced.inputs), placed(traced.outputs)
    if ranks := {
        given[output].name: len(taken[input].shape or ())
        for output, input in _matches(state, given, taken)
        if given[output].has_rank_part
    }:
        traced = trace(ranks=ranks)
    return traced, find_pairs(state, traced.inputs, traced.outputs, traced.graph)


def find_pairs(
    state: Mapping[str, str], inputs: Sequence[Port], outputs: Sequence[Port], graph: Graph | None
) -> tuple[Pair, ...]:
    """Without a graph, only names tell which sizes are the same."""
    if not state:
        return ()
    taken, given = placed(inputs), placed(outputs)
    sources: dict[int, int] = {}
    for output, input in _matches(state, given, taken):
        if sources.setdefault(input, output) != output:
            both = listed(given[place].name for place in (sources[input], output))
            raise InputError(f"the outputs {both} cannot both become {taken[input].name!r}")
        _check_types(given[output], taken[input])
    called = [port for place, port in taken.items() if place not in sources]
    symbols = {
        n for port in called for part in port.parts for n in part.shape if isinstance(n, str)
    }
    told = _told_sizes(symbols, graph)

    def start(output: int, input: int, axis: int) -> int | str:
        name, size = taken[input].name, taken[input].parts[0].shape[axis]
        if isinstance(size, int):
            return size
        if graph is not None:
            before, after = graph.inputs[input].shape[axis], graph.outputs[output].shape[axis]
            if before == after and size not in told:
                raise InputError(
                    f"axis {axis} of the state {name!r} never grows, and no other input tells its"
                    f" size: fix the dimension {size!r}"
                )
            if before != after and size in symbols and shapes.ge(after, before).holds:
                raise InputError(
                    f"axis {axis} of the state {name!r} grows, but another input has its dimension"
                    f" {size!r} too: give one of them a shape with another name"
                )
        return told.get(size, 0)

    return tuple(
        Pair(output, input, [start(output, input, n) for n in range(len(taken[input].shape or ()))])
        for input, output in sorted(sources.items())
    )


def growth_of(state: Mapping[str, str], traced: TracedModel) -> Growth:
    """This works for any variant, even one that has made a constant of some of the state."""
    outputs, inputs = (
        {port.name: place for place, port in placed(side).items() if port.is_plain}
        for side in (traced.outputs, traced.inputs)
    )
    named = partners(state, list(outputs))
    pairs = [Pair(outputs[output], inputs[input], ()) for output, input in named if input in inputs]
    return find_growth(traced.graph, pairs)


def partners(state: Mapping[str, str], outputs: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Those of the outputs that are state, each with the name of its input."""
    for output, input in state.items():
        with suppress(InputError):  # `find_pairs` reports it.
            yield from _family(output, input, outputs)


def _matches(
    state: Mapping[str, str], given: Mapping[int, Port], taken: Mapping[int, Port]
) -> Iterator[tuple[int, int]]:
    outputs = {port.name: place for place, port in given.items()}
    inputs = {port.name: place for place, port in taken.items()}
    for output, input in state.items():
        for name, partner in _family(output, input, list(outputs)):
            if partner not in inputs:
                raise InputError(f"in the state, {unknown_name('input', partner, inputs)}")
            yield outputs[name], inputs[partner]


def _family(output: str, input: str, names: Sequence[str]) -> list[tuple[str, str]]:
    """Each `*` of the input stands for what the one in its place matched in the output."""
    if output in names:
        return [(output, input)]
    if output.count("*") != input.count("*"):
        raise InputError(f"in the state, {output!r} and {input!r} need as many * as each other")
    pattern = re.compile("(.*)".join(map(re.escape, output.split("*"))), re.DOTALL)
    found = [match for name in names if (match := pattern.fullmatch(name))]
    if not found:
        raise InputError(f"in the state, {unknown_name('output', output, names)}")
    pieces = input.split("*")
    return [
        (match[0], "".join(a + b for a, b in zip(pieces, [*match.groups(), ""]))) for match in found
    ]


def _check_types(output: Port, input: Port) -> None:
    clash = f"the output {output} cannot become the input {input}"
    if input.kind != "tensor" or output.kind not in ("tensor", "opaque"):
        raise InputError(f"{clash}: only tensors can be state")
    if input.shape is None or not input.parts:
        raise InputError(f"the state {input.name!r} has no declared rank: give it a shape")
    if output.dtype not in ("", input.dtype):
        raise InputError(f"{clash}: their types differ")
    if output.shape is not None and (
        len(output.shape) != len(input.shape)
        or any(type(a) is type(b) is int and a != b for a, b in zip(output.shape, input.shape))
    ):
        raise InputError(f"{clash}: their shapes differ")


def _told_sizes(symbols: set[str], graph: Graph | None) -> dict[str, int | str]:
    """These symbols, and all that the graph requires to equal one of them or a number."""
    told: dict[str, int | str] = {name: name for name in symbols}
    equal = [
        [dim if isinstance(dim, int) else symbol_name(dim) for dim in (rule.left, rule.right)]
        for requirement in (graph.requirements if graph else ())
        for rule in requirement.condition.alternatives
        if rule.op == "==" and len(requirement.condition.alternatives) == 1
    ]
    while news := {
        name: told.get(other, other) if isinstance(other, str) else other
        for sides in equal
        for name, other in (sides, sides[::-1])
        if isinstance(name, str) and name not in told and (isinstance(other, int) or other in told)
    }:
        told |= {name: size for name, size in news.items() if size is not None}
    return told
