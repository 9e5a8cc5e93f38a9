"""The ONNX operator for each primitive."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnxsmith.core.dtypes import BOOL, FLOAT32, HALVES, INT64, is_float
from onnxsmith.core.graph import Node
from onnxsmith.errors import UnsupportedError
from onnxsmith.files.elements import dtype_to_onnx
from onnxsmith.opsets import Operation
from onnxsmith.shapes import Dim, Shape, broadcast_shapes, symbols_of
from onnxsmith.targets.onnx.frame import Form, Frame, is_sub_byte, shape_of
from onnxsmith.targets.onnx.pending import Value

_SAME_NAME = (
    "neg abs sign floor ceil round sqrt exp expm1 log log1p sin cos tan asin acos atan sinh cosh "
    "tanh asinh acosh atanh erf sigmoid add sub mul div pow min max not and or xor where"
)
_ELEMENTWISE: dict[str, tuple[str, dict[str, object]]] = {
    **{name: (name.capitalize(), {}) for name in _SAME_NAME.split()},
    "isnan": ("IsNaN", {}),
    "eq": ("Equal", {}),
    "lt": ("Less", {}),
    "le": ("LessOrEqual", {}),
    "mod": ("Mod", {}),
    "rem": ("Mod", {"fmod": 1}),
    "shl": ("BitShift", {"direction": "LEFT"}),
    "shr": ("BitShift", {"direction": "RIGHT"}),
}
_REDUCTIONS = {"add": "ReduceSum", "mul": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}
_END = 2**63 - 1


def _joint_shape(shapes: Sequence[Shape], whole: Shape) -> Shape | None:
    """What ONNX broadcasts these shapes to, if that can be said in terms of `whole`."""
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes))
    joint: list[Dim] = []
    for column, size in zip(columns, whole[len(whole) - rank :]):
        sizes = [dim for dim in dict.fromkeys(column) if dim != 1] or [1]
        undecided = len(sizes) > 1 and size not in sizes
        if undecided and broadcast_shapes([(dim,) for dim in sizes])[0] != (size,):
            return None
        joint.append(size if len(sizes) > 1 else sizes[0])
    return tuple(joint)


def _elementwise(frame: Frame, node: Node) -> Value:
    op_type, attributes = _ELEMENTWISE[node.op]
    if node.op in ("not", "and", "or", "xor") and node.dtype != BOOL:
        op_type = f"Bitwise{op_type}"
    if is_sub_byte(node.dtype) and not frame.write.has_type(node.dtype):
        raise UnsupportedError(f"opset {frame.write.opset} has no {node.dtype}")
    operands = [frame.operand(source, whole=False) for source in node.inputs]
    shape = _joint_shape(list(map(shape_of, operands)), node.shape)
    if shape is None or (node.op in ("min", "max") and frame.write.opset < 8):
        operands, shape = [frame.operand(source) for source in node.inputs], node.shape
    result = frame.write(op_type, *operands, **attributes)
    result.shape = shape
    return result


def _cast(frame: Frame, node: Node) -> Value:
    (source,) = node.inputs
    x = frame.compact(source)
    if node.params["carries"] and node.dtype in HALVES:
        return frame.write.cast(x, FLOAT32)
    if is_float(source.dtype) and not node.params["carries"]:
        x = frame.write.cast(x, source.dtype)  # The rounding that was put off.
    if not (is_float(node.dtype) and node.dtype.itemsize == 1):
        return frame.write.cast(x, node.dtype)
    result = frame.write("Cast", x, to=dtype_to_onnx(node.dtype), saturate=0)
    result.shape = x.shape
    return result


def _bitcast(frame: Frame, node: Node) -> Value:
    (source,) = node.inputs
    if node.dtype.kind in "iub" and source.dtype.kind in "iub":
        return frame.write.cast(frame.compact(source), node.dtype)
    return frame.write("BitCast", frame.stored(source), to=dtype_to_onnx(node.dtype))


# Sources.


def _sizes(frame: Frame, node: Node) -> Value:
    vector = frame.sizes.vector(node.params["values"])
    return frame.write.cast(frame.reshape(vector, node.shape), node.dtype)


def _size(frame: Frame, node: Node) -> Value:
    write, x = frame.write, frame.whole(node.inputs[0])
    for op_type, test, limit in ("Max", "Less", "low"), ("Min", "Greater", "high"):
        bound = node.params[limit]
        try:
            x = write(op_type, x, bound)
        except UnsupportedError:  # This may wrap around, and wraps back.
            outside = write.cast(write(test, x, bound), INT64)
            x = write("Add", x, write("Mul", outside, write("Sub", bound, x)))
    x.shape = ()
    frame.sizes.bind(node.binds[0], frame.reshape(x, (1,)))
    return x


def _iota(frame: Frame, node: Node) -> Value:
    write, size = frame.write, node.params["size"]
    try:
        return write("Range", 0, frame.sizes.scalar(size), 1)
    except UnsupportedError:
        ones = write("ConstantOfShape", frame.sizes.vector([size]), value=np.ones(1, FLOAT32))
        return write("Reshape", write("NonZero", ones), [-1])


def _random(frame: Frame, node: Node) -> Value:
    op_type = f"Random{node.params['distribution'].capitalize()}"
    bits = node.params["seed"]  # Those of the float that the model had.
    seed = {} if bits is None else {"seed": float(np.uint32(bits % 2**32).view(FLOAT32))}
    if node.shape and not symbols_of(node.shape):
        return frame.write(op_type, shape=node.shape, dtype=dtype_to_onnx(FLOAT32), **seed)
    like = frame.expand(frame.write.constant(np.zeros((), FLOAT32)), node.shape)
    return frame.write(f"{op_type}Like", like, dtype=dtype_to_onnx(FLOAT32), **seed)


# Views and copies.


def _reshape(frame: Frame, node: Node) -> Value:
    (source,) = node.inputs
    x = frame.compact(source)
    have = (1,) * (len(source.shape) - len(shape_of(x))) + shape_of(x)
    if all(size == 1 for size in have):
        return frame.reshape(x, ())
    # Adding or dropping axes of size 1 need not wait for a broadcast.
    kept = [(old, size) for old, size in zip(source.shape, have) if old != 1]
    if [old for old, _ in kept] == [new for new in node.shape if new != 1]:
        sizes = iter(size for _, size in kept)
        return frame.reshape(x, tuple(1 if new == 1 else next(sizes) for new in node.shape))
    return frame.reshape(frame.whole(source), node.shape)


def _transpose(frame: Frame, node: Node) -> Value:
    x, order = frame.compact(node.inputs[0]), node.params["order"]
    have = (1,) * (len(order) - len(shape_of(x))) + shape_of(x)
    result = frame.write("Transpose", frame.reshape(x, have), perm=order)
    result.shape = tuple(have[axis] for axis in order)
    return result


def _slice(frame: Frame, node: Node) -> Value:
    (source,) = node.inputs
    rows: list[tuple[Dim, Dim, int, int]] = []
    bounds = zip(node.params["starts"], node.params["steps"], node.shape, source.shape)
    for axis, (start, step, count, size) in enumerate(bounds):
        if (start, step, count) == (0, 1, size):
            continue
        end = start + count * step
        if step < 0:
            end -= size  # Counted from the back, since -1 would mean the last element.
            end = -_END if end + size == -1 else end
        elif isinstance(beyond := end - size, int):
            end = _END if beyond >= 0 else beyond if isinstance(count, int) and count else end
        if isinstance(before := start - size, int) and before < 0 and not isinstance(start, int):
            start = before
        rows.append((start, end, axis, step))
    if not rows:
        return frame.whole(source)
    starts, ends, axes, steps = (frame.sizes.vector(column) for column in zip(*rows))
    optional = [steps] if any(step != 1 for *_, step in rows) else []
    return frame.write("Slice", frame.whole(source), starts, ends, axes, *optional)


def _alike(frame: Frame, nodes: Sequence[Node]) -> list[Value]:
    """Values of one type, narrow if all of them are."""
    mixed = len({frame.compact(node).dtype for node in nodes}) > 1
    return [frame.operand(node) if mixed else frame.whole(node) for node in nodes]


def _concat(frame: Frame, node: Node) -> Value:
    return frame.write("Concat", *_alike(frame, node.inputs), axis=node.params["axis"])


def _pad(frame: Frame, node: Node) -> Value:
    x, fill = _alike(frame, node.inputs)
    pads = frame.sizes.vector([*node.params["before"], *node.params["after"]])
    return frame.write("Pad", x, pads, fill)


# Indexing by data.


def _gather(frame: Frame, node: Node) -> Value:
    x, *indices = node.inputs
    if len(indices) != 1:
        raise UnsupportedError("Gather takes one index")
    return frame.write("Gather", frame.whole(x), frame.whole(indices[0]), axis=node.params["axis"])


def _scatter(frame: Frame, node: Node) -> Value:
    x, updates = (frame.operand(source) for source in node.inputs[:2])
    columns = [frame.reshape(frame.whole(i), (*i.shape, 1)) for i in node.inputs[2:]]
    index = columns[0]
    if len(columns) > 1:
        index = frame.write("Concat", *columns, axis=len(shape_of(index)) - 1)
    reduction = {"reduction": combine} if (combine := node.params["combine"]) else {}
    return frame.write("ScatterND", x, index, updates, **reduction)


def _nonzero(frame: Frame, node: Node) -> Value:
    return frame.write("Reshape", frame.write("NonZero", frame.whole(node.inputs[0])), [-1])


# Along axes.


def _reduce(frame: Frame, node: Node) -> Value:
    op_type = _REDUCTIONS[node.params["combine"]]
    return frame.write(op_type, frame.operand(node.inputs[0]), list(node.params["axes"]))


def _argreduce(frame: Frame, node: Node) -> Value:
    op_type = f"Arg{node.params['combine'].capitalize()}"
    return frame.write(op_type, frame.operand(node.inputs[0]), axis=node.params["axis"])


def _cumulative(frame: Frame, node: Node) -> Value:
    op_type = {"add": "CumSum", "mul": "CumProd"}.get(node.params["combine"])
    if op_type is None:
        raise UnsupportedError("ONNX has no running maximum or minimum")
    return frame.write(op_type, frame.operand(node.inputs[0]), np.array(node.params["axis"], INT64))


def _argsort(frame: Frame, node: Node) -> Value:
    axis = node.params["axis"]
    inputs = [frame.operand(node.inputs[0]), frame.sizes.vector([node.shape[axis]])]
    attributes = {"axis": axis, "largest": int(node.params["descending"])}
    return frame.write.write(Operation("", "TopK", inputs, attributes, outputs=2))[1]


def _matmul(frame: Frame, node: Node) -> Value:
    operands = [frame.operand(source, whole=False) for source in node.inputs]
    matrices = all(shape_of(x)[-2:] == s.shape[-2:] for x, s in zip(operands, node.inputs))
    batch = _joint_shape([shape_of(x)[:-2] for x in operands], node.shape[:-2])
    if not matrices or batch is None:
        operands, batch = [frame.operand(source) for source in node.inputs], node.shape[:-2]
    result = frame.write("MatMul", *operands)
    result.shape = batch + node.shape[-2:]
    return result


def _item(frame: Frame, node: Node) -> Value:
    results = frame.results[node.inputs[0]]
    assert not isinstance(results, Value)
    index: int = node.params["index"]
    return results[index]


FORMS: dict[str, Form] = {
    **dict.fromkeys(_ELEMENTWISE, _elementwise),
    "cast": _cast,
    "bitcast": _bitcast,
    "sizes": _sizes,
    "size": _size,
    "iota": _iota,
    "random": _random,
    "reshape": _reshape,
    "transpose": _transpose,
    "broadcast": lambda frame, node: frame.compact(node.inputs[0]),
    "slice": _slice,
    "concat": _concat,
    "pad": _pad,
    "gather": _gather,
    "scatter": _scatter,
    "nonzero": _nonzero,
    "reduce": _reduce,
    "argreduce": _argreduce,
    "cumulative": _cumulative,
    "argsort": _argsort,
    "matmul": _matmul,
    "item": _item,
}
