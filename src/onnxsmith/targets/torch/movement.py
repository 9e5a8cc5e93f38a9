"""Views, copies, indexing, and the tensors that are made from sizes alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from onnxsmith.core.dtypes import INT64, is_float
from onnxsmith.core.graph import Node
from onnxsmith.passes.patterns import number, unbroadcast
from onnxsmith.shapes import Dim
from onnxsmith.shapes.axes import added_axes, merged_axes
from onnxsmith.targets.torch.dtypes import torch_dtype
from onnxsmith.targets.torch.syntax import Operand, attribute, call, method, subscript
from onnxsmith.targets.torch.translator import Translator, translates

_ALL = slice(None)
_SCATTER_REDUCTIONS = {"mul": "prod", "max": "amax", "min": "amin"}


@translates("iota")
def iota(t: Translator, node: Node) -> Operand:
    return call("torch.arange", t.size(node.params["size"]), device=t.device)


@translates("sizes")
def sizes(t: Translator, node: Node) -> Operand:
    values = t.sizes(node.params["values"])
    if len(values) == 1:
        return t.full(node.shape, values[0], node)
    dtype = None if node.dtype == INT64 else torch_dtype(node.dtype)
    vector = call("torch.tensor", values, dtype=dtype, device=t.device)
    return vector if len(node.shape) == 1 else method(vector, "reshape", *node.shape)


@translates("random")
def random(t: Translator, node: Node) -> Operand:
    function = "torch.rand" if node.params["distribution"] == "uniform" else "torch.randn"
    return call(function, tuple(t.sizes(node.shape)), dtype=t.dtype(node), device=t.device)


@translates("reshape")
def reshape(t: Translator, node: Node) -> Operand:
    (source,), shape = node.inputs, node.shape
    dropped = added_axes(shape, source.shape)
    if dropped and source.op == "slice" and t.is_private(source):
        return _sliced(t, source, dropped)
    x = t.tensor(source)
    if added := added_axes(source.shape, shape):
        if len(added) == 1:
            return method(x, "unsqueeze", added[0])
        return subscript(x, [None if axis in added else _ALL for axis in range(added[-1] + 1)])
    runs = [run for run in merged_axes(source.shape, shape) or [[]] if len(run) != 1]
    if dropped and (len(dropped) == 1 or len(runs) != 1):
        return method(x, "squeeze", dropped[0] if len(dropped) == 1 else tuple(dropped))
    if len(runs) == 1 and (run := runs[0]):
        if run[-1] < len(source.shape) - 1:
            return method(x, "flatten", run[0], run[-1])
        return method(x, "flatten", run[0]) if run[0] else method(x, "flatten")
    groups = merged_axes(shape, source.shape) or [[]]
    splits = [axis for axis, run in enumerate(groups) if len(run) != 1]
    if len(splits) == 1 and len(shape) > 2 and (run := groups[splits[0]]):
        axis = -1 if splits[0] == len(groups) - 1 else splits[0]
        return method(x, "unflatten", axis, tuple(t.sizes(shape[at] for at in run)))
    return method(x, "reshape", *(t.sizes(shape) if shape else [()]))


@translates("transpose")
def transpose(t: Translator, node: Node) -> Operand:
    x, order = t.tensor(node.inputs[0]), node.params["order"]
    moved = [axis for axis, source in enumerate(order) if axis != source]
    if len(order) == 2:
        return attribute(x, "T")
    return method(x, "transpose", *moved) if len(moved) == 2 else method(x, "permute", *order)


@translates("broadcast")
def broadcast(t: Translator, node: Node) -> Operand:
    if (value := t.scalar(node)) is not None:
        return t.full(node.shape, value, node)
    return method(t.tensor(node.inputs[0]), "expand", *t.sizes(node.shape))


@translates("slice")
def slice_(t: Translator, node: Node) -> Operand:
    return _sliced(t, node, [])


def _sliced(t: Translator, node: Node, dropped: Sequence[int]) -> Operand:
    (source,), starts, steps = node.inputs, node.params["starts"], node.params["steps"]
    x = t.tensor(source)
    if flipped := [axis for axis, step in enumerate(steps) if step < 0]:
        x = method(x, "flip", *flipped)
    items: list[Any] = []
    for axis, (whole, start, step, count) in enumerate(
        zip(source.shape, starts, steps, node.shape)
    ):
        start = whole - 1 - start if step < 0 else start
        if axis in dropped:
            items.append(_position(t, start, whole))
        else:
            items.append(_range(t, whole, start, abs(step), count))
    return _indexed(x, items, len(items))


def _position(t: Translator, index: Dim, whole: Dim) -> Operand:
    """Counted from the end where that is simpler."""
    back = index - whole
    simpler = isinstance(back, int) and back < 0 and not isinstance(index, int)
    return t.size(back if simpler else index)


def _range(t: Translator, whole: Dim, start: Dim, step: int, count: Dim) -> slice:
    stop = start + count * step
    beyond = stop - whole
    return slice(
        None if start == 0 else t.size(start),
        None if isinstance(beyond, int) and beyond >= 0 else t.size(stop),
        None if step == 1 else step,
    )


def _indexed(x: Operand, items: list[Any], rank: int) -> Operand:
    items += [_ALL] * (rank - len(items))
    used = [axis for axis, item in enumerate(items) if item != _ALL]
    if not used:
        return x
    if used[0] > 1 and used[-1] == rank - 1:
        return subscript(x, [..., *items[used[0] :]])
    return subscript(x, items[: used[-1] + 1])


@translates("concat")
def concat(t: Translator, node: Node) -> Operand:
    return call("torch.cat", [t.tensor(x) for x in node.inputs], dim=node.params["axis"] or None)


@translates("pad")
def pad(t: Translator, node: Node) -> Operand:
    x, fill = node.inputs
    pairs = list(zip(node.params["before"], node.params["after"]))[::-1]
    while pairs[-1] == (0, 0) and len(pairs) > 1:
        pairs.pop()
    counts = tuple(t.sizes(count for pair in pairs for count in pair))
    value = number(fill)
    if value is None or (not is_float(x.dtype) and abs(value) > 2**53):  # F.pad takes a float.
        return call("pad_with", t.tensor(x), counts, t.tensor(fill))
    is_zero = value == 0 and math.copysign(1, value) > 0
    return call("F.pad", t.tensor(x), counts, value=None if is_zero else t.scalar(fill))


def _indices(t: Translator, nodes: Sequence[Node]) -> list[Operand]:
    """Indices broadcast against each other, so one of them in full is enough."""
    sources = [unbroadcast(node) for node in nodes]
    shape = nodes[0].shape if nodes else ()
    for axis in range(-len(shape), 0):
        if not any(len(x.shape) >= -axis and x.shape[axis] == shape[axis] for x in sources):
            sources[0] = nodes[0]
    return [t.tensor(x) for x in sources]


@translates("gather")
def gather(t: Translator, node: Node) -> Operand:
    x, *indices = node.inputs
    numbers = [t.scalar(index) for index in indices]
    if None not in numbers and indices[0].shape:
        numbers[0] = None
    tensors = iter(_indices(t, [index for index, n in zip(indices, numbers) if n is None]))
    items = [next(tensors) if n is None else n for n in numbers]
    return _indexed(t.tensor(x), [*[_ALL] * node.params["axis"], *items], len(x.shape))


@translates("scatter")
def scatter(t: Translator, node: Node) -> Operand:
    x, updates, *indices = node.inputs
    combine = node.params["combine"]
    operands = t.tensor(x), tuple(_indices(t, indices)), t.tensor(updates)
    if combine in _SCATTER_REDUCTIONS:
        return call("scatter_reduce", *operands, _SCATTER_REDUCTIONS[combine])
    return method(operands[0], "index_put", *operands[1:], accumulate=combine == "add" or None)


@translates("nonzero")
def nonzero(t: Translator, node: Node) -> Operand:
    return method(method(t.tensor(node.inputs[0]), "nonzero"), "squeeze", 1)
