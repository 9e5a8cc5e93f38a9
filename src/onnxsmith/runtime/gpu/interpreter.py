"""Triton's interpreter, with what it lacks or gets wrong put right. All its internals are here.

Its switch, TRITON_INTERPRET, holds for a whole process. This changes `triton.language` only for the
length of a turn, so the same kernels can be compiled before and after.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import ml_dtypes
import numpy as np
import torch
import triton.language as tl
from numpy.typing import NDArray
from triton.language.extra import libdevice
from triton.runtime import interpreter as inner
from triton.runtime.jit import JITFunction, mangle_type

from onnxsmith.runtime.gpu.device import Launch
from onnxsmith.runtime.gpu.memory import POISON, Memory

_BUILDER = inner.interpreter_builder
_LIBDEVICE: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(np, name)
        for name in ("exp", "expm1", "log", "log1p", "rint", "fmod", "copysign")
    },
    **{name + h: getattr(np, name + h) for name in ("sin", "cos", "tan") for h in ("", "h")},
    **{
        f"a{name}{h}": getattr(np, f"arc{name}{h}")
        for name in ("sin", "cos", "tan")
        for h in ("", "h")
    },
    # NumPy would take a square root for the exponent 0.5, which differs at -0.0 and -inf.
    "pow": lambda a, b: torch.pow(torch.tensor(a), torch.tensor(b)).numpy(),
    "erf": lambda x: torch.erf(torch.tensor(x)).numpy(),
}


@contextmanager
def installed() -> Iterator[None]:
    options = dataclasses.replace(_BUILDER.options, sanitize_overflow=False)
    with ExitStack() as stack:
        stack.enter_context(np.errstate(all="ignore"))
        stack.callback(inner._patch_lang(SimpleNamespace(__globals__={0: tl, 1: tl.core})).restore)
        for owner, changes in (
            (JITFunction, {"__call__": lambda self, *a, **k: _interpreted(self)(*a, **k)}),
            (libdevice, {name: partial(_apply, f) for name, f in _LIBDEVICE.items()}),
            (inner.ReduceOps, {"generic_reduce": _reduce}),
            (inner.ScanOps, {"generic_scan": _scan}),
            (tl.tensor, {"__index__": lambda self: int(self.handle.data.item())}),
            (_BUILDER, {"options": options, "cast_impl": _cast, "create_dot": _dot}),
            (_BUILDER, {"get_all_ones_value": _all_ones}),
        ):
            stack.enter_context(patch.multiple(owner, **changes))
        yield


def run(launch: Launch, order: Iterable[int]) -> None:
    kernel, tiling, arguments, constants = launch
    memory, function = Memory(kernel.__name__), _interpreted(kernel)
    values = [_argument(value, memory) for value in arguments]

    def load(pointers: Any, mask: Any, other: Any, *_: Any, **__: Any) -> Any:
        dtype = inner._get_np_dtype(type := pointers.get_element_ty())
        undefined = np.full(dtype.itemsize, POISON, np.uint8).view(dtype)
        hidden = np.broadcast_to(undefined if other is None else other.data, mask.data.shape)
        return inner.TensorHandle(memory.load(pointers.data, _flags(mask), hidden), type)

    def store(pointers: Any, value: Any, mask: Any, *_: Any, atomic: bool = False) -> None:
        memory.store(pointers.data, _flags(mask), value.data, atomic)

    def exchange(operation: Any, pointers: Any, value: Any, mask: Any, *_: Any) -> Any:
        assert operation == inner._ir.ATOMIC_OP.XCHG, "no kernel has another atomic operation"
        before = load(pointers, mask, None)
        store(pointers, value, mask, atomic=True)
        return before

    _BUILDER.set_grid_dim(tiling.blocks, 1, 1)
    with patch.multiple(
        _BUILDER, create_masked_load=load, create_masked_store=store, create_atomic_rmw=exchange
    ):
        for memory.block in order:
            _BUILDER.set_grid_idx(memory.block, 0, 0)
            function(*values, **constants, **tiling.sizes)


def _interpreted(kernel: Any) -> Any:
    known = inner.InterpretedFunction.rewritten_fn.get(kernel.fn)
    return known or inner.InterpretedFunction(kernel.fn).rewrite()


def _flags(mask: Any) -> NDArray[np.bool_]:
    return np.asarray(mask.data, bool)


def _argument(value: Any, memory: Memory) -> Any:
    """As the compiler takes it, where the integer 1 is a constant."""
    if isinstance(value, tuple):
        return tuple(_argument(item, memory) for item in value)
    if value is None or (isinstance(value, int) and value == 1):
        return value
    type = tl.str_to_ty(mangle_type(value), None)
    number = memory.address(value) if isinstance(value, torch.Tensor) else value
    return tl.tensor(inner.TensorHandle(np.array([number], inner._get_np_dtype(type)), type), type)


def _tensor(data: NDArray[Any], dtype: Any, is_block: bool = True) -> Any:
    type = tl.block_type(dtype, list(data.shape)) if is_block else dtype
    return tl.tensor(inner.TensorHandle(data, dtype), type)


def _apply(function: Callable[..., Any], *operands: Any) -> Any:
    result = function(*np.broadcast_arrays(*(x.handle.data for x in operands)))
    return _tensor(result, operands[0].dtype, any(x.type.is_block() for x in operands))


def _numbers(handle: Any) -> NDArray[Any]:
    """The interpreter holds bfloat16 as integers, and would compute with those."""
    data: NDArray[Any] = handle.data
    return data.view(ml_dtypes.bfloat16).astype(np.float32) if handle.dtype == tl.bfloat16 else data


def _cast(source: Any, type: Any) -> Any:
    stored = inner._get_np_dtype(type)
    result = _numbers(source).astype(ml_dtypes.bfloat16 if type.scalar == tl.bfloat16 else stored)
    return inner.TensorHandle(result.view(stored), type.scalar)


def _all_ones(type: Any) -> Any:
    """Some releases make it from -1, which NumPy refuses for an unsigned type."""
    return inner.TensorHandle(~np.zeros(1, inner._get_np_dtype(type)), type.scalar)


def _dot(a: Any, b: Any, sums: Any, *_: Any) -> Any:
    """Bytes go through float64, which holds their sums exactly and has a fast product."""
    wide = np.float64 if sums.dtype.is_int() else sums.data.dtype
    product = _numbers(a).astype(wide, copy=False) @ _numbers(b).astype(wide, copy=False)
    return inner.TensorHandle(sums.data + product.astype(sums.data.dtype, copy=False), sums.dtype)


def _combined(operation: Any, dtype: Any, a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    data: NDArray[Any] = operation.combine_fn(_tensor(a, dtype), _tensor(b, dtype)).handle.data
    return data


def _reduce(self: Any, operands: Any) -> Any:
    """By halves. The interpreter would go element by element."""
    (operand,) = operands
    data = operand.handle.data
    while data.shape[self.axis] > 1:
        data = _combined(self, operand.dtype, *np.split(data, 2, self.axis))
    return [self.to_tensor(data if self.keep_dims else data.squeeze(self.axis), operand.dtype)]


def _scan(self: Any, operands: Any) -> Any:
    """By doubling distances."""
    (operand,) = operands
    data, distance = np.moveaxis(operand.handle.data, self.axis, 0), 1
    while distance < len(data):
        joined = _combined(self, operand.dtype, np.roll(data, distance, 0), data)
        data, distance = np.concatenate([data[:distance], joined[distance:]]), 2 * distance
    return [self.to_tensor(np.moveaxis(data, 0, self.axis), operand.dtype)]
