"""Primitives in terms of other primitives, for opsets that lack the operator.

Each function takes the node and its inputs, and raises `UnsupportedError` if it has nothing better.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.composites import conv, pool
from onnxsmith.core.control import Step, loop
from onnxsmith.core.dtypes import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT64,
    is_float,
    is_integer,
    is_signed,
    limits,
)
from onnxsmith.core.graph import Node
from onnxsmith.core.primitives import VIEWS, identity
from onnxsmith.core.tensor import Tensor, elementwise
from onnxsmith.errors import UnsupportedError
from onnxsmith.shapes import Dim, bounds, product

SUBSTITUTES: dict[str, Callable[..., Tensor]] = {}

#: Past this many elements, a table of every update against every row gives way to a loop.
_TABLE_LIMIT = 2**22


def _substitute(*names: str) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    def register(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        SUBSTITUTES.update(dict.fromkeys(names, function))
        return function

    return register


def _only_if(condition: bool) -> None:
    if not condition:
        raise UnsupportedError("there is no substitute")


# Comparing and choosing.


@_substitute("isnan")
def _isnan(node: Node, x: Tensor) -> Tensor:
    return ~((x < math.inf) | (x > -math.inf))


@_substitute("lt")
def _less(node: Node, a: Tensor, b: Tensor) -> Tensor:
    """The difference in float64 has the right sign, if it is taken in halves."""
    _only_if(a.dtype == INT64)
    odd = (a - a / 2 * 2) - (b - b / 2 * 2)
    return (a / 2 - b / 2).cast(FLOAT64) * 2 + odd.cast(FLOAT64) < 0


@_substitute("le")
def _at_most(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return (a < b) | (a == b) if is_float(a.dtype) else ~(b < a)


@_substitute("eq")
def _equal(node: Node, a: Tensor, b: Tensor) -> Tensor:
    _only_if(not a.dtype.hasobject)
    apart = (a < b) | (b < a)
    return ~(apart | ops.isnan(a) | ops.isnan(b)) if is_float(a.dtype) else ~apart


@_substitute("min", "max")
def _extreme(node: Node, a: Tensor, b: Tensor) -> Tensor:
    first = a < b if node.op == "min" else b < a
    return ops.where(first | ops.isnan(a) if is_float(a.dtype) else first, a, b)


@_substitute("where")
def _where(node: Node, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == BOOL:
        return (condition & a) | (~condition & b)
    if is_integer(a.dtype):
        return b + condition.cast(a.dtype) * (a - b)
    # Multiplying by 0 would not get rid of a NaN or an infinity.
    both = ops.concat([b.reshape([b.size]), a.reshape([a.size])])
    return ops.gather(both, ops.iota(a.size).reshape(a.shape) + condition.cast(INT64) * a.size)


@_substitute("sign")
def _sign(node: Node, x: Tensor) -> Tensor:
    if is_float(x.dtype):
        return ops.where(x > 0, 1.0, ops.where(x < 0, -1.0, x))
    return (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


@_substitute("neg")
def _negative(node: Node, x: Tensor) -> Tensor:
    return x * -1 if is_float(x.dtype) else 0 - x


@_substitute("abs")
def _absolute(node: Node, x: Tensor) -> Tensor:
    return ops.maximum(x, -x) if is_signed(x.dtype) else x


# Real functions.


@_substitute("ceil")
def _ceil(node: Node, x: Tensor) -> Tensor:
    return -ops.floor(-x)


@_substitute("round")
def _round(node: Node, x: Tensor) -> Tensor:
    below = ops.floor(x)
    rest, odd = x - below, below - 2 * ops.floor(below * 0.5) > 0.5
    return below + ((rest > 0.5) | (odd & ~(rest < 0.5))).cast(x.dtype)


@_substitute("sqrt")
def _sqrt(node: Node, x: Tensor) -> Tensor:
    return x**0.5


@_substitute("sigmoid")
def _sigmoid(node: Node, x: Tensor) -> Tensor:
    return 1 / (1 + ops.exp(-x))


@_substitute("log1p")
def _log1p(node: Node, x: Tensor) -> Tensor:
    """The ratio of `x` to what is left of it in `1 + x` undoes the rounding."""
    kept = (1 + x) - 1
    corrected = ops.log(1 + x) * ops.where(abs(x) < 1, x / kept, 1.0)
    return ops.where(abs(kept) > 0, corrected, x)


@_substitute("expm1")
def _expm1(node: Node, x: Tensor) -> Tensor:
    grown = ops.exp(x)
    corrected = ops.where(abs(grown - 1) > 0, (grown - 1) * (x / ops.log(grown)), x)
    return ops.where(abs(x) < 0.5, corrected, grown - 1)


@_substitute("tanh")
def _tanh(node: Node, x: Tensor) -> Tensor:
    shrunk = ops.expm1(-2 * abs(x))
    return ops.sign(x) * -shrunk / (shrunk + 2)


@_substitute("tan")
def _tan(node: Node, x: Tensor) -> Tensor:
    return ops.sin(x) / ops.cos(x)


@_substitute("sinh")
def _sinh(node: Node, x: Tensor) -> Tensor:
    return ops.tanh(x) * elementwise("cosh", x)


@_substitute("cosh")
def _cosh(node: Node, x: Tensor) -> Tensor:
    root = ops.exp(abs(x) * 0.5)  # The whole exponential would overflow too early.
    return 0.5 * root * root + 0.5 / (root * root)


@_substitute("asinh")
def _asinh(node: Node, x: Tensor) -> Tensor:
    size = abs(x)
    near = ops.log1p(size + size * size / (1 + ops.sqrt(1 + size * size)))
    return ops.sign(x) * ops.where(size > 1e9, ops.log(size) + math.log(2), near)


@_substitute("acosh")
def _acosh(node: Node, x: Tensor) -> Tensor:
    near = ops.log1p(x - 1 + ops.sqrt(x - 1) * ops.sqrt(x + 1))
    return ops.where(x > 1e9, ops.log(x) + math.log(2), near)


@_substitute("atanh")
def _atanh(node: Node, x: Tensor) -> Tensor:
    return 0.5 * (ops.log1p(x) - ops.log1p(-x))


@_substitute("erf")
def _erf(node: Node, x: Tensor) -> Tensor:
    """Abramowitz and Stegun's 7.1.26 is within 1.5e-7, which float64 would notice."""
    _only_if(x.dtype != FLOAT64)
    t = 1 / (1 + 0.3275911 * abs(x))
    series = t * 1.061405429
    for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series = t * (series + coefficient)
    size = 1 - series * ops.exp(-(x * x))
    return ops.clamp(x * 1e30, -1, 1) * size


