"""A model's inputs as traced values: named sizes, and constants in place of inputs."""

from __future__ import annotations

import keyword
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx_ir as ir

from onnxsmith.core import ops
from onnxsmith.core.builder import current
from onnxsmith.core.dtypes import BOOL, INT64, Array, DType, dtype_name, is_float
from onnxsmith.core.graph import TensorType
from onnxsmith.core.tensor import NeedsValueError, Tensor
from onnxsmith.errors import InputError, ModelError, UnsupportedError
from onnxsmith.files.elements import dtype_from_onnx
from onnxsmith.files.limits import MAX_RANK
from onnxsmith.files.maps import map_type
from onnxsmith.operators.values import Listed, Maybe, Opaque, Packed, Value, map_dtype
from onnxsmith.shapes import MAX_SIZE, Dim, symbol

#: A number, a name, or None for a size of its own.
DeclaredShape: TypeAlias = Sequence[int | str | None]
#: Sets of axes, each by its input's name and its number, that have a size of their own.
Parting: TypeAlias = Sequence[Sequence[tuple[str, int]]]


class NeedsShapeError(NeedsValueError):
    """An input's rank is not declared. The trace can go on once `shapes` gives it one."""

    def __init__(self, message: str, unranked: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.unranked = tuple(unranked)


def is_symbol(name: object) -> bool:
    """Whether a dimension's name can stand in a formula."""
    if not isinstance(name, str):
        return False
    return name.isidentifier() and not keyword.iskeyword(name) and name not in ("min", "max")


def declared_shape(value: ir.Value) -> DeclaredShape | None:
    if value.shape is None:
        return None
    return [(n if n >= 0 else None) if isinstance(n, int) else n.value for n in value.shape]


class Inputs:
    """Makes the inputs of the current builder, and names their sizes."""

    def __init__(
        self,
        declared: Mapping[ir.Value, DeclaredShape | None],
        dims: Mapping[str, int],
        apart: bool | Parting,
        lenient: bool,
    ) -> None:
        self._declared, self._dims, self._lenient = declared, dims, lenient
        self._all_apart = apart is True
        groups = () if isinstance(apart, bool) else apart
        #: An axis that was parted from its name -> the first of those that went with it.
        self._leaders = {site: group[0] for group in groups for site in group}
        self._parted: dict[tuple[str, int], Dim] = {}
        self._uses = Counter(n for s in declared.values() for n in s or () if isinstance(n, str))
        self._taken = set(self._uses)
        #: Each symbol, with the name that the model has for it, if any.
        self.symbols: dict[str, str | None] = {}
        self.values = {value: self._make(value) for value in declared}
        if unknown := [name for name in dims if name not in self._taken]:
            known = ", ".join(dict.fromkeys([*self._uses, *self.symbols])) or "none"
            raise InputError(f"no input has a dimension {unknown[0]!r}; the model's are: {known}")

    def _make(self, value: ir.Value) -> Value:
        name, type, shape = value.name or "", value.type, self._declared[value]
        if not isinstance(type, ir.OptionalType):
            return self._content(name, type, shape, shared=True)
        present = self._tensor(f"{name}.present", BOOL, [])
        # An empty optional has no sizes, so it cannot vouch for those of other inputs.
        content = self._content(name, type.elem_type, shape, shared=False)
        return Opaque() if isinstance(content, Opaque) else Maybe(present, content)

    def _content(
        self, name: str, type: Any, shape: DeclaredShape | None, shared: bool
    ) -> Tensor | Packed | Opaque:
        many = isinstance(type, ir.SequenceType)
        leaf = type.elem_type if many else type
        if (found := map_type(leaf)) is not None:
            code = found.value_type.tensor_type.elem_type or onnx.TensorProto.FLOAT
            length = [self._own(name, "length")] if many else []
            return self._tensor(name, map_dtype(dtype_from_onnx(code)), length)
        if not isinstance(leaf, ir.TensorType) or leaf.dtype.name.startswith(("UNDEF", "COMPLEX")):
            if self._lenient:
                return Opaque()
            if leaf is None or leaf.dtype == ir.DataType.UNDEFINED:
                raise ModelError(f"input {name!r} has no type")
            raise UnsupportedError(f"input {name!r} has the type {type}, which is not supported")
        dtype = dtype_from_onnx(leaf.dtype.value)
        if shape is not None and len(shape) > MAX_RANK:
            raise UnsupportedError(f"input {name!r} has rank {len(shape)}; the limit is {MAX_RANK}")
        if many:
            return self._sequence(name, dtype, shape)
        if shape is not None:
            sizes = [self._size(name, axis, size, shared) for axis, size in enumerate(shape)]
            return self._tensor(name, dtype, sizes)
        if self._lenient:
            return Opaque(dtype)
        unranked = [
            value.name or ""
            for value, declared in self._declared.items()
            if declared is None and isinstance(value.type, ir.TensorType)
        ]
        message = f"input {name!r} has no declared rank: give it a shape, as in --shape {name}=n,3"
        raise NeedsShapeError(message, unranked or [name])

    def _sequence(self, name: str, dtype: DType, shape: DeclaredShape | None) -> Packed:
        # One name may stand for another size in each element.
        sizes = (self._dims.get(n) if isinstance(n, str) else n for n in shape or ())
        width = self._own(name, "rank") if shape is None else len(shape)
        data = self._tensor(name, dtype, [self._own(name, "size")])
        table = self._tensor(f"{name}.shapes", INT64, [self._own(name, "length"), width])
        return Packed(data, table, None if shape is None else tuple(sizes))

    def _size(self, name: str, axis: int, size: int | str | None, shared: bool) -> Dim:
        if isinstance(size, int):
            return size
        if size is not None and size in self._dims:
            return self._dims[size]
        if size is None or not is_symbol(size):
            return self._own(name, axis, size)
        if self._uses[size] > 1 and (self._all_apart or not shared):
            return self._own(name, axis, size)
        if leader := self._leaders.get((name, axis)):
            if leader not in self._parted:
                self._parted[leader] = self._own(*leader, size)
            return self._parted[leader]
        self.symbols[size] = size
        return symbol(size)

    def _own(self, name: str, part: int | str, declared: str | None = None) -> Dim:
        own = re.sub(r"\W|^(?=\d)", "_", f"{name}_{part}", flags=re.ASCII)
        while own in self._taken:
            own += "_"
        self._taken.add(own)
        if own in self._dims:
            return self._dims[own]
        self.symbols[own] = declared
        return symbol(own)

    def _tensor(self, name: str, dtype: DType, shape: Sequence[Dim]) -> Tensor:
        return Tensor(current().input(TensorType(dtype, tuple(shape)), name))


def check_size(size: object, what: str) -> int:
    if not isinstance(size, int | np.integer) or not 0 <= size <= MAX_SIZE:
        raise InputError(f"{what} must be a whole number from 0 to {MAX_SIZE}, not {size!r}")
    return int(size)


def given_value(declared: ir.Value, given: Any) -> Value:
    """The constant that takes the place of an input."""
    name, type = declared.name, declared.type
    optional = isinstance(type, ir.OptionalType)
    type = type.elem_type if isinstance(type, ir.OptionalType) else type
    many = isinstance(type, ir.SequenceType)
    leaf = type.elem_type if isinstance(type, ir.SequenceType) else type
    if not isinstance(leaf, ir.TensorType):
        raise InputError(f"input {name!r} holds no tensors, so it cannot be given a fixed value")
    dtype = dtype_from_onnx(leaf.dtype.value)
    if given is None and optional:
        return Maybe(ops.constant(False), Listed(dtype))
    items = tuple(ops.constant(_fitted(declared, x, dtype)) for x in (given if many else [given]))
    content = Listed(dtype, items) if many else items[0]
    return Maybe(ops.constant(True), content) if optional else content


def _fitted(declared: ir.Value, given: Any, dtype: DType) -> Array:
    place, shape = f"the value for input {declared.name!r}", declared_shape(declared)
    try:
        source = np.asarray(given)
        with np.errstate(all="ignore"):
            array = source.astype(dtype)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{place} is no {dtype_name(dtype)} tensor") from None
    if not is_float(dtype) and not np.array_equal(array, source):
        raise InputError(f"{place} does not fit its type, {dtype_name(dtype)}")
    if shape is None:
        return array
    # A command line gives numbers without a shape.
    sizes = [size if isinstance(size, int) else -1 for size in shape]
    if array.ndim <= 1 and array.ndim != len(shape) and sizes.count(-1) <= 1:
        known = abs(int(np.prod(sizes)))
        if array.size == known or (-1 in sizes and known and array.size % known == 0):
            array = array.reshape(sizes)
    if array.ndim != len(shape) or any(a not in (-1, b) for a, b in zip(sizes, array.shape)):
        raise InputError(f"{place} has shape {list(array.shape)}, not {list(shape)}")
    return array
