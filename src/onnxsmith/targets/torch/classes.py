"""One class for all modules that are written alike. The sizes that differ are its arguments."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from onnxsmith.shapes import format_dim
from onnxsmith.targets.torch.dtypes import torch_dtype
from onnxsmith.targets.torch.functions import RESERVED, Function
from onnxsmith.targets.torch.modules import Module, ModuleList
from onnxsmith.targets.torch.names import Namespace, class_name, identifier, singular
from onnxsmith.targets.torch.syntax import (
    Code,
    Member,
    Operand,
    Statement,
    Variable,
    call,
    flatten,
    literal,
    operands,
    raw,
    render,
)
from onnxsmith.targets.torch.wrapping import INDENT, fits, wrap

#: A place in `__init__` for a value: the name of a member, and that of one of its arguments.
Hole: TypeAlias = tuple[str, str]
_COUNT = "depth"


@dataclass(eq=False)
class Class:
    instances: list[Module] = field(default_factory=list)
    #: For each instance, its variables in an order that all instances share.
    variables: list[list[Variable]] = field(default_factory=list)
    #: The argument of `__init__` for each hole whose value differs between the instances.
    arguments: dict[Hole, str] = field(default_factory=dict)


class Classes:
    """The classes of a tree, each after those that it uses."""

    def __init__(self, root: Module) -> None:
        self.root = root
        self._by_text: dict[object, Class] = {}
        self._of: dict[Member, Class] = {}
        self._parents: dict[Member, Module] = {}
        self._signatures: dict[Member, object] = {}
        self._collect(root)
        self.all = list(self._by_text.values())
        self._name()
        for item in self.all:
            self._choose_arguments(item)

    def _collect(self, module: Module) -> None:
        for member in module.members():
            if isinstance(member, Module):
                self._parents[member] = module
                self._collect(member)
            else:
                self._signatures[member] = member.kind, repr(member.arguments)
        numbers = {x: position for position, x in enumerate(module.parameters)}

        def name(x: Variable | Member) -> str:
            return x.name if isinstance(x, Member) else f"%{numbers.setdefault(x, len(numbers))}"

        def text(s: Statement) -> object:
            value = render(s.value.operand, name) if s.value else ""
            return s.keyword, value, tuple(map(name, s.targets)), len(s.body)

        layout = tuple(
            (holder.name, self._of.get(first, first.kind), count > 1)
            for holder in module.attributes
            for first, count in self._runs(holder)
        )
        key = module is self.root, layout, len(numbers), tuple(map(text, flatten(module.body)))
        self._of[module] = found = self._by_text.setdefault(key, Class())
        found.instances.append(module)
        found.variables.append(list(numbers))
        self._signatures[module] = found, tuple(self._signatures[x] for x in module.members())

    def _runs(self, holder: Member) -> list[tuple[Member, int]]:
        """The first of each run of equal items in a list, and their number."""
        items = holder.items if isinstance(holder, ModuleList) else [holder]
        runs = (list(run) for _, run in itertools.groupby(items, self._signatures.get))
        return [(run[0], len(run)) for run in runs]

    def _name(self) -> None:
        names = Namespace(RESERVED)
        outers: dict[str, str] = {}
        for item in self.all[:-1]:
            first = item.instances[0]
            own, outer = _word(first), _word(self._parents[first])
            if len(set(map(_word, item.instances))) > 1:
                own = _contents(first) or own
            wish = class_name(first.kind or (f"self_{outer}" if own == "self" else own))
            # The module around it tells apart two classes of one name, unless it holds both.
            is_elsewhere = outers.setdefault(wish, outer) != outer and not first.kind
            name = names.claim(class_name(outer) + wish if is_elsewhere else wish, joint="")
            for instance in item.instances:
                instance.kind = name

    def _holes(self, module: Module) -> Iterator[tuple[Hole, Any, Any]]:
        """Each hole with its value in this instance, and its default, or Ellipsis for none."""
        for holder in module.attributes:
            for index, (first, count) in enumerate(self._runs(holder)):
                place = f"{holder.name} {index}"
                yield (place, f" {_COUNT}"), count, ...
                for key, value in first.arguments.items():
                    yield (place, key), value, first.defaults.get(key, ...)

    def _choose_arguments(self, item: Class) -> None:
        """Holes that agree in every instance share an argument."""
        columns: dict[str, list[tuple[Hole, Any]]] = {}
        values: dict[str, list[Any]] = {}
        for cells in zip(*map(self._holes, item.instances)):
            column = [value for _, value, _ in cells]
            if len(set(map(repr, column))) > 1:
                columns.setdefault(repr(column), []).append((cells[0][0], cells[0][2]))
                values[repr(column)] = column
        names, chosen = Namespace(RESERVED), {}
        lasts = {hole[1]: hole for hole, _, _ in self._holes(item.instances[0])}
        for key, holes in columns.items():
            place, word = holes[0][0]
            # Only the last layer's outputs are those of the module.
            if word.startswith("out_") and all(hole != lasts[word] for hole, _ in holes):
                word = word.replace("out_", "mid_")
            chosen[key] = names.claim(identifier(word), identifier(f"{place.split()[0]}_{word}"))
        for key in sorted(columns, key=lambda key: columns[key][0][1] is not ...):
            item.arguments |= {hole: chosen[key] for hole, _ in columns[key]}
            for instance, value in zip(item.instances, values[key]):
                instance.arguments[chosen[key]] = value
                if (default := columns[key][0][1]) is not ...:
                    instance.defaults[chosen[key]] = default

    def lines(
        self, item: Class, ties: Sequence[str] = (), docstring: Sequence[str] = ()
    ) -> list[str]:
        module = item.instances[0]
        lines = [f"class {module.kind}(nn.Module):"]
        if module.attributes:
            plain = [raw(key) for key in module.arguments if key not in module.defaults]
            named = {key: _value(value) for key, value in module.defaults.items()}
            lines += wrap(INDENT, call("def __init__", raw("self"), *plain, **named), str, ":")
            lines.append(2 * INDENT + "super().__init__()")
            lines += [line for holder in module.attributes for line in self._create(item, holder)]
            lines += [*ties, ""]
        function = Function(module.parameters, module.body, _labels(item, module is self.root))
        return lines + function.lines(_comments(item.variables), docstring)

    def _create(self, item: Class, holder: Member) -> list[str]:
        start = f"{2 * INDENT}self.{holder.name}"
        runs: list[tuple[Operand, str | int]] = []
        for index, (first, count) in enumerate(self._runs(holder)):
            given = {
                key: x for (at, key), x in item.arguments.items() if at == f"{holder.name} {index}"
            }
            runs.append((_constructor(first, given), given.get(f" {_COUNT}", count)))
        if not isinstance(holder, ModuleList):
            return wrap(f"{start} = ", runs[0][0], str)
        if len(runs) == 1 and runs[0][1] != 1:
            each = f"{render(runs[0][0], str)} for _ in range({runs[0][1]})"
            if fits(lines := [f"{start} = nn.ModuleList({each})"]):
                return lines
        singles = [code for code, _ in itertools.takewhile(lambda run: run[1] == 1, runs)]
        lines = wrap(f"{start} = ", call("nn.ModuleList", *([singles] if singles else [])), str)
        for code, times in runs[len(singles) :]:
            if times != 1:
                lines.append(f"{2 * INDENT}for _ in range({times}):")
            lines += wrap(start if times == 1 else INDENT + start, call(".append", code), str)
        return lines


def _word(module: Module) -> str:
    base, bracket, _ = module.name.partition("[")
    return singular(base) if bracket else base


def _kind(x: Operand) -> str:
    return x.kind if isinstance(x, Member) and not x.is_tensor else ""


def _contents(module: Module) -> str:
    """A name such as "conv_relu" for a short chain of torch's own layers and functions."""
    if any(isinstance(member, Module) for member in module.members()):
        return ""
    heads = [x.parts[0] if isinstance(x, Code) else _kind(x) for x in operands(module.body)]
    words = [found[1] for x in heads if (found := re.match(r"(?:nn|F)\.(\w+?)(\dd)?$", str(x)))]
    return "_".join(dict.fromkeys(words)) if 1 <= len(words) <= 3 else "block"


