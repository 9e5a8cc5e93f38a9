"""Symbolic dimensions, computed in the graph from the shapes of values."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from onnxsmith.core.dtypes import INT64
from onnxsmith.errors import UnsupportedError
from onnxsmith.shapes import Dim, bounds, symbol_name
from onnxsmith.shapes.dims import Atom
from onnxsmith.targets.onnx.pending import Value

if TYPE_CHECKING:
    from onnxsmith.targets.onnx.writer import Writer


class Sizes:
    """Each dimension is an int64 vector of one element, so that shapes are concatenations."""

    def __init__(self, write: Writer, outer: Sizes | None = None) -> None:
        self._write = write
        #: A symbol -> the value that has it as the size of an axis; or itself, with None.
        self._sources: dict[str, tuple[Value, int | None]] = dict(outer._sources) if outer else {}

    @classmethod
    def of(cls, write: Writer, values: Sequence[Value]) -> Sizes:
        """Reads each symbol from the first of these values that has it as a size."""
        sizes = cls(write)
        for value in reversed(values):
            for axis, dim in enumerate(value.shape or ()):
                if name := symbol_name(dim):
                    sizes.bind(name, value, axis)
        return sizes

    @property
    def names(self) -> set[str]:
        return set(self._sources)

    def bind(self, name: str, value: Value, axis: int | None = None) -> None:
        self._sources[name] = value, axis

    def scalar(self, dim: Dim) -> Value:
        if isinstance(dim, int):
            return self._write.constant(np.array(dim, INT64))
        return self._write("Squeeze", self.vector([dim]), [0])

    def vector(self, dims: Sequence[Dim]) -> Value:
        parts: list[Value] = []
        for fixed, group in groupby(dims, lambda dim: isinstance(dim, int)):
            run = list(group)
            parts += [self._write("Identity", run)] if fixed else map(self._polynomial, run)
        if len(parts) > 1:
            parts = [self._write("Concat", *parts, axis=0)]
        result = parts[0] if parts else self._write("Identity", [])
        result.shape = (len(dims),)
        return result

    def _polynomial(self, dim: Dim) -> Value:
        write, total = self._write, None
        if isinstance(dim, int):
            return write("Identity", [dim])
        for monomial, factor in sorted(dim.terms.items(), key=lambda term: term[1] < 0):
            subtract = factor < 0 and total is not None
            factors = [self._atom(atom) for atom in monomial]
            if (number := -factor if subtract else factor) != 1 or not factors:
                factors.append(write("Identity", [number]))
            term = reduce(lambda a, b: write("Mul", a, b), factors)
            total = term if total is None else write("Sub" if subtract else "Add", total, term)
        assert total is not None
        total.shape = (1,)
        return total

    def _atom(self, atom: Atom) -> Value:
        write = self._write
        if atom.kind == "symbol":
            if atom.name not in self._sources:
                raise UnsupportedError(f"no tensor at hand has the size {atom.name}")
            value, axis = self._sources[atom.name]
            if axis is None:
                return value
            shape = write("Shape", value)
            shape.shape = value.shape and (len(value.shape),)
            return write("Gather", shape, [axis])
        if atom.kind == "floordiv":
            return self._floor_divide(*atom.args)
        args = list(map(self._polynomial, atom.args))
        if atom.kind == "broadcast":
            return write("Mul", self._extreme("Max", *args), self._extreme("Min", *args, 1))
        return self._extreme(atom.kind.title(), *args)

    def _extreme(self, op_type: str, *operands: Value | int) -> Value:
        write = self._write

        def of_two(a: Value | int, b: Value | int) -> Value:
            try:
                return write(op_type, a, b)
            except UnsupportedError:  # Sizes are far too small for this to overflow.
                gap = write("Abs", write("Sub", a, b))
                twice = write("Add" if op_type == "Max" else "Sub", write("Add", a, b), gap)
                return write("Div", twice, 2)

        result = reduce(of_two, operands)
        assert isinstance(result, Value)
        return result

    def _floor_divide(self, dividend: Dim, divisor: Dim) -> Value:
        """Div rounds toward zero, and fails on a divisor of 0, for which a dimension is 0."""
        write, a, b = self._write, self._polynomial(dividend), self._polynomial(divisor)
        low, high = bounds(divisor)
        if low <= 0 <= high:
            nonzero = self._extreme("Min", write("Abs", b), 1)
            a, b = write("Mul", a, nonzero), write("Add", b, write("Sub", 1, nonzero))
        quotient = write("Div", a, b)
        if low >= 0 and bounds(dividend)[0] >= 0:
            return quotient
        rest = write("Sub", a, write("Mul", quotient, b))
        rest = rest if low >= 0 else write("Mul", rest, b)
        return write("Add", quotient, self._extreme("Max", self._extreme("Min", rest, 0), -1))
