"""The symbolic tensor that operator definitions compute with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from onnxsmith import shapes
from onnxsmith.core.builder import current
from onnxsmith.core.contents import dims_of, is_small
from onnxsmith.core.dtypes import (
    BOOL,
    FLOAT32,
    HALVES,
    INT64,
    Array,
    DType,
    convert,
    is_float,
    limits,
)
from onnxsmith.core.evaluator import static_value
from onnxsmith.core.facts import is_one
from onnxsmith.core.graph import Node, Primitive, ancestors
from onnxsmith.errors import ShapeError, UnsupportedError
from onnxsmith.shapes import Dim, Expr, Shape, format_shape

#: Numbers and dimensions take the element type of the tensor that they meet.
Operand: TypeAlias = "Tensor | float | Expr"

#: A size read from data is clamped to this, so that arithmetic on it cannot overflow.
SIZE_LIMIT = 2**40
_LONGEST_LIST = 2**16
#: A list that has no more possible lengths than this is traced for each.
_FEW_LENGTHS = 4


class NeedsValueError(UnsupportedError):
    """A rank or an axis depends on the model's inputs, so one trace cannot serve every call."""

    def __init__(self, message: str, inputs: Sequence[str] = (), symbols: Sequence[str] = ()):
        super().__init__(message)
        #: The trace can go on once the values of these inputs, and these sizes, are fixed.
        self.inputs, self.symbols = tuple(inputs), tuple(symbols)


