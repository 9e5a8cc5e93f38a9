"""The part of Python that generated models are written in."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from typing import Any, NamedTuple, TypeAlias

from onnxsmith.core.dtypes import Array
from onnxsmith.core.graph import Node, TensorType
from onnxsmith.shapes import Expr

#: Where a module stands in the model: ("encoder", "layer.0", "attention").
Path: TypeAlias = tuple[str, ...]


class Kind(Enum):
    VALUE = "value"
    #: The rest can be read off any suitable tensor, so they are seldom passed to a function.
    SIZE = "size"
    DTYPE = "dtype"
    DEVICE = "device"


@dataclass(eq=False)
class Variable:
    """A local name. Its spelling is chosen last, for each function in which it appears."""

    #: What it is for: "query". Such a variable is never inlined.
    role: str = ""
    #: What the model calls it. Only the outermost function uses that; the others are shared.
    label: str = ""
    #: A name for when `x` is taken.
    fallback: str = ""
    type: TensorType | None = None
    kind: Kind = Kind.VALUE
    #: The symbol of a size.
    symbol: str = ""
    #: Whether it is an input of the model.
    is_input: bool = False


class Stored(NamedTuple):
    """An entry of the state dictionary: a static node, rearranged as its layer wants it."""

    node: Node
    arrange: Callable[[Array], Array] | None = None


@dataclass(eq=False)
class Member:
    """An attribute of a module: a layer, a parameter, a buffer, or another generated module."""

    #: The class to call, such as "nn.Linear".
    kind: str
    #: Those that are the same as `defaults` are left out.
    arguments: dict[str, Any] = field(default_factory=dict)
    defaults: dict[str, Any] = field(default_factory=dict)
    #: By attribute; under "" for a parameter or a buffer.
    tensors: dict[str, Stored] = field(default_factory=dict)
    #: Within its module. "layer.0" is an item of a list. A suggestion, until it is placed.
    name: str = ""
    #: Where the names of its weights say that it stands.
    home: Path = ()

    @property
    def is_tensor(self) -> bool:
        return "" in self.tensors


class Level(IntEnum):
    """How tightly an expression binds."""

    ANY = 0
    AND = 1
    NOT = 2
    COMPARISON = 3
    BIT_OR = 4
    BIT_XOR = 5
    BIT_AND = 6
    SHIFT = 7
    SUM = 8
    PRODUCT = 9
    SIGN = 10
    ATOM = 11


_LEVELS = {
    operator: level
    for level, operators in {
        Level.AND: "and",
        Level.COMPARISON: "< <= > >= == !=",
        Level.BIT_OR: "|",
        Level.BIT_XOR: "^",
        Level.BIT_AND: "&",
        Level.SHIFT: "<< >>",
        Level.SUM: "+ -",
        Level.PRODUCT: "* / // % @",
    }.items()
    for operator in operators.split()
}


@dataclass(eq=False)
class Slot:
    """The place of an operand, which needs brackets if it binds less tightly than `level`."""

    operand: Operand
    level: Level = Level.ANY

    @property
    def is_operation(self) -> bool:
        return isinstance(self.operand, Code) and self.operand.is_operation


@dataclass(eq=False)
class Code:
    """An expression. Text from the model gets into one only through `literal`."""

    parts: list[str | Slot]
    level: Level = Level.ATOM
    #: False for literals and for pieces of other expressions, which never get a line of their own.
    is_operation: bool = True
    #: The variable that held it before it was inlined.
    variable: Variable | None = None

    @property
    def slots(self) -> list[Slot]:
        return [part for part in self.parts if isinstance(part, Slot)]


Operand: TypeAlias = Code | Variable | Member
Namer: TypeAlias = Callable[[Variable | Member], str]


@dataclass(eq=False)
class Statement:
    """`targets = value`, a bare `value`, or one that starts with a keyword and may have a body."""

    targets: Sequence[Variable] = ()
    value: Slot | None = None
    keyword: str = ""
    body: list[Statement] = field(default_factory=list)


def assign(targets: Variable | Sequence[Variable], value: Any) -> Statement:
    return Statement([targets] if isinstance(targets, Variable) else targets, Slot(literal(value)))


def keyword(word: str, value: Any = None, body: Iterable[Statement] = ()) -> Statement:
    return Statement((), None if value is None else Slot(literal(value)), word, list(body))


def for_loop(target: Variable, items: Operand, body: Iterable[Statement]) -> Statement:
    return Statement([target], Slot(items), "for", list(body))


def raw(text: str, level: Level = Level.ATOM) -> Code:
    """Source text that onnxsmith itself wrote, such as `torch.int64`."""
    return Code([text], level, is_operation=False)


def literal(value: Any) -> Operand:
    """An operand as it is, and any Python value as the expression for it."""
    if isinstance(value, Code | Variable | Member):
        return value
    if isinstance(value, tuple):
        return Code(["(", *_listed(value), ",)" if len(value) == 1 else ")"], is_operation=False)
    if isinstance(value, list):
        return Code(["[", *_listed(value), "]"], is_operation=False)
    if isinstance(value, str):
        return raw(f'"{escape(value)}"')
    assert not isinstance(value, Expr), "a size must be translated first"
    text = repr(value)
    if isinstance(value, float):
        text = text.replace("e+", "e") if math.isfinite(value) else text[:-3] + f"torch.{text[-3:]}"
    return raw(text, Level.SIGN if text.startswith("-") else Level.ATOM)


def escape(text: str) -> str:
    """Printable ASCII that cannot end the string that it stands in."""
    return text.replace('"', "'").encode("unicode_escape").decode("ascii")


def _listed(items: Iterable[Any]) -> list[str | Slot]:
    parts: list[str | Slot] = []
    for item in items:
        parts += [", ", Slot(literal(item))]
    return parts[1:]


def bare_tuple(items: Sequence[Any]) -> Operand:
    """`a, b`, or just `a`."""
    return literal(items[0]) if len(items) == 1 else Code(_listed(items), Level.ANY, False)


def call(function: str | Operand, /, *arguments: Any, **keywords: Any) -> Code:
    """Keywords whose value is None are left out."""
    named = [
        Code([f"{name}=", Slot(literal(value))], is_operation=False)
        for name, value in keywords.items()
        if value is not None
    ]
    head = function if isinstance(function, str) else Slot(function, Level.ATOM)
    return Code([head, "(", *_listed([*arguments, *named]), ")"])


def attribute(x: Operand, name: str) -> Code:
    return Code([Slot(x, Level.ATOM), f".{name}"], is_operation=False)


def method(x: Operand, name: str, /, *arguments: Any, **keywords: Any) -> Code:
    return call(attribute(x, name), *arguments, **keywords)


def infix(left: Any, operator: str, right: Any) -> Code:
    level = _LEVELS[operator]
    tighter = Level(level + 1)
    first = tighter if level == Level.COMPARISON else level
    if Level.BIT_OR <= level <= Level.SHIFT:  # Few readers know how these bind.
        first = tighter = Level.SIGN
    return Code([Slot(literal(left), first), f" {operator} ", Slot(literal(right), tighter)], level)


def prefix(operator: str, x: Operand) -> Code:
    return Code([operator, Slot(x, Level.ATOM)], Level.NOT if operator == "not " else Level.SIGN)


def subscript(x: Operand, items: Sequence[Any]) -> Code:
    """Items are operands, numbers, None, Ellipsis and slices of those."""
    return Code([Slot(x, Level.ATOM), "[", *_listed(map(_index, items)), "]"])


class _Range(Code):
    """`start:stop`, whose colons get spaces around them unless all its bounds are simple."""


def _index(item: Any) -> Any:
    if not isinstance(item, slice):
        return raw("...") if item is ... else item
    parts: list[str | Slot] = []
    for bound in [item.start, item.stop] + ([] if item.step is None else [item.step]):
        parts += [":"] if bound is None else [":", Slot(literal(bound))]
    return _Range(parts[1:], is_operation=False)


def render(operand: Operand, name: Namer, level: Level = Level.ANY) -> str:
    if not isinstance(operand, Code):
        return name(operand)
    pieces = [p if isinstance(p, str) else render(p.operand, name, p.level) for p in operand.parts]
    spaced = isinstance(operand, _Range) and not all(map(_is_simple, operand.slots))
    text = (" " if spaced else "").join(pieces)
    return f"({text})" if operand.level < level else text


def _is_simple(slot: Slot) -> bool:
    x = slot.operand
    if isinstance(x, Code) and x.level == Level.SIGN and x.slots:
        return _is_simple(x.slots[0])
    return isinstance(x, Variable) or (isinstance(x, Code) and not x.slots)


def slots_in(slot: Slot | None) -> Iterator[Slot]:
    """The slot and all that lie within it, from left to right."""
    pending = [] if slot is None else [slot]
    while pending:
        yield (current := pending.pop())
        if isinstance(current.operand, Code):
            pending += current.operand.slots[::-1]


def flatten(statements: Iterable[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        yield from flatten(statement.body)


def operands(statements: Iterable[Statement]) -> Iterator[Operand]:
    return (slot.operand for s in flatten(statements) for slot in slots_in(s.value))


def reads(statements: Iterable[Statement]) -> list[Variable]:
    """Once for each mention."""
    return [x for x in operands(statements) if isinstance(x, Variable)]


def writes(statements: Iterable[Statement]) -> list[Variable]:
    return [target for statement in flatten(statements) for target in statement.targets]


def free_variables(statements: Sequence[Statement]) -> list[Variable]:
    written = set(writes(statements))
    return [x for x in dict.fromkeys(reads(statements)) if x not in written]
