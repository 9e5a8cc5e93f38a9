"""Einsum, as a chain of matrix products."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.tensor import Tensor, broadcast_shape
from onnxsmith.errors import ModelError, ShapeError
from onnxsmith.operators.registry import operator
from onnxsmith.shapes import Dim

_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
_EQUATION = re.compile(rf"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?")
#: Stands for every symbolic size when the order of the products is chosen.
_TYPICAL_SIZE = 64


@dataclass(frozen=True, eq=False)
class _Term:
    """A tensor with one character for each axis."""

    tensor: Tensor
    labels: str

    @property
    def sizes(self) -> dict[str, Dim]:
        return dict(zip(self.labels, self.tensor.shape))

    def arranged(self, labels: str) -> Tensor:
        """The axes in this order, with size 1 for the labels that the term lacks."""
        order = [self.labels.index(label) for label in labels if label in self.labels]
        return self.tensor.transpose(order).reshape([self.sizes.get(label, 1) for label in labels])

    def keeping(self, labels: str) -> _Term:
        """Summed over all other axes."""
        gone = [axis for axis, label in enumerate(self.labels) if label not in labels]
        return _Term(ops.sum(self.tensor, gone), _among(self.labels, labels))


@operator("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    inputs, output = _parse(equation, [x.rank for x in operands])
    terms = [_diagonals(_Term(*pair)) for pair in zip(operands, inputs)]

    def wanted(*joined: _Term) -> str:
        return output + "".join(term.labels for term in terms if term not in joined)

    def result_size(pair: tuple[_Term, _Term]) -> int:
        sizes = pair[0].sizes | pair[1].sizes
        size = shapes.product(sizes[label] for label in sizes if label in wanted(*pair))
        return shapes.evaluate(size, dict.fromkeys(shapes.symbols_of([size]), _TYPICAL_SIZE))

    terms = [term.keeping(wanted(term)) for term in terms]
    while len(terms) > 1:
        a, b = min(itertools.combinations(terms, 2), key=result_size)
        terms = [_contract(a, b, wanted(a, b)), *(term for term in terms if term not in (a, b))]
    return terms[0].arranged(output)


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with the ellipsis spelt out."""
    if not (match := _EQUATION.fullmatch(equation.replace(" ", ""))):
        raise ModelError(f"{equation!r} is not an Einsum equation")
    terms, output = match[1].split(","), match[2]
    if len(terms) != len(ranks):
        raise ModelError(f"{equation!r} has {len(terms)} terms for {len(ranks)} inputs")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks)]
    for term, rank, count in zip(terms, ranks, hidden):
        if count < 0 or (count and "..." not in term):
            raise ShapeError(f"the term {term!r} does not suit an input of rank {rank}")
    counts = Counter("".join(terms).replace(".", ""))
    if output is None:
        output = "..." + "".join(sorted(label for label in counts if counts[label] == 1))
    named = output.replace("...", "")
    if len(set(named)) < len(named) or not counts.keys() >= set(named):
        raise ModelError(f"the output of {equation!r} repeats a label or has one of its own")
    dots = "".join(chr(0x100 + index) for index in range(max(hidden)))
    inputs = [term.replace("...", dots[len(dots) - count :]) for term, count in zip(terms, hidden)]
    return inputs, output.replace("...", dots)


def _diagonals(term: _Term) -> _Term:
    """Make one axis of those that share a label."""
    for label, count in Counter(term.labels).items():
        if count > 1:
            order = sorted(range(len(term.labels)), key=lambda axis: term.labels[axis] != label)
            x = term.tensor.transpose(order)
            size = ops.common_dim(x.shape[:count], f"the axes labelled {label!r} differ in size")
            diagonal = ops.gather(x, *[ops.iota(size)] * count)
            term = _Term(diagonal, label + term.labels.replace(label, ""))
    return term


def _contract(a: _Term, b: _Term, wanted: str) -> _Term:
    shared = _among(a.labels, b.labels)
    batch, inner = _among(shared, wanted), _outside(shared, wanted)
    rows, columns = _outside(a.labels, shared), _outside(b.labels, shared)
    labels = batch + rows + columns
    if not inner:
        return _Term(a.arranged(labels) * b.arranged(labels), labels)
    sizes = a.sizes | b.sizes
    sizes |= {label: broadcast_shape((a.sizes[label],), (b.sizes[label],))[0] for label in shared}

    def matrices(term: _Term, *groups: str) -> Tensor:
        """One axis for each group of labels."""
        order = "".join(groups)
        x = term.arranged(order).broadcast_to([sizes[label] for label in order])
        return x.reshape([shapes.product(sizes[label] for label in group) for group in groups])

    product = matrices(a, *batch, rows, inner) @ matrices(b, *batch, inner, columns)
    return _Term(product.reshape([sizes[label] for label in labels]), labels)


def _among(labels: str, others: str) -> str:
    return "".join(label for label in labels if label in others)


def _outside(labels: str, others: str) -> str:
    return "".join(label for label in labels if label not in others)
