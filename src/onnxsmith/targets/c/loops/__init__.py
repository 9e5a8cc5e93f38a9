"""Writes a `Loop` as the body of a C function, in a form that C compilers vectorise.

Every loop is cut the same way (`axes`): `rows` are walked one by one, the axes `along` are
combined, and `columns` is the innermost run. A caller may ask for any block of rows and columns,
which is how threads share a loop and how an epilogue follows its kernel.

Each reduction is one sweep over a row (`sweeps`), and a last one stores the result. `formulas`
writes the statements inside a sweep.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

from onnxsmith.schedule import terms
from onnxsmith.schedule.steps import Loop
from onnxsmith.schedule.terms import Term
from onnxsmith.shapes import Dim, le, product
from onnxsmith.targets.c.loops.axes import Nest
from onnxsmith.targets.c.loops.formulas import Address, Argument, Context, Function
from onnxsmith.targets.c.loops.sweeps import Sweeps
from onnxsmith.targets.c.scalars import ELEMENTARY
from onnxsmith.targets.c.target import Target
from onnxsmith.targets.c.text import indented

__all__ = ["Address", "Argument", "Code", "Context", "write_loop"]

#: As in `runtime.c`, which never divides this many columns between threads.
_COLUMN_BLOCK = 64
#: Cycles for an element, roughly, where they are more than a vectorised addition's.
_COSTS = {"div": 0.7, "sqrt": 0.8, "index": 1, "normal_cdf": 1.5, "sigmoid": 2.5}
_COSTS |= dict.fromkeys(["exp", "tanh", "erf"], 2.0)
_COSTS |= dict.fromkeys(ELEMENTARY, 3.0) | dict.fromkeys(["rem", "mod", "normal"], 20.0)


@dataclass(frozen=True)
class Code:
    """Loops that differ only in their arguments have the same `body`."""

    body: tuple[str, ...]
    arguments: tuple[Argument, ...]
    rows: Dim
    columns: Dim
    cycles: float
    #: How many elements each pair of a row and a column stands for.
    along: Dim


def write_loop(loop: Loop, target: Target, *, as_epilogue: bool = False) -> Code:
    nest = Nest.of_matrix(loop) if as_epilogue else Nest.of(loop)
    has_all_columns = not as_epilogue and le(nest.columns, _COLUMN_BLOCK).holds is True
    function = Function(nest, loop.target)
    row = Sweeps(loop, function, target, has_all_columns).write()
    row[:0] = function.row_indices()
    everything = terms.walk(loop.target, loop.value)
    reads_sums = any(term.op == "sums" for term in everything)
    head = f"for (; row < row_end; row++{', sums += stride' * reads_sums}) {{"
    unused = [] if nest.has_columns and not has_all_columns else ["(void)first, (void)last;"]
    body = _marking_unused([*function.declarations, *unused, head, *indented(row), "}"])
    scattered = sum(
        term.buffer is not None and _is_scattered(term, function) for term in everything
    )
    cycles = round(sum(_COSTS.get(term.op, 0.15) for term in everything) + scattered, 1)
    sizes = product(nest.rows), nest.columns
    return Code(body, tuple(function.arguments), *sizes, cycles, product(nest.along))


def _is_scattered(load: Term, function: Function) -> bool:
    """Whether it takes an instruction for each element."""
    return function.strides(load).get(function.nest.innermost, 1) != 1 or bool(load.detail)


def _marking_unused(body: list[str]) -> tuple[str, ...]:
    """An index into an axis of one element is checked, and then nothing reads it."""
    uses = Counter(re.findall(r"\w+", " ".join(body)))
    declared = (re.match(r" *const \w+ (\w+) = ", line) for line in body)
    return tuple(
        f"{line} (void){name[1]};" if name and uses[name[1]] == 1 else line
        for line, name in zip(body, declared)
    )
