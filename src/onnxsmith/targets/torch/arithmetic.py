"""Elementwise work, reductions and products, with broadcasting and scalars left to torch."""

from __future__ import annotations

from collections.abc import Sequence

from onnxsmith import shapes
from onnxsmith.core.dtypes import BOOL, INT64, is_float
from onnxsmith.core.graph import Node
from onnxsmith.core.primitives import identity
from onnxsmith.passes.patterns import Op, Pattern, number, unbroadcast
from onnxsmith.shapes import Shape
from onnxsmith.targets.torch.dtypes import torch_dtype
from onnxsmith.targets.torch.syntax import (
    Operand,
    attribute,
    call,
    infix,
    method,
    prefix,
    raw,
)
from onnxsmith.targets.torch.translator import Translator, idiom, shortest, translates

_FUNCTIONS = (
    *("abs", "floor", "ceil", "round", "sqrt", "exp", "expm1", "log", "log1p", "erf", "sigmoid"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "isnan"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "mod": "%", "shl": "<<", "shr": ">>"}
_OPERATORS |= {"and": "&", "or": "|", "xor": "^", "eq": "==", "lt": "<", "le": "<="}
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">="}

X, FACTOR = Pattern(), Pattern()
_NEGATIVE = Op("lt", X, 0)
_HARD_SIGMOID = Op("min", Op("max", X * (1 / 6) + 0.5, 0), 1)
_SOFTPLUS = Op("max", X, 0) + Op("log1p", Op("exp", Op("neg", Op("abs", X))))
#: A function of `X`, and perhaps of the number `FACTOR` -> its spelling in primitives.
_ACTIVATIONS = {
    "F.silu": X * Op("sigmoid", X),
    "F.hardswish": X * _HARD_SIGMOID,
    "F.mish": X * Op("tanh", _SOFTPLUS),
    "F.hardsigmoid": _HARD_SIGMOID,
    "F.relu6": Op("min", Op("max", X, 0), 6),
    "F.relu": Op("max", X, 0),
    "F.softplus": _SOFTPLUS,
    "F.softsign": X / (1 + Op("abs", X)),
    "torch.rsqrt": 1.0 / Op("sqrt", X),
    "F.leaky_relu": Op("where", _NEGATIVE, FACTOR * X, X),
    "F.elu": Op("where", _NEGATIVE, FACTOR * Op("expm1", X) | Op("expm1", X), X),
}


@idiom("mul", "min", "max", "add", "div", "where")
def activation(t: Translator, node: Node) -> Operand | None:
    for function, pattern in _ACTIVATIONS.items() if is_float(node.dtype) else ():
        for found in pattern.match(node):
            factors = [shortest(number(found[FACTOR]), node.dtype)] if FACTOR in found else []
            if found[X].type == node.type and None not in factors:
                return call(function, t.tensor(found[X]), *factors)
    return None


def _fills(sources: Sequence[Shape], shape: Shape) -> bool:
    """Whether torch's own broadcasting of these shapes gives `shape`."""
    if max(map(len, sources), default=-1) != len(shape):
        return False
    for axis in range(-len(shape), 0):
        sizes = [(source[axis],) for source in sources if len(source) >= -axis]
        wanted = (shape[axis],)
        if wanted not in sizes and shapes.broadcast_shapes(sizes)[0] != wanted:
            return False
    return True


def _operands(t: Translator, node: Node, numbers: bool = True) -> tuple[list[Operand], list[bool]]:
    """The operands without their broadcasts, and for each whether it is a Python number."""
    scalars = [t.scalar(x) if numbers else None for x in node.inputs]
    if node.op == "where" or None not in scalars:
        scalars[0] = None
    tensors = {at: unbroadcast(x) for at, x in enumerate(node.inputs) if scalars[at] is None}
    if not _fills([x.shape for x in tensors.values()], node.shape):
        tensors[min(tensors)] = node.inputs[min(tensors)]
    operands = [t.tensor(tensors[at]) if x is None else x for at, x in enumerate(scalars)]
    return operands, [x is not None for x in scalars]


