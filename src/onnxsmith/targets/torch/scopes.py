"""Decide in which module each step stands, and what each layer and parameter is called there."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from onnxsmith.core.graph import Origin
from onnxsmith.targets.torch.program import Program, Step
from onnxsmith.targets.torch.syntax import Member, Path, flatten, reads, slots_in


class _Flow:
    """Which steps read which."""

    def __init__(self, program: Program) -> None:
        writers = {variable: step for step in program.steps for variable in step.writes}
        self.results = {writers[x] for x in reads([program.result]) if x in writers}
        self.sources = {s: [writers[x] for x in s.reads if x in writers] for s in program.steps}
        self.readers: dict[Step, list[Step]] = defaultdict(list)
        #: The steps that weights have a part in.
        self.learnt: set[Step] = set()
        for step, sources in self.sources.items():
            if _weighted(step) or not self.learnt.isdisjoint(sources):
                self.learnt.add(step)
            for source in sources:
                self.readers[source].append(step)


def place(program: Program, scope_of: Callable[[Origin], Path | None]) -> None:
    """Afterwards every scope is a module that owns something, and holds the step's members."""
    steps, flow = program.steps, _Flow(program)
    given = {step: scope_of(step.origin) if step.origin else None for step in steps}
    is_scoped = any(given.values())
    positions = {step: position for position, step in enumerate(steps)}
    for step in steps:
        homes = [member.home for member in step.members if member.home]
        if is_scoped and (scope := given[step]) is not None:
            step.scope = scope
        elif homes:
            step.scope = homes[0][:-1]
        else:
            step.scope = _guess(step, flow, positions)
    _hoist(steps, flow)
    _share_members(steps)
    _name_members(steps)
    owners = [step.scope for step in steps if _weighted(step)]
    modules = {scope[:depth] for scope in owners for depth in range(len(scope) + 1)}
    for step in steps:
        while step.scope and step.scope not in modules:
            step.scope = step.scope[:-1]
    _share_members(steps)


def _weighted(step: Step) -> list[Member]:
    """A buffer is no reason for a module, unless its name says that it had one."""
    return [m for m in step.members if m.kind != "nn.Buffer" or len(m.home) > 1]


def _shared_depth(first: Path, others: Iterable[Path]) -> int:
    depth = len(first)
    for other in others:
        while first[:depth] != other[:depth]:
            depth -= 1
    return depth


def _guess(step: Step, flow: _Flow, positions: dict[Step, int]) -> Path:
    """With its latest operand, or as far above as it takes to see where the others are used.

    That puts a residual sum in the block whose first layer also reads the residual.
    """
    if not (sources := [source for source in flow.sources[step] if source in flow.learnt]):
        return ()
    *older, latest = sorted(sources, key=positions.__getitem__)
    firsts = [flow.readers[source][0] for source in older]
    scopes = [(source if first is step else first).scope for source, first in zip(older, firsts)]
    return latest.scope[: _shared_depth(latest.scope, scopes)]


def _hoist(steps: Sequence[Step], flow: _Flow) -> None:
    """Move out of a module what owes nothing to its weights and is read elsewhere.

    Exporters leave a mask that all layers share inside the first, which then differs from the rest.
    """
    anchors: dict[Step, int] = {}
    for step in steps:
        depths = (min(anchors[x], _shared_depth(step.scope, [x.scope])) for x in flow.sources[step])
        anchors[step] = len(step.scope) if _weighted(step) else max(depths, default=0)
    for step in reversed(steps):
        readers = [reader.scope for reader in flow.readers[step]]
        if step in flow.results:
            readers.append(())
        step.scope = step.scope[: max(anchors[step], _shared_depth(step.scope, readers))]


def _share_members(steps: Sequence[Step]) -> None:
    """Within one module, the same weights in the same role are one member."""
    known: dict[object, Member] = {}
    for step in steps:
        for slot in (x for s in flatten(step.statements) for x in slots_in(s.value)):
            if isinstance(member := slot.operand, Member):
                key = step.scope, member.kind, repr(member.arguments), *member.tensors.items()
                slot.operand = known.setdefault(key, member)


def _name_members(steps: Sequence[Step]) -> None:
    """A layer that has a scope to itself is that module."""
    scopes = {member: step.scope for step in steps for member in _weighted(step)}
    below = Counter(scope[:n] for scope in scopes.values() for n in range(1, len(scope) + 1))
    for step in steps:
        for member in _weighted(step):
            scope = scopes[member]
            is_inside = member.home[-len(scope) - 1 : -1] == scope
            if below[scope] == 1 and not member.is_tensor and not is_inside:
                step.scope = scope[:-1]
                # A convolution that took in its batch norm keeps its name, but not its scope.
                if member.home[:-1] != step.scope or not member.home:
                    member.name = scope[-1]
