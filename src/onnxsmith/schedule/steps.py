"""A model as a list of steps over buffers: what lowering makes and the writer prints."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass
from typing import ClassVar

from onnxsmith.core.graph import Origin, Requirement
from onnxsmith.schedule.terms import Buffer, Term, View, walk
from onnxsmith.shapes import Dim, Layout, Shape, product


@dataclass(eq=False, kw_only=True)
class Step:
    origins: tuple[Origin, ...] = ()
    #: The buffers that come into being just before it.
    allocates: list[Buffer] = field(default_factory=list)

    def buffers(self) -> Iterator[Buffer]:
        """All that the step itself reads or writes."""
        return iter(())

    def blocks(self) -> Sequence[list[Step]]:
        return ()

    def binds(self) -> Iterable[str]:
        """The symbols that the step itself gives new values."""
        return ()


def _buffers(*terms: Term) -> Iterator[Buffer]:
    return (term.buffer for term in walk(*terms) if term.buffer is not None)


@dataclass(eq=False)
class Loop(Step):
    """Generated loops over `shape`, which compute `value` and write it to the load `target`."""

    #: "map" writes every element, and "reduce" one for each row: the terms "reduce" go along
    #: `axes`. "cumulative" writes the running `combine` along them, and "scatter" may combine.
    kind: str
    shape: Shape
    target: Term
    value: Term
    combine: str | None = None
    axes: tuple[int, ...] = ()
    #: Further targets and values, which `joins` adds: for each element, or for each row.
    also: tuple[tuple[Term, Term], ...] = ()

    @property
    def stores(self) -> tuple[tuple[Term, Term], ...]:
        return *self.also, (self.target, self.value)

    @property
    def roots(self) -> list[Term]:
        return [term for store in self.stores for term in store]

    def buffers(self) -> Iterator[Buffer]:
        return _buffers(*self.roots)


@dataclass(eq=False)
class Bundle(Step):
    """Loops that may run side by side. It allocates for all of them."""

    loops: list[Loop]

    def buffers(self) -> Iterator[Buffer]:
        return (buffer for loop in self.loops for buffer in loop.buffers())


@dataclass(frozen=True)
class Arguments:
    """What one kind of kernel takes: views, sizes, numbers, tuples, and records or calls."""

    #: Whether its epilogue may give another type. If not, the sums are first written in place.
    converts: ClassVar[bool] = False
    #: The fields that hold nothing before or after the call.
    scratch_fields: ClassVar[tuple[str, ...]] = ("scratch",)
    #: Whether the rows of its result may lie apart, and perhaps its operand's. See `bands`.
    takes_bands: ClassVar[bool] = False

    @property
    def operand(self) -> View | None:
        """The one whose rows might."""
        return None

    def with_operand(self, band: View) -> Arguments | None:
        return None


@dataclass(frozen=True)
class Argsort(Arguments):
    """The places of the least `count` keys of each row, in order. Equal keys keep theirs."""

    keys: View
    out: View
    scratch: View
    rows: Dim
    columns: Dim
    count: Dim
    key_bytes: int


@dataclass(frozen=True)
class Nonzero(Arguments):
    flags: View
    out: View
    found: View
    count: Dim


@dataclass(eq=False)
class Call(Step):
    """A hand-written kernel, or a library's."""

    function: str
    arguments: Arguments
    flops: Dim = 0
    #: For a kernel whose result is a dense matrix: what becomes of the term "sums", and where it
    #: goes. The last axis is the matrix's columns.
    epilogue: Loop | None = None
    #: What becomes of the term "operand" as the kernel reads it.
    prologue: Term | None = None

    @property
    def result(self) -> View:
        assert self.epilogue and self.epilogue.target.view
        return self.epilogue.target.view

    @property
    def parts(self) -> list[Call]:
        """The calls among its arguments."""
        return [value for value in _leaves(self.arguments) if isinstance(value, Call)]

    def views(self) -> Iterator[View]:
        """Those among its own arguments."""
        return (value for value in _leaves(self.arguments) if isinstance(value, View))

    def loops(self) -> Iterator[Loop]:
        return (call.epilogue for call in (self, *self.parts) if call.epilogue)

    def buffers(self) -> Iterator[Buffer]:
        for call in self, *self.parts:
            yield from (view.buffer for view in call.views())
            yield from call.epilogue.buffers() if call.epilogue else ()
            yield from _buffers(call.prologue) if call.prologue else ()