def _value(value: Any) -> Operand:
    return torch_dtype(value) if isinstance(value, np.dtype) else literal(value)


def _constructor(member: Member, given: Mapping[str, str]) -> Operand:
    """`given` names the arguments that come from those of the class being written."""
    plain, named = [], {}
    for key, value in member.arguments.items():
        code = raw(given[key]) if key in given else _value(value)
        if key not in member.defaults:
            plain.append(code)
        elif key in given or repr(value) != repr(member.defaults[key]):
            named[key] = code
    if not member.is_tensor:
        return call(member.kind, *plain, **named)
    sizes = plain if "shape" in given else member.arguments["shape"] or plain
    return call(member.kind, call("torch.zeros", *sizes, **named))


def _labels(item: Class, is_root: bool) -> dict[Variable, str]:
    """Inner modules take only the names of inputs. Past_0 and past_1 are both called past."""
    if is_root:
        return {x: identifier(x.label) for x in item.variables[0] if x.label}
    labels = {}
    for column in zip(*item.variables):
        names = {re.sub(r"\d+", "", x.label) if x.is_input else "" for x in column}
        if len(names) == 1 and (name := names.pop()):
            labels[column[0]] = identifier(name)
    return labels


def _comments(variables: Sequence[Sequence[Variable]]) -> dict[Variable, str]:
    """The shape of each variable, where all instances agree on it."""
    return {
        column[0]: shape_text(column[0])
        for column in zip(*variables)
        if column[0].type and column[0].type.shape and len({x.type for x in column}) == 1
    }


def shape_text(x: Variable) -> str:
    assert x.type is not None
    sizes = (format_dim(size, name=lambda name: identifier(name, "n")) for size in x.type.shape)
    return f"[{', '.join(sizes)}]"