@translates(*_FUNCTIONS)
def function(t: Translator, node: Node) -> Operand:
    return call(f"torch.{node.op}", t.tensor(node.inputs[0]))


@translates("sign")
def sign(t: Translator, node: Node) -> Operand:
    return call("sign" if is_float(node.dtype) else "torch.sign", t.tensor(node.inputs[0]))


@translates("neg", "not")
def negation(t: Translator, node: Node) -> Operand:
    (x,) = node.inputs
    if node.op == "not" and x.op == "eq" and t.is_private(x):
        return _binary(t, x, "!=")
    return prefix("-" if node.op == "neg" else "~", t.tensor(x))


@translates("cast", "bitcast")
def cast(t: Translator, node: Node) -> Operand:
    x = t.tensor(node.inputs[0])
    if node.op == "bitcast":
        return method(x, "view", torch_dtype(node.dtype))
    if node.dtype in (BOOL, INT64):
        return method(x, "bool" if node.dtype == BOOL else "long")
    return method(x, "to", t.dtype(node))


@translates("div")
def division(t: Translator, node: Node) -> Operand:
    if not is_float(node.dtype):
        return call("torch.div", *_operands(t, node)[0], rounding_mode="trunc")
    if t.scalar(node.inputs[0]) is not None and number(node.inputs[0]) != 1:
        return call("torch.div", *_operands(t, node)[0])  # `2 / x` would round twice.
    return _binary(t, node, "/")


@translates(*_OPERATORS)
def operator(t: Translator, node: Node) -> Operand:
    return _binary(t, node, _OPERATORS[node.op])


def _binary(t: Translator, node: Node, symbol: str) -> Operand:
    shift = number(node.inputs[1])
    if symbol == "+" and is_float(node.dtype) and shift is not None and -1e30 < shift < 0:
        return infix(t.tensor(node.inputs[0]), "-", shortest(-shift, node.dtype))
    (a, b), (is_number, _) = _operands(t, node, numbers=node.inputs[0].dtype != BOOL)
    if is_number and symbol in _MIRRORED:
        return infix(b, _MIRRORED[symbol], a)
    return infix(a, symbol, b)


@translates("rem")
def remainder(t: Translator, node: Node) -> Operand:
    return call("torch.fmod", *_operands(t, node, t.scalar(node.inputs[0]) is None)[0])


@translates("pow")
def power(t: Translator, node: Node) -> Operand:
    exponent = number(node.inputs[1])
    # torch refuses an integer to a negative number, but not to a tensor that holds one.
    numbers = is_float(node.dtype) or (exponent is not None and exponent >= 0)
    function = "half_power" if exponent in (0.5, -0.5) else "torch.pow"
    operands, is_number = _operands(t, node, numbers)
    return call("torch.pow" if is_number[0] else function, *operands)


@translates("min", "max")
def extreme(t: Translator, node: Node) -> Operand:
    inner, high = node.inputs[0], t.scalar(node.inputs[1])
    if node.op == "min" and inner.op == "max" and t.is_private(inner) and node.dtype != BOOL:
        low = t.scalar(inner.inputs[1])
        if low is not None and high is not None:
            return method(t.tensor(inner.inputs[0]), "clamp", low, high)
    operands, is_number = _operands(t, node, numbers=node.dtype != BOOL)
    if True not in is_number:
        return call(f"torch.{node.op}imum", *operands)
    x, limit = operands[::-1] if is_number[0] else operands
    return method(x, "clamp", **{"max" if node.op == "min" else "min": limit})


@translates("where")
def where(t: Translator, node: Node) -> Operand:
    (condition, a, b), is_number = _operands(t, node)
    if is_number[1] and is_number[2]:  # Two numbers would give torch's default type.
        b = t.full((), b, node)
    return call("torch.where", condition, a, b)


@translates("matmul")
def matmul(t: Translator, node: Node) -> Operand:
    a, b = (unbroadcast(x) if unbroadcast(x).shape[-2:] == x.shape[-2:] else x for x in node.inputs)
    if not _fills([a.shape[:-2], b.shape[:-2]], node.shape[:-2]):
        a = node.inputs[0]
    return infix(t.tensor(a), "@", t.tensor(b))


