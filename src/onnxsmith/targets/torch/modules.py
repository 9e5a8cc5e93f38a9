"""The tree of modules, each with its attributes and its `forward`."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from onnxsmith.shapes import symbol_name
from onnxsmith.targets.torch.dtypes import torch_dtype
from onnxsmith.targets.torch.names import MODULE_ATTRIBUTES, Namespace, identifier, singular
from onnxsmith.targets.torch.program import Program, StatementGroup
from onnxsmith.targets.torch.syntax import (
    Code,
    Kind,
    Member,
    Operand,
    Path,
    Slot,
    Statement,
    Stored,
    Variable,
    assign,
    attribute,
    bare_tuple,
    call,
    for_loop,
    free_variables,
    keyword,
    raw,
    reads,
    subscript,
)

#: A group of a module's own, or the name of a module within it.
Unit: TypeAlias = StatementGroup | str


@dataclass(eq=False)
class ModuleList(Member):
    items: list[Member] = field(default_factory=list)


@dataclass(eq=False)
class Module(Member):
    """One instance of a generated class. Until that has a name, `kind` is a wish for it."""

    attributes: list[Member] = field(default_factory=list)
    parameters: list[Variable] = field(default_factory=list)
    results: list[Variable] = field(default_factory=list)
    body: list[Statement] = field(default_factory=list)

    def members(self) -> Iterator[Member]:
        """The attributes, with the items of each list in its place."""
        for member in self.attributes:
            yield from member.items if isinstance(member, ModuleList) else [member]

    def state(self) -> Iterator[tuple[str, Stored, Member]]:
        """Each tensor in or below the module, after the way to it, and before its owner.

        A way is written as "layer[0].dense.weight".
        """
        for member in self.members():
            own = ((key, stored, member) for key, stored in member.tensors.items())
            for path, stored, owner in member.state() if isinstance(member, Module) else own:
                yield f"{member.name}.{path}".rstrip("."), stored, owner


def build_tree(program: Program, classes: Mapping[Path, str]) -> Module:
    """`classes` has the names that the model remembers for the classes of its modules."""
    return _Tree(program, classes).root()


class _Tree:
    def __init__(self, program: Program, classes: Mapping[Path, str]) -> None:
        self.program, self.classes = program, classes
        self.given = {group: group.scope for group in program.groups}
        self.reads = Counter(x for group in program.groups for x in group.reads)
        self.reads.update(reads([program.result]))

    def root(self) -> Module:
        groups = self.program.groups
        # The class `Model` stands for a wrapper of this name.
        tops = {group.scope[:1] for group in groups if group.members}
        depth = 1 if tops in ({("model",)}, {("module",)}) else 0
        root = Module("Model", parameters=self.program.inputs)
        self._fill(root, groups, depth, self.program.result)
        self._read_off_operands(root, is_root=True)
        return root

    def _child(self, name: str, groups: list[StatementGroup], depth: int) -> Module:
        given = self.given[groups[0]]
        path = given[: len(given) - len(groups[0].scope) + depth]
        module = Module(self.classes.get(path, ""), name=name)
        inside = Counter(x for group in groups for x in group.reads)
        module.results = [x for group in groups for x in group.writes if self.reads[x] > inside[x]]
        module.results.sort(key=lambda x: bool(x.role))
        ending = [keyword("return", bare_tuple(module.results))] if module.results else []
        self._fill(module, groups, depth, *ending)
        module.parameters = [x for x in free_variables(module.body) if x.kind is Kind.VALUE]
        self._read_off_operands(module, is_root=False)
        return module

    def _fill(
        self, module: Module, groups: list[StatementGroup], depth: int, *ending: Statement
    ) -> None:
        while isinstance(units := _schedule(groups, depth), str):
            _dissolve(groups, depth, units)
        members: dict[Member, None] = {}
        for unit, inner in units.items():
            if isinstance(unit, StatementGroup):
                members |= dict.fromkeys(unit.members)
                module.body += unit.statements
            else:
                child = self._child(unit, inner, depth + 1)
                members[child] = None
                module.body.append(assign(child.results, call(child, *child.parameters)))
        module.attributes = _attributes(list(members))
        module.body += ending
        for member in module.attributes:
            if isinstance(member, ModuleList):
                _roll_up(module.body, member)

    def _read_off_operands(self, module: Module, is_root: bool) -> None:
        """Get sizes, the float type and the device from tensors at hand; ask for the rest."""
        wanted = [x for x in free_variables(module.body) if x.kind is not Kind.VALUE]
        tensors = [x for x in module.parameters if x.type is not None]
        sizes = {x.symbol: x for x in wanted if x.kind is Kind.SIZE}
        opening = [statement for x in tensors if (statement := _read_sizes(x, sizes))]
        missing = list(sizes.values())
        for variable in (x for x in wanted if x.kind is not Kind.SIZE):
            if (source := self._source(variable, module, tensors, is_root)) is None:
                missing.append(variable)
            else:
                opening.append(assign(variable, source))
        assert not (is_root and missing)
        module.parameters = module.parameters + missing
        module.body[:0] = opening

    def _source(
        self, variable: Variable, module: Module, tensors: Sequence[Variable], is_root: bool
    ) -> Operand | None:
        dtype = self.program.shared.main_dtype
        is_device = variable.kind is Kind.DEVICE
        given = [x for x in tensors if is_device or (x.type is not None and x.type.dtype == dtype)]
        paths = [path for path, x, _ in module.state() if is_device or x.node.dtype == dtype]
        paths = [path for path in paths if not path.endswith("num_batches_tracked")]
        # The model's inputs are checked against its weights.
        if given and not (paths and is_root and not is_device):
            return attribute(given[0], variable.kind.value)
        if paths:
            return raw(f"self.{min(paths, key=len)}.{variable.kind.value}")
        if not is_root:
            return None
        return (
            call("torch.get_default_device") if is_device or dtype is None else torch_dtype(dtype)
        )


def _read_sizes(x: Variable, wanted: dict[str, Variable]) -> Statement | None:
    """Read those sizes that the shape of `x` shows, and strike them from `wanted`."""
    assert x.type is not None
    found = [wanted.pop(symbol_name(size) or "", None) for size in x.type.shape]
    axes = [axis for axis, size in enumerate(found) if size is not None]
    targets, shape = [size or Variable() for size in found], attribute(x, "shape")
    if len(axes) == 1:
        return assign(targets[axes[0]], subscript(shape, axes))
    return assign(targets, shape) if axes else None


def _schedule(
    groups: Sequence[StatementGroup], depth: int
) -> dict[Unit, list[StatementGroup]] | str:
    """The units in running order, or a module that cannot run in one call."""
    units: dict[Unit, list[StatementGroup]] = defaultdict(list)
    for group in groups:
        units[group.scope[depth] if len(group.scope) > depth else group].append(group)
    keys = list(units)
    writers = {x: at for at, key in enumerate(keys) for group in units[key] for x in group.writes}
    needs = [
        {writers[x] for group in units[key] for x in group.reads if x in writers} - {at}
        for at, key in enumerate(keys)
    ]
    readers: dict[int, list[int]] = defaultdict(list)
    for at, sources in enumerate(needs):
        for source in sources:
            readers[source].append(at)
    ready, order = [at for at, sources in enumerate(needs) if not sources], []
    while ready:
        order.append(at := heapq.heappop(ready))
        for reader in readers[at]:
            needs[reader].remove(at)
            if not needs[reader]:
                heapq.heappush(ready, reader)
    if len(order) == len(keys):
        return {keys[at]: units[keys[at]] for at in order}
    trail: dict[int, None] = {}
    at = next(at for at, sources in enumerate(needs) if sources)
    while at not in trail:
        trail[at] = None
        at = min(needs[at])
    cycle = list(trail)[list(trail).index(at) :]
    return next(key for at in sorted(cycle) if isinstance(key := keys[at], str))


def _dissolve(groups: Sequence[StatementGroup], depth: int, name: str) -> None:
    """The parent adopts what the module holds, under longer names."""

    def longer(inner: str) -> str:
        base, dot, index = inner.partition(".")
        return identifier(f"{name}_{base}") + dot + index

    inside = [group for group in groups if group.scope[depth : depth + 1] == (name,)]
    for member in {m for group in inside if len(group.scope) == depth + 1 for m in group.members}:
        member.name = longer(member.name)
    for group in inside:
        rest = group.scope[depth + 1 :]
        group.scope = group.scope[:depth] + tuple(map(longer, rest[:1])) + rest[1:]


def _attributes(members: Sequence[Member]) -> list[Member]:
    """Give the members their final names. Those numbered from 0 without a gap make a list."""
    families: dict[str | Member, list[Member]] = defaultdict(list)
    for member in members:
        base, _, index = member.name.partition(".")
        families[base if index and not member.is_tensor else member].append(member)
    names, attributes = Namespace(MODULE_ATTRIBUTES), list[Member]()
    for key, family in families.items():
        by_name = {member.name: member for member in family}
        items = [by_name.get(f"{key}.{index}") for index in range(len(family))]
        if isinstance(key, str) and None not in items:
            holder = ModuleList(
                "nn.ModuleList", name=names.claim(key), items=list(filter(None, items))
            )
            for position, item in enumerate(holder.items):
                item.name = f"{holder.name}[{position}]"
            attributes.append(holder)
        else:
            for member in family:
                member.name = names.claim(identifier(member.name))
            attributes += family
    return attributes


def _roll_up(body: list[Statement], holder: ModuleList) -> None:
    """Calls that hand one value through a whole list become a `for` loop."""
    calls = [_as_call(statement) for statement in body]
    callees = [parts[0] if parts else None for parts in calls]
    start = callees.index(holder.items[0]) if holder.items[0] in callees else 0
    stop = start + len(holder.items)
    if len(holder.items) < 2 or callees[start:stop] != holder.items:
        return
    arguments = [parts[1:] for parts in calls[start:stop]]
    results = [statement.targets[0] for statement in body[start:stop]]
    if results[0] not in arguments[1]:
        return
    at = arguments[1].index(results[0])

    def with_value(value: Variable) -> list[Operand]:
        return [*arguments[0][:at], value, *arguments[0][at + 1 :]]

    others = set(reads(body[:start] + body[stop:]))
    if arguments[1:] != list(map(with_value, results[:-1])) or others.intersection(results[:-1]):
        return
    item, carried = Variable(singular(holder.name)), results[-1]
    turn = assign(carried, call(item, *with_value(carried)))
    body[start:stop] = [assign(carried, arguments[0][at]), for_loop(item, holder, [turn])]


def _as_call(statement: Statement) -> list[Operand]:
    """The member and the variables in `y = member(x, ...)`; nothing for any other statement."""
    code = statement.value.operand if statement.value and not statement.keyword else None
    if len(statement.targets) != 1 or not isinstance(code, Code) or code.parts[1:2] != ["("]:
        return []
    parts = [slot.operand for slot in code.slots]
    is_plain = isinstance(code.parts[0], Slot) and all(isinstance(x, Variable) for x in parts[1:])
    return parts if is_plain else []