class Tensor:
    """A value in the graph being traced. Arithmetic broadcasts, and never promotes types."""

    __slots__ = ("node",)
    __array_ufunc__ = None  # Makes NumPy's scalars defer to the reflected operators below.

    def __init__(self, node: Node) -> None:
        self.node = node

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def rank(self) -> int:
        return len(self.node.shape)

    @property
    def size(self) -> Dim:
        return self.node.tensor_type.size

    @property
    def is_constant(self) -> bool:
        return self.node.static

    def __repr__(self) -> str:
        return f"Tensor({self.node.type})"

    def __bool__(self) -> bool:
        raise TypeError("a traced tensor has no truth value: use `is None`, `where` or `cond`")

    def axis(self, axis: int) -> int:
        """`axis` counted from the front."""
        return normalise_axis(axis, self.rank)

    def value(self) -> Array:
        """The elements, now. If they depend on inputs, `compile` builds for each value met."""
        if self.node.static:
            return static_value(self.node)
        raise needs_value(self.node)

    def ints(self) -> list[int]:
        """The elements as Python integers, now: for axes and whatever else decides a rank."""
        return [int(item) for item in self.value().ravel().tolist()]

    def dims(self, low: int = -SIZE_LIMIT) -> list[Dim]:
        """The elements of a small integer tensor as dimensions.

        One that depends on data becomes a fresh symbol. Pass `low` if less is an error.
        """
        if self.node.static:
            dims: list[Dim] = list(self.ints())
        elif (known := dims_of(self.node)) is not None:
            dims = list(known.flat)
        elif self.node.op == "concat" and self.rank == 1:
            dims = [dim for part in self.node.inputs for dim in Tensor(part).dims(low)]
        else:
            flat = self.cast(INT64).reshape([self.size])
            dims = [flat[index]._bind(low) for index in range(list_length(self.size))]
        for dim in dims if low > -SIZE_LIMIT else ():
            current().require(shapes.ge(dim, low), f"a size must be at least {low}, not {dim}")
        return dims

    def dim(self, low: int = -SIZE_LIMIT) -> Dim:
        """The only element, as a dimension."""
        return self.reshape([]).dims(low)[0]

    def _bind(self, low: int) -> Dim:
        builder = current()
        if (known := dims_of(self.node)) is not None:
            return known.item()  # type: ignore[no-any-return]
        if low > -SIZE_LIMIT:
            builder.require(shapes.ge(self._bind(-SIZE_LIMIT), low), f"a size is less than {low}")
        key = "size", self.node, low
        if key not in builder.memo:
            builder.memo[key] = dim = builder.fresh_symbol(low, SIZE_LIMIT)
            builder.emit("size", self.node, binds=tuple(dim.symbols), low=low, high=SIZE_LIMIT)
        return builder.memo[key]  # type: ignore[no-any-return]

    def cast(self, dtype: DType, *, rounds: bool = False) -> Tensor:
        """Half precision is carried in float32, and stays so here unless the cast `rounds`."""
        if dtype == self.dtype:
            return self
        halves = self.dtype in HALVES or dtype in HALVES
        return emit("cast", self, dtype=dtype, carries=halves and not rounds)

    def reshape(self, shape: Sequence[Dim]) -> Tensor:
        """One size may be -1, which stands for whatever is left."""
        shape = tuple(shape)
        if -1 in shape:
            rest = shapes.product(size for size in shape if size != -1)
            if rest == 0 or shape.count(-1) > 1:
                raise ShapeError(f"the -1 in {format_shape(shape)} could be any size")
            shape = tuple(self.size // rest if size == -1 else size for size in shape)
        if shape == self.shape:
            return self
        if (count := shapes.product(shape)) != self.size:
            message = f"cannot reshape {format_shape(self.shape)} to {format_shape(shape)}"
            current().require(shapes.eq(self.size, count), message)
        source = self.node.inputs[0] if self.node.op == "reshape" else self.node
        return Tensor(source) if source.shape == shape else emit("reshape", source, shape=shape)

    def transpose(self, order: Sequence[int]) -> Tensor:
        order = tuple(map(self.axis, order))
        if sorted(order) != list(range(self.rank)):
            raise ShapeError(f"{list(order)} is no permutation of {self.rank} axes")
        source = self.node
        if source.op == "transpose":
            source, order = source.inputs[0], tuple(source.params["order"][i] for i in order)
        unchanged = order == tuple(range(self.rank))
        return Tensor(source) if unchanged else emit("transpose", source, order=order)

    def move_axis(self, source: int, destination: int) -> Tensor:
        order = [axis for axis in range(self.rank) if axis != self.axis(source)]
        order.insert(self.axis(destination), source)
        return self.transpose(order)

    @property
    def mT(self) -> Tensor:
        """The last two axes swapped."""
        return self.move_axis(-1, -2)

    def unsqueeze(self, *axes: int) -> Tensor:
        """Insert axes of size 1, numbered as in the result."""
        rank = self.rank + len(axes)
        new, sizes = normalise_axes(axes, rank), iter(self.shape)
        return self.reshape([1 if axis in new else next(sizes) for axis in range(rank)])

    def squeeze(self, *axes: int) -> Tensor:
        gone = normalise_axes(axes, self.rank)
        for axis in gone:
            message = f"axis {axis} of {format_shape(self.shape)} must have size 1"
            current().require(shapes.eq(self.shape[axis], 1), message)
        return self.reshape([size for axis, size in enumerate(self.shape) if axis not in gone])

    def broadcast_to(self, shape: Sequence[Dim]) -> Tensor:
        """Only this tensor's sizes give way."""
        shape = tuple(shape)
        message = f"cannot broadcast {format_shape(self.shape)} to {format_shape(shape)}"
        if self.rank > len(shape):
            raise ShapeError(message)
        for old, new in zip(reversed(self.shape), reversed(shape)):
            if old != new and old != 1:
                current().require(shapes.eq(old, new) | shapes.eq(old, 1), message)
        return self._expand(shape)

    def _expand(self, shape: Shape) -> Tensor:
        if shape == self.shape:
            return self
        source = self.node.inputs[0] if self.node.op == "broadcast" else self.node
        return emit("broadcast", source, shape=shape)

    def narrow(self, axis: int, start: Dim, size: Dim, step: int = 1) -> Tensor:
        """`size` elements from `start` on. The caller makes sure that they exist."""
        axis = self.axis(axis)
        if size == self.shape[axis] and (start, step) == (0, 1):
            return self
        source, shape = self.node, list(self.shape)
        starts: list[Dim] = [0] * self.rank
        steps = [1] * self.rank
        if source.op == "slice":
            starts, steps = list(source.params["starts"]), list(source.params["steps"])
            source = source.inputs[0]
        starts[axis] += start * steps[axis]
        steps[axis] *= 1 if size == 1 else step
        shape[axis] = size
        return emit("slice", source, starts=tuple(starts), steps=tuple(steps), shape=tuple(shape))

    def slice(self, axis: int, start: Dim | None, stop: Dim | None, step: int = 1) -> Tensor:
        """Python's `[start:stop:step]` along one axis."""
        size = self.shape[self.axis(axis)]
        if step == 0:
            raise ShapeError("the step of a slice must not be 0")
        low, high = (0, size) if step > 0 else (-1, size - 1)

        def position(index: Dim | None, default: Dim) -> Dim:
            if index is None:
                return default
            if isinstance(index, int) and abs(index) >= shapes.MAX_SIZE and isinstance(size, Expr):
                # Exporters write "to the end" as a huge number, which is never meant literally.
                return high if index > 0 else low
            return shapes.minimum(shapes.maximum(from_front(index, size), low), high)

        first = position(start, low if step > 0 else high)
        last = position(stop, high if step > 0 else low)
        span = shapes.maximum(last - first if step > 0 else first - last, 0)
        if abs(step) >= shapes.bounds(size)[1]:  # As a stride it might overflow.
            return self.narrow(axis, first, shapes.minimum(span, 1))
        return self.narrow(axis, first, shapes.ceil_div(span, abs(step)), step)

    def __getitem__(self, key: Any) -> Tensor:
        """NumPy's basic indexing: integers, dimensions, slices, None and one Ellipsis."""
        items = list(key) if isinstance(key, tuple) else [key]
        used = sum(item is not None and item is not ... for item in items)
        result, axis, shape = self, 0, list[Dim]()
        for item in items:
            if item is None:
                shape.append(1)
            elif item is ...:
                shape += self.shape[axis : axis + self.rank - used]
                axis += self.rank - used
            elif isinstance(item, slice):
                result = result.slice(axis, item.start, item.stop, item.step or 1)
                shape.append(result.shape[axis])
                axis += 1
            else:
                size = self.shape[self.axis(axis)]
                message = f"index {item} is out of range for a size of {size}"
                current().require(shapes.lt(item, size), message)
                current().require(shapes.ge(item, -size), message)
                result = result.narrow(axis, from_front(item, size), 1)
                axis += 1
        return result.reshape([*shape, *self.shape[axis:]])

    def __iter__(self) -> Any:
        return (self[index] for index in range(list_length(self.shape[0])))

    def __matmul__(self, other: Tensor) -> Tensor:
        """NumPy's `matmul`."""
        if self.dtype != other.dtype or not self.rank or not other.rank:
            raise ShapeError(f"cannot multiply {self.node.type} by {other.node.type}")
        if self.rank == 1:
            return (self[None] @ other).squeeze(-2 if other.rank > 1 else -1)
        if other.rank == 1:
            return (self @ other[:, None]).squeeze(-1)
        message = f"cannot multiply {format_shape(self.shape)} by {format_shape(other.shape)}"
        current().require(shapes.eq(self.shape[-1], other.shape[-2]), message)
        a, b = self, other.reshape([*other.shape[:-2], self.shape[-1], other.shape[-1]])
        if isinstance(other.shape[-2], int):
            a, b = self.reshape([*self.shape[:-1], other.shape[-2]]), other
        if b.rank > 2:
            batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
            a, b = a._expand(batch + a.shape[-2:]), b._expand(batch + b.shape[-2:])
        return emit("matmul", a, b)

    def __neg__(self) -> Tensor:
        return elementwise("neg", self)

    def __abs__(self) -> Tensor:
        return elementwise("abs", self)

    def __invert__(self) -> Tensor:
        return elementwise("not", self)

    def __add__(self, other: Operand) -> Tensor:
        return elementwise("add", self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return elementwise("add", other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return elementwise("sub", self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return elementwise("sub", other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return elementwise("mul", self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return elementwise("mul", other, self)

    def __truediv__(self, other: Operand) -> Tensor:
        """Integers round toward zero, as in ONNX's Div."""
        return elementwise("div", self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return elementwise("div", other, self)

    def __mod__(self, other: Operand) -> Tensor:
        return elementwise("mod", self, other)

    def __pow__(self, other: Operand) -> Tensor:
        return elementwise("pow", self, other)

    def __rpow__(self, other: Operand) -> Tensor:
        return elementwise("pow", other, self)

    def __and__(self, other: Operand) -> Tensor:
        return elementwise("and", self, other)

    def __or__(self, other: Operand) -> Tensor:
        return elementwise("or", self, other)

    def __xor__(self, other: Operand) -> Tensor:
        return elementwise("xor", self, other)

    def __lshift__(self, other: Operand) -> Tensor:
        return elementwise("shl", self, other)

    def __rshift__(self, other: Operand) -> Tensor:
        return elementwise("shr", self, other)

    def __lt__(self, other: Operand) -> Tensor:
        return elementwise("lt", self, other)

    def __le__(self, other: Operand) -> Tensor:
        return elementwise("le", self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return elementwise("lt", other, self)

    def __ge__(self, other: Operand) -> Tensor:
        return elementwise("le", other, self)

    def __eq__(self, other: object) -> Tensor:  # type: ignore[override]
        if not isinstance(other, Tensor | int | float | Expr):
            return NotImplemented
        return elementwise("eq", self, other)

    def __ne__(self, other: object) -> Tensor:  # type: ignore[override]
        if not isinstance(other, Tensor | int | float | Expr):
            return NotImplemented
        return ~elementwise("eq", self, other)


def emit(primitive: str | Primitive, *inputs: Tensor | Node, **params: Any) -> Tensor:
    """A node of any primitive, unchecked."""
    nodes = [x.node if isinstance(x, Tensor) else x for x in inputs]
    return Tensor(current().emit(primitive, *nodes, **params))


def as_tensor(operand: Operand, dtype: DType | None = None) -> Tensor:
    """A number or a dimension as a scalar; a tensor as it is."""
    if isinstance(operand, Tensor):
        return operand
    if isinstance(operand, Expr):
        return Tensor(current().sizes(np.array(operand), INT64)).cast(dtype or INT64)
    if not isinstance(operand, int | float):
        return Tensor(_constant(operand, dtype))
    scalars, key = current().trace.scalars, (repr(operand), dtype)  # 0, 0.0 and -0.0 differ.
    if key not in scalars:
        scalars[key] = _constant(operand, dtype)
    return Tensor(scalars[key])


def _constant(operand: float, dtype: DType | None) -> Node:
    array = np.asarray(operand)
    if dtype is None:
        dtype = FLOAT32 if is_float(array.dtype) else BOOL if array.dtype == BOOL else INT64
    elif not is_float(dtype):
        least, greatest = limits(dtype)
        if not least <= operand <= greatest or operand != int(operand):
            raise ShapeError(f"{operand} is not a value of {dtype.name}")
    if dtype in HALVES:
        return Tensor(current().constant(convert(array, FLOAT32))).cast(dtype).node
    return current().constant(convert(array, dtype))


def broadcast_shape(*operands: Shape) -> Shape:
    """The common shape. What must hold for it becomes a requirement."""
    shape, conditions = shapes.broadcast_shapes(operands)
    for condition in conditions:
        listed = " and ".join(map(format_shape, dict.fromkeys(s for s in operands if s)))
        current().require(condition, f"the shapes {listed} cannot broadcast")
    return shape


def broadcast(*tensors: Tensor) -> list[Tensor]:
    shape = broadcast_shape(*[tensor.shape for tensor in tensors])
    return [tensor._expand(shape) for tensor in tensors]


def elementwise(op: str, *operands: Operand) -> Tensor:
    """Any row of the elementwise table, with broadcasting."""
    values = operands[1:] if op == "where" else operands
    dtype = next((value.dtype for value in values if isinstance(value, Tensor)), None)
    if dtype is None and any(isinstance(value, float) for value in values):
        dtype = FLOAT32
    tensors = [as_tensor(value, dtype) for value in values]
    if op == "where":
        tensors.insert(0, as_tensor(operands[0]))
    return emit(op, *broadcast(*tensors))


def from_front(index: Dim, size: Dim) -> Dim:
    """A negative index counts from the end."""
    return shapes.choose(shapes.lt(index, 0), index + size, index)


def normalise_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def normalise_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    """The axes counted from the front, in ascending order."""
    result = sorted(normalise_axis(axis, rank) for axis in axes)
    if len(set(result)) < len(result):
        raise ShapeError(f"the axes {list(axes)} name one axis twice")
    return tuple(result)


def fixed(dim: Dim) -> int:
    """A size as a number, now. If it is symbolic, `compile` builds for each size met."""
    if isinstance(dim, int):
        return dim
    raise needs_value(as_tensor(dim).node)


def list_length(dim: Dim) -> int:
    """As `fixed`, for the size of a tensor whose elements are then traced one by one."""
    low, high = shapes.bounds(dim)
    if 0 < high - low < _FEW_LENGTHS:
        dim = next((length for length in range(low, high) if is_one(dim - length + 1)), high)
    if (length := fixed(dim)) > _LONGEST_LIST:
        raise UnsupportedError(f"it lists {length} sizes or axes; the limit is {_LONGEST_LIST}")
    return length


def needs_value(node: Node) -> NeedsValueError:
    """The error that names the model's inputs and sizes on which a node depends."""
    binders = current().trace.binders
    inputs: dict[str, None] = {}
    symbols: set[str] = set()
    fixable, pending, seen = True, [node], set[Node]()
    while pending:
        for source in ancestors([pending.pop()]):
            if source in seen:
                continue
            seen.add(source)
            for name in source.symbols.union(source.binds) & binders.keys():
                if binders[name].params.get("name"):
                    symbols.add(name)
                else:
                    pending.append(binders[name])
            if source.op == "input" and source.params["name"]:
                inputs[source.params["name"]] = None
                fixable &= bool(source.binds or source.symbols) or is_small(source)
            elif source.op == "input":
                captures = getattr(source.scope, "captures", {})
                outer = [key for key, inner in captures.items() if inner is source]
                fixable &= bool(outer)
                pending += outer
            fixable &= source.op != "random"
    if not fixable or not (inputs or symbols):
        return NeedsValueError("a rank or an axis depends on data that is computed at run time")
    causes = [f"the value of input {name!r}" for name in inputs]
    causes += [f"the size {name!r}" for name in sorted(symbols)]
    message = f"a rank or an axis depends on {' and '.join(causes)}"
    return NeedsValueError(message, list(inputs), sorted(symbols))