# Along axes. The core keeps a reduced axis, and a reshape drops it.


def _axes(axes: Sequence[int], rank: int) -> int | tuple[int, ...]:
    return tuple(axes) if len(axes) > 1 else -1 if axes[0] == rank - 1 else axes[0]


def _as_reduction(t: Translator, node: Node) -> tuple[Node, bool] | None:
    """The reduction whose result the node is, and whether its axes are kept."""
    if node.op in ("reduce", "argreduce"):
        return node, True
    if node.op != "reshape" or (inner := node.inputs[0]).op not in ("reduce", "argreduce"):
        return None
    axes = inner.params["axes"] if inner.op == "reduce" else [inner.params["axis"]]
    is_squeeze = _without(inner.shape, axes) == node.shape
    return (inner, False) if is_squeeze and t.is_private(inner) else None


def _without(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


@idiom("div", "reshape")
def mean(t: Translator, node: Node) -> Operand | None:
    shape = node.shape
    if node.op == "reshape" and t.is_private(node.inputs[0]):
        (node,) = node.inputs
    if node.op != "div":
        return None
    total, count = node.inputs[0], unbroadcast(node.inputs[1])
    found = _as_reduction(t, total) if is_float(node.dtype) and t.is_private(total) else None
    if found is None or found[0].params["combine"] != "add":
        return None
    (x,), axes = found[0].inputs, found[0].params["axes"]
    size = shapes.product(x.shape[axis] for axis in axes)
    if count.op == "cast" and count.inputs[0].op == "sizes":
        is_mean = count.inputs[0].params["values"] == (size,)
    else:
        is_mean = number(count) == size
    if not is_mean or shape not in (node.shape, _without(x.shape, axes)):
        return None
    keepdim = len(shape) == len(x.shape) or None
    return method(t.tensor(x), "mean", _axes(axes, len(x.shape)), keepdim=keepdim)


@idiom("reduce", "argreduce", "reshape")
def reduction(t: Translator, node: Node) -> Operand | None:
    if (found := _as_reduction(t, node)) is None:
        return None
    (source,), params, keepdim = found[0].inputs, found[0].params, found[1] or None
    x, rank, combine = t.tensor(source), len(source.shape), params["combine"]
    if found[0].op == "argreduce":
        x = method(x, "byte") if source.dtype == BOOL else x
        return method(x, f"arg{combine}", _axes([params["axis"]], rank), keepdim=keepdim)
    axes = _axes(params["axes"], rank)
    if source.dtype == BOOL:
        return method(x, "any" if combine in ("max", "add") else "all", axes, keepdim=keepdim)
    dtype = _accumulator(node)
    if combine == "add":
        return method(x, "sum", axes, keepdim=keepdim, dtype=dtype)
    if combine == "mul":
        for axis in reversed(params["axes"]):
            x = method(x, "prod", axis, keepdim=keepdim, dtype=dtype)
        return x
    if all(shapes.ge(source.shape[axis], 1).holds for axis in params["axes"]):
        return method(x, f"a{combine}", axes, keepdim=keepdim)
    start = identity(combine, node.dtype)
    return call("extreme", raw(f"torch.a{combine}"), x, params["axes"], start, keepdim=keepdim)


def _accumulator(node: Node) -> Operand | None:
    """torch would sum any integers as int64."""
    return None if is_float(node.dtype) or node.dtype == INT64 else torch_dtype(node.dtype)


@translates("cumulative")
def cumulative(t: Translator, node: Node) -> Operand:
    x, combine, axis = t.tensor(node.inputs[0]), node.params["combine"], node.params["axis"]
    if combine in ("min", "max"):
        return attribute(method(x, f"cum{combine}", axis), "values")
    return method(x, "cumsum" if combine == "add" else "cumprod", axis, dtype=_accumulator(node))


@translates("argsort")
def argsort(t: Translator, node: Node) -> Operand:
    x, descending = t.tensor(node.inputs[0]), node.params["descending"] or None
    return method(x, "argsort", dim=node.params["axis"], descending=descending, stable=True)
