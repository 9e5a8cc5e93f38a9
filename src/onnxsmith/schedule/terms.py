"""A tensor as a formula for one of its elements, which is what makes fusion simple.

Each leaf has a layout over the tensor's shape. A view of the tensor changes those layouts, and an
elementwise operation joins formulas. Nothing is computed until a loop stores a formula.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from onnxsmith.core.dtypes import INT64, DType
from onnxsmith.shapes import Dim, Layout, Shape, product, typical

#: The most terms that fusion gathers in one formula, which bounds a compiler's time.
LONGEST_FORMULA = 160


@dataclass(eq=False)
class Buffer:
    """Flat storage. Where it lies is decided by `memory`, unless its role says."""

    dtype: DType
    #: The sizes whose product is the number of elements.
    extents: Shape
    #: "temporary", "input", "output", "weight", "variable" for one that is written repeatedly, or
    #: "state" for one that outlives the call.
    role: str = "temporary"
    #: The position of an input or an output; the byte offset of a weight, or of its address.
    index: int = 0
    #: For a target with a device: whether it holds sizes that never go there.
    on_host: bool = False

    @property
    def count(self) -> Dim:
        return product(self.extents)


@dataclass(frozen=True, eq=False)
class Term:
    """`op` is an elementwise primitive, or one of these:

    load        reads `buffer` through `layout`; `args` are further indices, with `detail` strides
    masked      a load where all of `args[1:]` hold, and `args[0]` elsewhere
    inside      whether the address that `layout` gives is at least 0 and less than `detail`
    reduce      `args[0]` combined by `detail` along the axes of the loop
    position    the address that `layout` gives, as a number: iota, and sizes
    literal     the number `detail`
    index       `args[0]` counted from the front and checked; `detail` is (size, message)
    same        `args[0]`, unrounded, between float32 and half precision
    sums        a kernel's own result, in its epilogue
    operand     what a kernel reads, in its prologue
    any other   a function of the target's own
    """

    op: str
    dtype: DType
    args: tuple[Term, ...] = ()
    layout: Layout | None = None
    buffer: Buffer | None = None
    detail: Any = None

    @property
    def view(self) -> View | None:
        """Where the elements lie, if they already lie somewhere."""
        if self.buffer is None or self.layout is None or self.args:
            return None
        return View(self.buffer, self.layout)


@dataclass(frozen=True)
class View:
    buffer: Buffer
    layout: Layout

    def load(self, dtype: DType | None = None) -> Term:
        """`dtype` is the value's type: a narrow float may be stored as float32."""
        return Term("load", dtype or self.buffer.dtype, (), self.layout, self.buffer)

    @property
    def pitch(self) -> Dim | None:
        """From each row to the next, if that is always as far and the last axis is dense."""
        *outer, columns = self.layout.shape
        matrix = self.layout.reshape((product(outer), columns))
        if matrix is None or (columns != 1 and matrix.strides[1] != 1):
            return None
        return columns if matrix.shape[0] == 1 else matrix.strides[0]

    @property
    def is_whole(self) -> bool:
        """Whether it is all of its buffer, in row-major order."""
        layout = self.layout
        return layout.is_contiguous and (layout.offset, product(layout.shape)) == (
            0,
            self.buffer.count,
        )


def position(layout: Layout) -> Term:
    return Term("position", INT64, layout=layout)


def number(value: Dim, shape: Shape = ()) -> Term:
    """An int64 tensor with this value everywhere."""
    return position(Layout(shape, (0,) * len(shape), value))


def walk(*roots: Term) -> list[Term]:
    """Every distinct term, operands first."""
    order: dict[Term, None] = {}

    def visit(term: Term) -> None:
        if term not in order:
            for arg in term.args:
                visit(arg)
            order[term] = None

    for root in roots:
        visit(root)
    return list(order)


def layouts(*roots: Term) -> list[Layout]:
    return [term.layout for term in walk(*roots) if term.layout is not None]


def rebuild(root: Term, change: Callable[[Term], Term]) -> Term:
    """Offer each term, its operands already rebuilt, to `change`."""
    copies: dict[Term, Term] = {}
    for term in walk(root):
        args = tuple(copies[arg] for arg in term.args)
        copies[term] = change(term if args == term.args else replace(term, args=args))
    return copies[root]


def inlined(root: Term, buffer: Buffer, formula: Term) -> Term:
    """With the formula in place of each load of the buffer."""

    def change(term: Term) -> Term:
        if term.buffer is not buffer:
            return term
        return formula if term.dtype == formula.dtype else Term("same", term.dtype, (formula,))

    return rebuild(root, change)


def deduplicated(root: Term) -> Term:
    """With one term for all that are alike."""
    known: dict[object, Term] = {}
    return rebuild(
        root,
        lambda t: known.setdefault((t.op, t.dtype, t.args, t.layout, t.buffer, repr(t.detail)), t),
    )


def viewed(root: Term, change: Callable[[Layout], Layout]) -> Term:
    return rebuild(root, lambda t: t if t.layout is None else replace(t, layout=change(t.layout)))


def reshaped(root: Term, shape: Shape) -> Term | None:
    """None if some leaf would have to be copied."""
    changed = {}
    for old in layouts(root):
        if (new := old.reshape(shape)) is None:
            return None
        changed[old] = new
    return viewed(root, changed.__getitem__)


def storage_order(layout: Layout) -> list[int]:
    """The axes from outermost to innermost. Those that do not move keep their places."""
    moving = [axis for axis, size in enumerate(layout.shape) if size != 1]
    ordered = iter(sorted(moving, key=lambda axis: -abs(typical(layout.strides[axis]))))
    return [next(ordered) if axis in moving else axis for axis in range(len(layout.shape))]


def preferred_order(roots: Iterable[Term], rank: int) -> list[int]:
    """The order in which to walk a formula: that of an operand that is as large as the result.

    This is all that keeps a convolutional network channels-last from end to end.
    """
    loads = [View(term.buffer, _as_strided(term)) for term in walk(*roots) if term.buffer]
    full = [
        view
        for view in loads
        if all(n == 1 or s != 0 for n, s in zip(view.layout.shape, view.layout.strides))
    ]

    def merit(view: View) -> tuple[int, bool]:
        return sum(size != 1 for size in view.layout.shape), view.buffer.role == "temporary"

    return storage_order(max(full, key=merit).layout) if full else list(range(rank))


def _moving(layout: Layout) -> set[int]:
    return {
        axis for axis, size in enumerate(layout.shape) if size != 1 and layout.strides[axis] != 0
    }


def _as_strided(load: Term) -> Layout:
    """Its layout, if each index were to count along the axes on which it depends."""
    assert load.layout is not None
    strides = list(load.layout.strides)
    for index, stride in zip(load.args, load.detail or ()):  # A masked load has no `detail`.
        for axis in set().union(*map(_moving, layouts(index))):
            strides[axis] = stride if strides[axis] == 0 else strides[axis]
    return replace(load.layout, strides=tuple(strides))
