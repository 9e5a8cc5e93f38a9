"""Moves elementwise loops into the epilogues of the kernels whose results they read."""

from __future__ import annotations

import math
from dataclasses import replace

from onnxsmith.shapes import Dim, Layout, Shape, exact_div, merge_axes, product
from onnxsmith.targets.c import terms
from onnxsmith.targets.c.steps import Call, Epilogue, Loop, Step, all_blocks, count_touches
from onnxsmith.targets.c.terms import Buffer, Term, View


def fuse_epilogues(steps: list[Step]) -> None:
    touches = count_touches(steps)
    for block in all_blocks(steps):
        producers: dict[Buffer, int] = {}
        moved = set()
        for index, step in enumerate(block):
            if isinstance(step, Loop) and step.kind == "map":
                sources = [b for b in step.buffers() if b in producers and touches[b] == 2]
                # The latest, since the kernel moves down to where the loop was.
                for buffer in sorted(set(sources), key=producers.__getitem__, reverse=True):
                    if merged := _merge(block[producers[buffer]], step, buffer):
                        moved.add(producers[buffer])
                        step = block[index] = merged
                        break
            out = step.open_result if isinstance(step, Call) else None
            if out and out.buffer.role == "temporary":
                producers[out.buffer] = index
        block[:] = [step for index, step in enumerate(block) if index not in moved]


def _merge(call: Step, loop: Loop, product_buffer: Buffer) -> Call | None:
    assert isinstance(call, Call) and call.epilogue
    target = loop.target.view
    if target is None or loop.allocates != [target.buffer]:
        return None
    staged = call.epilogue.staged
    if target.buffer.count != product_buffer.count:
        return None
    if target.buffer.dtype != product_buffer.dtype and not staged:
        return None
    order = terms.storage_order(target.layout)
    if not View(target.buffer, target.layout.transpose(order)).is_whole:
        return None
    value = terms.viewed(loop.value, lambda layout: layout.transpose(order))
    reads = [term for term in terms.walk(value) if term.buffer is product_buffer]
    if not all(term.view and term.view.is_whole for term in reads):
        return None
    shape = _as_matrix(terms.layouts(value), call.columns)
    if shape is None or (matrix := terms.reshaped(value, shape)) is None:
        return None

    result = View(target.buffer, Layout.dense(shape))
    total = Term("sums", reads[0].dtype) if staged else result.load(reads[0].dtype)
    value = terms.rebuild(matrix, lambda term: total if term.buffer is product_buffer else term)
    epilogue = replace(call.epilogue)
    while (step := _sole_reader(value, total)) and _absorb(epilogue, step, total, call.columns):
        value = _replaced(value, step, total)
    if staged or value is not total:
        epilogue.rest = Loop("map", shape, result.load(loop.target.dtype), value)
    return replace(
        call,
        fields=call.fields if staged else call.fields | {"out": result},
        epilogue=epilogue,
        origins=tuple(dict.fromkeys(call.origins + loop.origins)),
        allocates=[target.buffer if b is product_buffer else b for b in call.allocates],
    )


def _as_matrix(layouts: list[Layout], columns: Dim) -> Shape | None:
    """A shape for all these layouts whose last axis is the kernel's columns."""
    *outer, inner = merge_axes(layouts)[0].shape or [1]
    rows = exact_div(inner, columns)
    return None if rows is None else (*outer, rows, columns)


def _sole_reader(root: Term, total: Term) -> Term | None:
    readers = [term for term in terms.walk(root) for arg in term.args if arg is total]
    return readers[0] if len(readers) == 1 else None


def _replaced(root: Term, old: Term, new: Term) -> Term:
    return terms.rebuild(root, lambda term: new if term is old else term)


def _absorb(epilogue: Epilogue, step: Term, total: Term, columns: Dim) -> bool:
    """Whether the kernel can do this operation in its registers; if so, it now does."""
    if epilogue.staged or step.op not in ("add", "max", "min"):
        return False
    (other,) = (arg for arg in step.args if arg is not total)
    if step.op != "add":
        if other.op != "literal" or math.isnan(other.detail):
            return False
        low = -math.inf if epilogue.low is None else epilogue.low
        high = math.inf if epilogue.high is None else epilogue.high
        if not low <= other.detail <= high:
            return False
        setattr(epilogue, "low" if step.op == "max" else "high", other.detail)
        return True

    view = other.view
    if (
        view is None
        or view.buffer.dtype != "float32"
        or (epilogue.low, epilogue.high) != (None,) * 2
    ):
        return False
    matrix = view.layout.reshape((product(view.layout.shape[:-1]), columns))
    if matrix is None or (columns != 1 and matrix.strides[1] != 1):
        return False
    if matrix.strides[0] == 0 and epilogue.bias is None:
        epilogue.bias = View(view.buffer, matrix)
    elif epilogue.residual is None:
        epilogue.residual = View(view.buffer, matrix)
    else:
        return False
    return True
