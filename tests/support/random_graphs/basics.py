"""Moves. Each adds an operation on `x` and returns the result, or None if `x` does not suit it."""

from onnx import TensorProto

from tests.support.random_graphs.draft import (
    ONE,
    M,
    N,
    Value,
    changed,
    each,
    fixed,
    is_fixed,
    product,
    scaled,
)


def unary(draft, x):
    exact = draft.pick("Relu", "Neg", "Abs", *["Floor", "Sign"] * x.exact)
    op = draft.pick(exact, "Tanh", "Sigmoid", "Erf", "LeakyRelu", "HardSwish", "Gelu", "Softplus")
    return Value(draft.node(op, x), x.shape, x.exact and op == exact)


def binary(draft, x):
    other, op = draft.partner(x), draft.pick("Add", "Add", "Sub", "Mul", "Div", "Max", "Min")
    if op == "Div":
        divisor = draft.node("Add", draft.node("Abs", other), draft.number(1))
        return Value(draft.node(op, x, divisor), x.shape, False)
    result = draft.node(op, *draft.pick((x, other), (other, x)))
    return Value(result, x.shape, x.exact and other.exact and op in ("Max", "Min"))


def select(draft, x):
    probe, other = draft.partner(x), draft.partner(x)
    if not probe.exact:
        return None
    mask = draft.node("Greater", probe, draft.number(0.25))
    return Value(draft.node("Where", mask, x, other), x.shape, x.exact and other.exact)


def round_trip(draft, x):
    if not x.exact:
        return None
    to = draft.pick(TensorProto.FLOAT16, TensorProto.INT32, TensorProto.BOOL, TensorProto.DOUBLE)
    return Value(draft.node("Cast", draft.node("Cast", x, to=to), to=1), x.shape, True)


def transpose(draft, x):
    if x.rank < 2:
        return None
    order = draft.random.sample(range(x.rank), x.rank)
    return Value(draft.node("Transpose", x, perm=order), tuple(x.shape[i] for i in order), x.exact)