def plain_epilogue(result: View, bias: View | None = None) -> Loop:
    """Stores a kernel's sums, after adding one number for each column if there is a `bias`."""
    *outer, columns = result.layout.shape
    matrix, value = Layout.dense((product(outer), columns)), Term("sums", result.buffer.dtype)
    if bias:
        spread = View(bias.buffer, Layout(matrix.shape, (0, 1), bias.layout.offset))
        value = Term("add", value.dtype, (value, spread.load()))
    return Loop("map", matrix.shape, View(result.buffer, matrix).load(), value)


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, tuple):
        return (leaf for item in value for leaf in _leaves(item))
    if isinstance(value, Mapping):
        return _leaves(tuple(value.values()))
    if is_dataclass(value) and not isinstance(value, View | Call):
        return _leaves(tuple(vars(value).values()))
    return iter([value])


@dataclass(eq=False)
class Copy(Step):
    """Make `target` hold its first `at` elements and then all of the dense `source`."""

    target: Buffer
    source: View
    at: Dim = 0

    def buffers(self) -> Iterator[Buffer]:
        return iter((self.target, self.source.buffer))


@dataclass(eq=False)
class Reserve(Step):
    """Make room in `target` for this shape. Its first `keep` elements stay."""

    target: Buffer
    shape: Shape
    keep: Dim = 0

    def buffers(self) -> Iterator[Buffer]:
        return iter([self.target])


@dataclass(eq=False)
class Swap(Step):
    """Give `target` the contents of its twin `source`, which loses them. It cannot fail."""

    target: Buffer
    source: Buffer

    def buffers(self) -> Iterator[Buffer]:
        return iter((self.target, self.source))


@dataclass(eq=False)
class Fill(Step):
    target: Buffer
    values: Shape

    def buffers(self) -> Iterator[Buffer]:
        return iter([self.target])


@dataclass(eq=False)
class Assign(Step):
    """Give symbols new values, all at once."""

    values: Mapping[str, Dim]

    def binds(self) -> Iterable[str]:
        return self.values


@dataclass(eq=False)
class Read(Step):
    """Give a symbol the value of a scalar, clamped."""

    symbol: str
    source: View
    limits: tuple[int, int] | None = None

    def binds(self) -> Iterable[str]:
        return (self.symbol,)

    def buffers(self) -> Iterator[Buffer]:
        return iter([self.source.buffer])


@dataclass(eq=False)
class Draw(Step):
    """Give a symbol a new random key."""

    symbol: str
    seed: int | None

    def binds(self) -> Iterable[str]:
        return (self.symbol,)


@dataclass(eq=False)
class Poll(Step):
    """The last moment at which the caller can stop the call."""


@dataclass(eq=False)
class Check(Step):
    requirement: Requirement


@dataclass(eq=False)
class Branch(Step):
    condition: Dim
    then: list[Step]
    otherwise: list[Step]

    def blocks(self) -> Sequence[list[Step]]:
        return self.then, self.otherwise


@dataclass(eq=False)
class Repeat(Step):
    """Run the body while the symbol `proceed` is not 0, counting in the symbol `counter`."""

    counter: str
    trips: Dim | None
    proceed: str
    body: list[Step]

    def binds(self) -> Iterable[str]:
        return (self.counter,)

    def blocks(self) -> Sequence[list[Step]]:
        return (self.body,)


def flatten(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for block in step.blocks():
            yield from flatten(block)


def all_blocks(steps: list[Step]) -> list[list[Step]]:
    return [steps, *(block for step in flatten(steps) for block in step.blocks())]


def count_touches(steps: Sequence[Step]) -> Counter[Buffer]:
    """How many steps read or write each buffer."""
    return Counter(buffer for step in flatten(steps) for buffer in set(step.buffers()))
