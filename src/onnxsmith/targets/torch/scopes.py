"""Decide in which module each group stands, and what each layer and parameter is called there."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from onnxsmith.core.graph import Origin
from onnxsmith.targets.torch.program import Program, StatementGroup
from onnxsmith.targets.torch.sharing import is_shared_on_purpose
from onnxsmith.targets.torch.syntax import Member, Path, flatten, reads, slots_in


class _Flow:
    """Which groups read which."""

    def __init__(self, program: Program) -> None:
        writers = {variable: group for group in program.groups for variable in group.writes}
        self.results = {writers[x] for x in reads([program.result]) if x in writers}
        self.sources = {s: [writers[x] for x in s.reads if x in writers] for s in program.groups}
        self.readers: dict[StatementGroup, list[StatementGroup]] = defaultdict(list)
        #: The groups that weights have a part in.
        self.learnt: set[StatementGroup] = set()
        for group, sources in self.sources.items():
            if _weighted(group) or not self.learnt.isdisjoint(sources):
                self.learnt.add(group)
            for source in sources:
                self.readers[source].append(group)


def place(program: Program, scope_of: Callable[[Origin], Path | None]) -> None:
    """Afterwards every scope is a module that owns something, and holds the group's members."""
    groups, flow = program.groups, _Flow(program)
    given = {group: scope_of(group.origin) if group.origin else None for group in groups}
    is_scoped = any(given.values())
    positions = {group: position for position, group in enumerate(groups)}
    for group in groups:
        homes = [member.home for member in group.members if member.home]
        if is_scoped and (scope := given[group]) is not None:
            group.scope = scope
        elif homes:
            group.scope = homes[0][:-1]
        else:
            group.scope = _guess(group, flow, positions)
    _hoist(groups, flow)
    _share_members(groups)
    _name_members(groups)
    owners = [group.scope for group in groups if _weighted(group)]
    modules = {scope[:depth] for scope in owners for depth in range(len(scope) + 1)}
    for group in groups:
        while group.scope and group.scope not in modules:
            group.scope = group.scope[:-1]
    _share_members(groups)


def _weighted(group: StatementGroup) -> list[Member]:
    """A buffer is no reason for a module, unless its name says that it had one."""
    return [m for m in group.members if m.kind != "nn.Buffer" or len(m.home) > 1]


def _shared_depth(first: Path, others: Iterable[Path]) -> int:
    depth = len(first)
    for other in others:
        while first[:depth] != other[:depth]:
            depth -= 1
    return depth


def _guess(group: StatementGroup, flow: _Flow, positions: dict[StatementGroup, int]) -> Path:
    """With its latest operand, or as far above as it takes to see where the others are used.

    That puts a residual sum in the block whose first layer also reads the residual.
    """
    if not (sources := [source for source in flow.sources[group] if source in flow.learnt]):
        return ()
    *older, latest = sorted(sources, key=positions.__getitem__)
    firsts = [flow.readers[source][0] for source in older]
    scopes = [(source if first is group else first).scope for source, first in zip(older, firsts)]
    return latest.scope[: _shared_depth(latest.scope, scopes)]


def _hoist(groups: Sequence[StatementGroup], flow: _Flow) -> None:
    """Move out of a module what owes nothing to its weights and is read elsewhere.

    Exporters leave a mask that all layers share inside the first, which then differs from the rest.
    """
    anchors: dict[StatementGroup, int] = {}
    for group in groups:
        depths = (
            min(anchors[x], _shared_depth(group.scope, [x.scope])) for x in flow.sources[group]
        )
        anchors[group] = len(group.scope) if _weighted(group) else max(depths, default=0)
    for group in reversed(groups):
        readers = [reader.scope for reader in flow.readers[group]]
        if group in flow.results:
            readers.append(())
        group.scope = group.scope[: max(anchors[group], _shared_depth(group.scope, readers))]


def _share_members(groups: Sequence[StatementGroup]) -> None:
    """Within one module, the same weights in the same role are one member, unless by chance."""
    known: dict[object, Member] = {}
    for group in groups:
        for slot in (x for s in flatten(group.statements) for x in slots_in(s.value)):
            if isinstance(member := slot.operand, Member):
                key = group.scope, member.kind, repr(member.arguments), *member.tensors.items()
                first = known.setdefault(key, member)
                if first is not member and _is_tied(member):
                    slot.operand = first


def _is_tied(member: Member) -> bool:
    """One formula may read a parameter twice, but equal new layers are seldom one layer."""
    return member.is_tensor or any(map(is_shared_on_purpose, member.tensors.values()))


def _name_members(groups: Sequence[StatementGroup]) -> None:
    """A layer that has a scope to itself is that module."""
    scopes = {member: group.scope for group in groups for member in _weighted(group)}
    below = Counter(scope[:n] for scope in scopes.values() for n in range(1, len(scope) + 1))
    for group in groups:
        for member in _weighted(group):
            scope = scopes[member]
            is_inside = member.home[-len(scope) - 1 : -1] == scope
            if below[scope] == 1 and not member.is_tensor and not is_inside:
                group.scope = scope[:-1]
                # A convolution that took in its batch norm keeps its name, but not its scope.
                if member.home[:-1] != group.scope or not member.home:
                    member.name = scope[-1]