# Integers.


@_substitute("rem")
def _remainder(node: Node, a: Tensor, b: Tensor) -> Tensor:
    _only_if(is_integer(a.dtype))
    return a - a / b * b


@_substitute("mod")
def _modulus(node: Node, a: Tensor, b: Tensor) -> Tensor:
    rest = elementwise("rem", a, b)
    moved = ops.where(((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)), rest + b, rest)
    return ops.where(rest == 0, 0 * ops.sign(b), moved) if is_float(a.dtype) else moved


@_substitute("pow")
def _power(node: Node, a: Tensor, b: Tensor) -> Tensor:
    """By squaring. Past the type's width, only a base of 0, 1 or -1 does not overflow."""
    _only_if(is_integer(a.dtype))
    if b.is_constant and (exponents := np.unique(b.value())).size == 1 and 0 < exponents[0] <= 8:
        return reduce(Tensor.__mul__, [a] * int(exponents[0]))
    count, bits = abs(b), (8 * a.dtype.itemsize - 1).bit_length()
    count = ops.where(count < 2**bits, count, 2**bits - 2 + (count - count / 2 * 2))
    result, square = ops.full(a.shape, 1, a.dtype), a
    for _ in range(bits):
        result = result * (1 + (count - count / 2 * 2) * (square - 1))
        count, square = count / 2, square * square
    return ops.where((b < 0) & (abs(a) > 1), 0, result)


@_substitute("not")
def _complement(node: Node, x: Tensor) -> Tensor:
    _only_if(x.dtype != BOOL)
    return (-1 if is_signed(x.dtype) else limits(x.dtype)[1]) - x


