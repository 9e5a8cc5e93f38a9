"""Turn a function on tensors into one node that keeps the function as its body."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

from onnxsmith.core import ops
from onnxsmith.core.builder import Builder, current
from onnxsmith.core.composite import Composite
from onnxsmith.core.dtypes import FLOAT32, is_narrow_float
from onnxsmith.core.graph import Node, TensorType, TupleType
from onnxsmith.core.tensor import Tensor, emit

P = ParamSpec("P")
Result = TypeVar("Result", bound=Tensor | tuple[Tensor, ...])


def composite(function: Callable[P, Result]) -> Callable[P, Result]:
    """The result is the node's `kind`, by which it is matched: `node.kind is composites.conv`.

    Tensors are positional, and only trailing ones may be None. Parameters are keywords with
    hashable values. The body draws no random numbers, and no result has a size from data.
    """

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> Result:
        tensors = cast(list[Tensor], list(args))
        while tensors[-1] is None:
            tensors.pop()
        params = (function.__kwdefaults__ or {}) | kwargs
        builder = current()
        types = tuple(x.node.tensor_type for x in tensors)
        key = function, types, tuple(sorted(params.items()))
        if key not in builder.trace.composites:
            builder.trace.composites[key] = _trace(call, function, types, params)
        primitive = builder.trace.composites[key]
        for requirement in primitive.body.guards.get(None, ()):
            builder.add_requirement(replace(requirement, origin=None))
        result = emit(primitive, *tensors, **params)
        several = isinstance(result.node.type, TupleType)
        return cast(Result, tuple(ops.items(result)) if several else result)

    return call


def widened(function: Callable[P, Tensor]) -> Callable[P, Tensor]:
    """Give the function float32 for narrow floats, which cannot hold its counts and epsilons.

    The result has the type of the first argument.
    """

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> Tensor:
        tensors: Any = args
        wide: Any = [
            x.cast(FLOAT32) if x is not None and is_narrow_float(x.dtype) else x for x in tensors
        ]
        return function(*wide, **kwargs).cast(tensors[0].dtype)

    return call


def inline(node: Node) -> Tensor | tuple[Tensor, ...]:
    """Trace a composite node's body in its place."""
    assert isinstance(node.primitive, Composite)
    result = node.primitive.expand(*map(Tensor, node.inputs), **node.params)
    return cast(Tensor | tuple[Tensor, ...], result)


def _trace(
    call: Callable[..., Any],
    function: Callable[..., Any],
    types: tuple[TensorType, ...],
    params: dict[str, Any],
) -> Composite:
    # The body serves every node of this signature, so it belongs to no ONNX node.
    with Builder(current()) as builder, builder.origin():
        result = function(*(Tensor(builder.input(type)) for type in types), **params)
    several = isinstance(result, tuple)
    body = builder.finish([x.node for x in (result if several else [result])])
    results = tuple(node.tensor_type for node in body.outputs)
    type = TupleType(results) if several else results[0]
    return Composite(
        function.__name__, lambda *_, **__: type, body=body, expand=function, function=call
    )
