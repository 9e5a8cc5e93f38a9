"""Gives the library the products that it is better at: the large ones, of plain floats."""

from __future__ import annotations

from dataclasses import replace

from onnxsmith import shapes
from onnxsmith.core.dtypes import FLOAT32, HALVES, is_float
from onnxsmith.runtime.gpu.tiles import FEW_ROWS
from onnxsmith.schedule import terms
from onnxsmith.schedule.steps import Branch, Call, Loop, Step, all_blocks
from onnxsmith.schedule.terms import Buffer, Term, View
from onnxsmith.shapes import MAX_SIZE, Layout
from onnxsmith.targets.gpu.calls import Gemm, Product
from onnxsmith.targets.gpu.target import Target

#: A product of halves with no more multiplications takes about as long as two launches.
_SMALL = 1 << 29
#: Up to the first depth a product is bound by memory. Beyond the second, a library would split it.
_SHALLOW, _DEEP = 256, 2048


def choose_products(steps: list[Step], target: Target) -> None:
    for block in all_blocks(steps):
        block[:] = [new for step in block for new in _chosen(step)]


def _chosen(step: Step) -> list[Step]:
    """Where the number of rows is not known, the host chooses in each call."""
    if not (isinstance(step, Call) and isinstance(call := step.arguments, Product)):
        return [step]
    if not is_float(call.dtype) or call.right.buffer.dtype != call.dtype:
        return [step]
    library = _by_library(step, call)
    most = _most_fused_rows(call) if len(library) > 1 else FEW_ROWS
    if most == MAX_SIZE or (few := shapes.le(call.left.layout.shape[0], most)).holds:
        return [step]
    if few.holds is None:
        return [
            Branch(
                shapes.indicator(few),
                [replace(step, allocates=[])],
                library,
                allocates=step.allocates,
            )
        ]
    library[0].allocates += step.allocates
    return library


def _most_fused_rows(call: Product) -> int:
    """Up to here our kernel's epilogue saves more than the library's better product would."""
    columns, depth = call.right.layout.shape
    if call.dtype not in HALVES or not (isinstance(columns, int) and isinstance(depth, int)):
        return FEW_ROWS
    if depth <= _SHALLOW:
        return MAX_SIZE
    return max(_SMALL // max(columns * depth, 1), FEW_ROWS) if depth <= _DEEP else FEW_ROWS


def _by_library(step: Call, call: Product) -> list[Step]:
    """It can add a bias, and any more of the epilogue becomes a loop."""
    loop = step.epilogue
    assert loop is not None
    shape = call.left.layout.shape[0], call.right.layout.shape[0]
    right = View(call.right.buffer, call.right.layout.transpose([1, 0]))
    out = View(step.result.buffer, Layout.dense(shape))
    gemm = Gemm(dtype=call.dtype, left=call.left, right=right, out=out)
    whole = Call("gemm", gemm, step.flops, origins=step.origins)
    if not loop.also and out.buffer.dtype in (call.dtype, FLOAT32):
        if _bare(loop.value).op == "sums":
            return [whole]
        if out.buffer.dtype == call.dtype and (bias := _bias(loop, call)):
            return [replace(whole, arguments=replace(gemm, bias=bias))]
    sums = Buffer(FLOAT32, shape)
    load = View(sums, Layout.dense(loop.shape)).load()

    def loading(value: Term) -> Term:
        return terms.rebuild(value, lambda term: load if term.op == "sums" else term)

    also = tuple((stored, loading(value)) for stored, value in loop.also)
    return [
        replace(whole, arguments=replace(gemm, out=View(sums, out.layout)), allocates=[sums]),
        replace(loop, value=loading(loop.value), also=also, origins=step.origins, allocates=[]),
    ]


def _bare(term: Term) -> Term:
    return _bare(term.args[0]) if term.op == "same" else term


def _bias(loop: Loop, call: Product) -> View | None:
    """The vector, if all that the epilogue does is to add one to each row."""
    value = _bare(loop.value)
    others = [arg.view for arg in map(_bare, value.args) if arg.op != "sums"]
    if value.op != "add" or len(others) != 1 or (view := others[0]) is None:
        return None
    *outer, inner = view.layout.strides
    if view.buffer.dtype != call.dtype or inner != 1 or any(stride != 0 for stride in outer):
        return None
    return View(view.buffer, Layout(loop.shape[-1:], (1,), view.layout.offset))