def reshape(draft, x):
    """Merge two axes, or split a fixed one."""
    if (axis := draft.axis(x)) is None:
        return None
    size = x.shape[axis]
    if is_fixed(size) and size[0] and x.rank < 5 and draft.chance():
        factor = draft.pick(*[n for n in range(1, size[0] + 1) if size[0] % n == 0])
        end, sizes = axis + 1, [fixed(factor), fixed(size[0] // factor)]
        middle = draft.constant([factor, size[0] // factor])
    else:
        end = min(axis + 2, x.rank)
        sizes, middle = [product(x.shape[axis:end])], draft.size(x, axis, end)
    before, after = draft.node("Shape", x, end=axis), draft.node("Shape", x, start=end)
    target = draft.node("Concat", before, middle, after, axis=0)
    shape = (*x.shape[:axis], *sizes, *x.shape[end:])
    return Value(draft.node("Reshape", x, target, allowzero=1), shape, x.exact)


def expand(draft, x):
    if x.rank > 4:
        return None
    axis, source = draft.random.randint(0, x.rank), draft.pick(*draft.values)
    taken = draft.axis(source)
    size = ONE if taken is None else source.shape[taken]
    result = draft.node("Unsqueeze", x, draft.constant([axis]))
    if taken is not None:
        ones = draft.constant([1] * (x.rank - axis))
        target = draft.node("Concat", draft.size(source, taken, taken + 1), ones, axis=0)
        result = draft.node("Expand", result, target)
    return Value(result, (*x.shape[:axis], size, *x.shape[axis:]), x.exact)


def cut(draft, x):
    if (axis := draft.axis(x)) is None:
        return None
    far = 2**62
    bounds = draft.pick(
        (1, far, 1), (0, -1, 1), (0, far, 2), (-1, -far, -1), (-1, 0, -2), (-3, 9, 1)
    )
    size = each(lambda n: len(range(n)[slice(*bounds)]), x.shape[axis])
    start, end, step = ([bound] for bound in bounds)
    result = draft.node("Slice", x, *map(draft.constant, [start, end, [axis], step]))
    return Value(result, changed(x.shape, axis, size), x.exact)


def concat(draft, x):
    if (axis := draft.axis(x)) is None:
        return None
    other = draft.operand(changed(x.shape, axis, draft.pick(x.shape[axis], fixed(3), M)))
    size = each(int.__add__, x.shape[axis], other.shape[axis])
    result = draft.node("Concat", *draft.pick((x, other), (other, x)), axis=axis)
    return Value(result, changed(x.shape, axis, size), x.exact and other.exact)


def pad(draft, x):
    if (axis := draft.axis(x)) is None:
        return None
    before, after = draft.pick(0, 1, 2), draft.pick(0, 1, 3)
    mode = draft.pick("constant", "edge") if min(product(x.shape)) else "constant"
    fill = draft.number(draft.pick(0, 0.5))
    pads, axes = draft.constant([before, after]), draft.constant([axis])
    shape = changed(x.shape, axis, each(lambda n: n + before + after, x.shape[axis]))
    return Value(draft.node("Pad", x, pads, fill, axes, mode=mode), shape, x.exact)


def gather(draft, x):
    if (axis := draft.axis(x, min)) is None or x.rank > 4:
        return None
    if draft.chance(0.3):
        indices = draft.input(changed(x.shape, axis, fixed(3)), below=x.shape[axis])
        return Value(draft.node("GatherElements", x, indices, axis=axis), indices.shape, x.exact)
    indices = draft.input(draft.pick((), (M,), (fixed(4),), (N, fixed(2))), below=x.shape[axis])
    shape = changed(x.shape, axis, *indices.shape)
    return Value(draft.node("Gather", x, indices, axis=axis), shape, x.exact)


def reduce(draft, x):
    if not x.rank:
        return None
    axes, keep = (
        draft.random.sample(range(x.rank), draft.random.randint(1, x.rank)),
        draft.pick(0, 1),
    )
    op = draft.pick("ReduceSum", "ReduceL2")
    if min(product(x.shape[axis] for axis in axes)):
        op = draft.pick(op, "ReduceMean", "ReduceMean", "ReduceMax", "ReduceMin")
    shape = tuple(ONE if i in axes else n for i, n in enumerate(x.shape) if keep or i not in axes)
    result = draft.node(op, x, draft.constant(axes), keepdims=keep)
    if op in ("ReduceSum", "ReduceL2"):
        result = scaled(draft, result, product(x.shape[axis] for axis in axes))
    if keep and draft.chance():
        return Value(draft.node("Sub", x, result), x.shape, False)
    return Value(result, shape, x.exact and op in ("ReduceMax", "ReduceMin"))


def along_axis(draft, x):
    if (axis := draft.axis(x, min)) is None:
        return None
    op = draft.pick("Softmax", "Softmax", "LogSoftmax", "CumSum", "LayerNormalization", "ArgMax")
    if op == "ArgMax" and x.exact:
        result = draft.node("Cast", draft.node(op, x, axis=axis), to=TensorProto.FLOAT)
        return Value(scaled(draft, result, x.shape[axis]), changed(x.shape, axis, ONE), False)
    if op == "CumSum":
        result = draft.node(op, x, draft.constant(axis), reverse=draft.pick(0, 1))
        return Value(scaled(draft, result, x.shape[axis]), x.shape, False)
    if op == "LayerNormalization" and min(x.shape[-1]):
        scale, bias = draft.operand(x.shape[-1:]), draft.operand(x.shape[-1:])
        return Value(draft.node(op, x, scale, bias, epsilon=0.1), x.shape, False)
    return Value(draft.node(op, x, axis=axis), x.shape, False) if "Softmax" in op else None


def with_number(draft, x):
    """Some of these change nothing, which a rewrite may notice."""
    op, number = draft.pick("Add", "Mul", "Max", "Min"), draft.number(draft.pick(0, 1, -1, 0.5))
    if draft.chance(0.3):
        return Value(
            draft.node("Clip", x, number, draft.number(draft.pick(1, 6))), x.shape, x.exact
        )
    if draft.chance(0.2):
        return Value(
            draft.node("Pow", draft.node("Tanh", x), draft.number(draft.pick(1, 2, 3))),
            x.shape,
            False,
        )
    return Value(draft.node(op, x, number), x.shape, False)


def scatter(draft, x):
    if (axis := draft.axis(x, min)) is None:
        return None
    updates = draft.operand(changed(x.shape, axis, draft.pick(fixed(3), M)))
    indices, how = draft.input(updates.shape, below=x.shape[axis]), draft.pick("add", "max")
    result = draft.node("ScatterElements", x, indices, updates, axis=axis, reduction=how)
    return Value(result, x.shape, False)


def compress(draft, x):
    """A size that depends on data."""
    if (axis := draft.axis(x)) is None or not min(product(x.shape)):
        return None
    probe = draft.input([x.shape[axis]])
    size = tuple(int((feeds[probe.name] > 0).sum()) for feeds in draft.feeds)
    result = draft.node("Compress", x, draft.node("Greater", probe, draft.number(0)), axis=axis)
    return Value(result, changed(x.shape, axis, size), x.exact)


def _same_shape(draft, x):
    for _ in range(draft.pick(1, 2)):
        x = draft.pick(unary, binary, with_number)(draft, x)
    return x


def branch(draft, x):
    flag, sides = draft.node("Greater", draft.input(()), draft.number(0)), {}
    for side in "then_branch", "else_branch":
        first = len(draft.nodes)
        result = draft.node("Identity", x) if draft.chance(0.2) else _same_shape(draft, x).name
        sides[side] = draft.subgraph(first, {}, {result: (TensorProto.FLOAT, None)})
    return Value(draft.node("If", flag, **sides), x.shape, False)


def repeat(draft, x):
    """A loop whose two values change places in every turn."""
    other, first = draft.operand(x.shape), len(draft.nodes)
    step, proceed, a, b = (draft.name() for _ in range(4))
    fresh = draft.node("Tanh", draft.node("Add", a, _same_shape(draft, Value(b, x.shape, False))))
    flag, real = (TensorProto.BOOL, []), (TensorProto.FLOAT, None)
    inputs = {step: (TensorProto.INT64, []), proceed: flag, a: real, b: real}
    outputs = {draft.node("Identity", proceed): flag, fresh: real, draft.node("Identity", a): real}
    body = draft.subgraph(first, inputs, outputs)
    result = draft.node("Loop", draft.constant(draft.pick(0, 1, 3)), "", x, other, body=body)
    draft.nodes[-1].output.append(draft.name())
    return Value(result, x.shape, False)


ELEMENTWISE = [unary, unary, binary, binary, binary, with_number, with_number, select, round_trip]
VIEWS = [transpose, transpose, reshape, reshape, expand, cut, cut, concat, pad, gather]
OTHERS = [reduce, reduce, along_axis, scatter, compress, branch, repeat]