@_substitute("and", "or", "xor")
def _bitwise(node: Node, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == BOOL:
        _only_if(node.op != "and")
        return ~(~a & ~b) if node.op == "or" else (a & ~b) | (~a & b)
    width = min(8 * a.dtype.itemsize, 63)
    powers = ops.constant(2 ** np.arange(width), INT64)
    x, y = a.cast(INT64), b.cast(INT64)

    def taken_apart(number: Tensor) -> tuple[Tensor, Tensor]:
        sign = (number < 0).cast(INT64)
        shifted = (number - sign * -(2**63))[..., None] / powers
        return sign, shifted - shifted / 2 * 2

    (x_sign, x_bits), (y_sign, y_bits) = taken_apart(x), taken_apart(y)
    both = (x_bits * y_bits) @ powers + x_sign * y_sign * -(2**63)
    return {"and": both, "or": x + y - both, "xor": x + y - 2 * both}[node.op].cast(a.dtype)


@_substitute("shl", "shr")
def _shift(node: Node, a: Tensor, b: Tensor) -> Tensor:
    _only_if(a.dtype != UINT64 or node.op == "shl")
    x, count = a.cast(INT64), b.cast(INT64)
    inside = (count >= 0) & (count < min(8 * a.dtype.itemsize, 64 - (node.op == "shr")))
    powers = ops.constant((np.uint64(1) << np.arange(64, dtype=UINT64)).astype(INT64))
    factor, kept = ops.gather(powers, count * inside.cast(INT64)), inside.cast(INT64)
    if node.op == "shl":
        return (x * factor * kept).cast(a.dtype)
    negative = (x < 0).cast(INT64)
    return ((x + negative) / factor * kept - negative).cast(a.dtype)


@_substitute("bitcast")
def _float_from_bits(node: Node, x: Tensor) -> Tensor:
    _only_if(is_integer(x.dtype) and node.dtype in (FLOAT16, FLOAT32))
    info, width = np.finfo(node.dtype), 8 * x.dtype.itemsize
    bits = x.cast(INT64) + (x.cast(INT64) < 0).cast(INT64) * 2**width
    head = bits / 2**info.nmant
    fraction = (bits - head * 2**info.nmant).cast(FLOAT64)
    # For each sign and exponent: the value without a fraction, and what the last bit is worth.
    exponents = np.arange(2**info.nexp)
    worth = 2.0 ** (np.maximum(exponents, 1) + info.minexp - 1 - info.nmant)
    base = np.where(exponents > 0, worth * 2**info.nmant, 0)
    base[-1] = np.inf
    start, unit = (ops.gather(ops.constant([*table, *-table]), head) for table in (base, worth))
    number = ops.where((abs(start) == math.inf) & (fraction > 0), math.nan, start + fraction * unit)
    return number.cast(node.dtype)


# Positions.


@_substitute("iota")
def _iota(node: Node) -> Tensor:
    return loop(lambda step, _: Step([], [step]), [], trips=node.params["size"])[1][0]


@_substitute("slice")
def _slice(node: Node, x: Tensor) -> Tensor:
    rows = zip(node.params["starts"], node.params["steps"], node.shape)
    for axis, (start, step, count) in enumerate(rows):
        if (start, step, count) != (0, 1, x.shape[axis]):
            x = ops.gather(x, ops.iota(count) * step + start, axis=axis)
    return x


@_substitute("pad")
def _pad(node: Node, x: Tensor, fill: Tensor) -> Tensor:
    for axis, counts in enumerate(zip(node.params["before"], node.params["after"])):
        before, after = (
            fill.broadcast_to([*x.shape[:axis], n, *x.shape[axis + 1 :]]) for n in counts
        )
        x = ops.concat([before, x, after], axis)
    return x


def _is_natural(node: Node, depth: int = 12) -> bool:
    """Whether no element can be negative."""
    if node.op == "constant":
        return bool((node.params["value"].array >= 0).all())
    if node.op == "sizes":
        return all(bounds(dim)[0] >= 0 for dim in node.params["values"])
    if node.op in ("iota", "argsort", "argreduce", "nonzero"):
        return True
    inner = (depth > 0 and _is_natural(source, depth - 1) for source in node.inputs)
    if node.op in ("add", "mul", "div", "min", "concat", *VIEWS):
        return all(inner)
    return node.op == "max" and any(inner)


def _offsets(
    nodes: tuple[Node, ...], indices: tuple[Tensor, ...], sizes: tuple[Dim, ...]
) -> Tensor:
    """One index into the axes taken as one."""
    offset = None
    for node, index, size in zip(nodes, indices, sizes):
        if not _is_natural(node):
            index = index + (index < 0).cast(INT64) * size
        offset = index if offset is None else offset * size + index
    assert offset is not None
    return offset


@_substitute("gather")
def _gather(node: Node, x: Tensor, *indices: Tensor) -> Tensor:
    _only_if(len(indices) > 1)
    first, last = node.params["axis"], node.params["axis"] + len(indices)
    offsets = _offsets(node.inputs[1:], indices, x.shape[first:last])
    merged = x.reshape([*x.shape[:first], product(x.shape[first:last]), *x.shape[last:]])
    return ops.gather(merged, offsets, axis=first)


@_substitute("scatter")
def _scatter(node: Node, x: Tensor, updates: Tensor, *indices: Tensor) -> Tensor:
    combine, depth = node.params["combine"], len(indices)
    rows, width, count = product(x.shape[:depth]), product(x.shape[depth:]), indices[0].size
    offsets = _offsets(node.inputs[2:], indices, x.shape).reshape([count])
    table, updates = x.reshape([rows, width]), updates.reshape([count, width])
    places = ops.iota(rows)[:, None]
    if not isinstance(size := rows * count * width, int) or not 0 < size <= _TABLE_LIMIT:

        def write_one(step: Tensor, state: list[Tensor]) -> Step:
            update = ops.gather(updates, step)
            update = elementwise(combine, state[0], update) if combine else update
            return Step([ops.where(places == ops.gather(offsets, step), update, state[0])])

        return loop(write_one, [table], trips=count)[0][0].reshape(x.shape)
    hits = places == offsets
    if combine:
        spread = ops.where(hits[..., None], updates, identity(combine, x.dtype))
        return elementwise(combine, table, ops.reduce(combine, spread, 1)).reshape(x.shape)
    last = ops.max(hits.cast(INT32) * (ops.iota(count) + 1).cast(INT32), 1)
    written = ops.gather(updates, ops.maximum(last - 1, 0))
    return ops.where(last[:, None] > 0, written, table).reshape(x.shape)


@_substitute("nonzero")
def _nonzero(node: Node, flags: Tensor) -> Tensor:
    def look(step: Tensor, state: list[Tensor]) -> Step:
        found = ops.gather(flags, step).cast(INT64).dim(0)
        return Step([ops.concat([state[0], step.broadcast_to([found])])])

    return loop(look, [ops.constant([], INT64)], trips=flags.size)[0][0]


# Along axes.


@_substitute("cumulative")
def _cumulative(node: Node, x: Tensor) -> Tensor:
    """Each round combines every element with the one that is twice as far back as before."""
    axis, combine = node.params["axis"], node.params["combine"]
    size, positions = x.shape[axis], ops.positions(x.shape, axis)

    def round(x: Tensor, distance: Tensor | int) -> Tensor:
        earlier = ops.gather(x, ops.maximum(ops.iota(size) - distance, 0), axis=axis)
        return ops.where(positions < distance, x, elementwise(combine, earlier, x))

    if isinstance(size, int):
        return reduce(round, [2**k for k in range(max(size - 1, 0).bit_length())], x)

    def step(_: Tensor, state: list[Tensor]) -> Step:
        return Step([round(*state), state[1] * 2], proceed=state[1] * 2 < size)

    return loop(step, [x, ops.constant(1, INT64)])[0][0]


@_substitute("reduce")
def _reduce(node: Node, x: Tensor) -> Tensor:
    """Small integers have no reductions of their own."""
    combine, axes = node.params["combine"], node.params["axes"]
    _only_if(not is_float(x.dtype) and x.dtype.itemsize < 4)
    result = ops.reduce(combine, x.cast(INT32), axes, keepdims=True)
    return (ops.clamp(result, *limits(x.dtype)) if combine in ("min", "max") else result).cast(
        x.dtype
    )


@_substitute("matmul")
def _matmul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return ops.sum(a[..., None] * b[..., None, :, :], -2)


@_substitute("conv", "pool")
def _padded_first(node: Node, x: Tensor, *weights: Tensor) -> Tensor:
    """For pads that an attribute cannot hold."""
    before, after = node.params["before"], node.params["after"]
    _only_if(any(pad != 0 for pad in (*before, *after)))
    fill = identity(node.params.get("combine", "add"), x.dtype)
    padded = ops.pad(x, [0, 0, *before], [0, 0, *after], fill)
    params = {**node.params, "before": (0,) * len(before), "after": (0,) * len(after)}
    return conv(padded, *weights, **params) if weights else pool(padded, **params)
