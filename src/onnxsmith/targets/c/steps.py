"""A model as a list of steps over buffers: what lowering makes and the writer prints."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from onnxsmith.core.graph import Origin, Requirement
from onnxsmith.shapes import Dim, Shape
from onnxsmith.targets.c.terms import Buffer, Term, View, walk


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

    #: "map", "scatter", or along `axes`: "reduce", "argreduce", "cumulative".
    kind: str
    shape: Shape
    target: Term
    value: Term
    combine: str | None = None
    axes: tuple[int, ...] = ()

    def buffers(self) -> Iterator[Buffer]:
        return _buffers(self.target, self.value)


@dataclass
class Epilogue:
    """See `epilogue.h`."""

    bias: View | None = None
    residual: View | None = None
    low: float | None = None
    high: float | None = None
    rest: Loop | None = None
    #: Whether `rest` is all there is, and reads the term "sums" from the kernel's own stack.
    staged: bool = False


@dataclass(eq=False)
class Call(Step):
    """A hand-written kernel: `smith_FUNCTION(context, &(smith_STRUCT_call){FIELDS})`."""

    function: str
    #: The kernel's file in `kernels/`, less its suffix.
    source: str
    struct: str
    #: Views, dimensions, floats, booleans, names of constants, tuples, nested fields and calls.
    fields: dict[str, object]
    flops: Dim = 0
    #: For a kernel that takes one. Its field "out" is then a dense matrix of this many columns.
    epilogue: Epilogue | None = None
    columns: Dim = 0

    @property
    def open_result(self) -> View | None:
        """The result, if more work can still be added to the epilogue."""
        if self.epilogue is None:
            return None
        if rest := self.epilogue.rest:
            return rest.target.view if rest.value.op == "sums" else None
        out = self.fields["out"]
        return out if isinstance(out, View) else None

    @property
    def parts(self) -> list[Call]:
        """The calls among its fields."""
        return [value for value in self.fields.values() if isinstance(value, Call)]

    def views(self) -> Iterator[View]:
        """What the kernel itself reads or writes."""
        epilogue = self.epilogue or Epilogue()
        values = (*self.fields.values(), epilogue.bias, epilogue.residual)
        yield from (value for value in values if isinstance(value, View))
        for part in self.parts:
            yield from part.views()

    def loops(self) -> Iterator[Loop]:
        """The generated code that it calls."""
        return (c.epilogue.rest for c in (self, *self.parts) if c.epilogue and c.epilogue.rest)

    def buffers(self) -> Iterator[Buffer]:
        yield from (view.buffer for view in self.views())
        for loop in self.loops():
            yield from loop.buffers()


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
