"""Loop, Scan and SequenceMap."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import onnx_ir as ir

from onnxsmith import shapes
from onnxsmith.core import control, ops
from onnxsmith.core.builder import Builder, current
from onnxsmith.core.dtypes import BOOL, INT64
from onnxsmith.core.facts import Undecided
from onnxsmith.core.tensor import SIZE_LIMIT, NeedsValueError, Tensor, as_tensor, needs_value
from onnxsmith.errors import ModelError, ShapeError, UnsupportedError
from onnxsmith.files.elements import dtype_from_onnx
from onnxsmith.operators import cases
from onnxsmith.operators.forms import Form, common_form, form_of
from onnxsmith.operators.registry import operator
from onnxsmith.operators.standard.optionals import optional_get_element
from onnxsmith.operators.standard.sequences import sequence_at, sequence_insert
from onnxsmith.operators.values import (
    Either,
    Listed,
    Maybe,
    Opaque,
    Packed,
    TensorSequence,
    Value,
    describe,
)
from onnxsmith.operators.walk import Subgraph
from onnxsmith.shapes import Dim


@dataclass(frozen=True)
class _Step:
    carried: Sequence[Value]
    stacked: Sequence[Value] = ()
    proceed: Value | bool = True


_Body = Callable[[Tensor, list[Value]], _Step]
_Results = tuple[list[Value], list[Tensor]]


@operator("Loop")
def loop(
    count: Tensor | None, condition: Tensor | None, *initial: Value, body: Subgraph
) -> list[Value]:
    """Like other engines, this heeds the body's condition even where the node is given none."""
    if len(body.graph.inputs) < 2 or len(body.graph.outputs) <= len(initial):
        raise ModelError("the body lacks some of the inputs or outputs of a loop")
    # The body says whether it wants its counter and its condition as scalars or as vectors.
    wanted = [[1] if x.shape is not None and len(x.shape) else [] for x in body.graph.inputs[:2]]
    plain = [False] * len(initial)

    def step(index: Tensor, carried: list[Value]) -> _Step:
        counter = control.bounded_counter(index, trips).reshape(wanted[0])
        proceed, *results = body(counter, ops.full(wanted[1], True), *carried)
        plain[:] = [not isinstance(value, Maybe) for value in results[: len(carried)]]
        return _Step(results[: len(carried)], results[len(carried) :], proceed)

    trips = None if count is None else count.dim()
    if isinstance(trips, int) and trips >= SIZE_LIMIT:
        trips = None  # How exporters write "until the condition fails".
    start = ops.constant(True) if condition is None else condition
    final, stacked = _repeat(step, initial, trips, start, body)
    return [*(optional_get_element(x) if bare else x for x, bare in zip(final, plain)), *stacked]


@operator("Scan")
def scan(
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    directions: Sequence[int] = (),
    version: int | None = None,
) -> list[Value]:
    if not 1 <= num_scan_inputs <= len(inputs) - (version == 8):
        raise ModelError(f"it has too few inputs to scan {num_scan_inputs} of them")
    states, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    if version == 8:
        return _scan_batches(states[0], states[1:], scanned, directions, body)
    axes = _one_each(scan_input_axes, scanned, "scan_input_axes")
    rows = [x.move_axis(axis, 0) for x, axis in zip(scanned, axes)]
    final, stacked = _scan(states, _directed(rows, scan_input_directions), body)
    stacked = _directed(stacked, scan_output_directions)
    axes = _one_each(scan_output_axes, stacked, "scan_output_axes")
    return [*final, *(x.move_axis(0, axis) for x, axis in zip(stacked, axes))]


def _scan(states: Sequence[Value], rows: Sequence[Tensor], body: Subgraph) -> _Results:
    def step(index: Tensor, carried: list[Value]) -> _Step:
        results = body(*carried, *(ops.gather(x, index) for x in rows))
        return _Step(results[: len(carried)], results[len(carried) :])

    trips = ops.common_dim([x.shape[0] for x in rows], "the scanned inputs differ in length")
    return _repeat(step, states, trips, ops.constant(True), body)


def _scan_batches(
    lengths: Tensor | None,
    states: Sequence[Tensor],
    scanned: Sequence[Tensor],
    directions: Sequence[int],
    body: Subgraph,
) -> list[Value]:
    """Scan 8 scans axis 1, apart for each item of a batch, and pads its outputs with zeros."""
    longest = ops.common_dim([x.shape[1] for x in scanned], "the scanned inputs differ in length")

    def item(index: Tensor, _: list[Value]) -> _Step:
        length = longest if lengths is None else ops.gather(lengths, index).dim(0)
        ops.require(shapes.le(length, longest), "a sequence length exceeds the scanned axis")
        rows = _directed([ops.gather(x, index).narrow(0, 0, length) for x in scanned], directions)
        final, stacked = _scan([ops.gather(x, index) for x in states], rows, body)
        padded = [
            ops.pad(x, [0] * x.rank, [longest - length, *[0] * (x.rank - 1)]) for x in stacked
        ]
        return _Step([], [*final, *(ops.with_shape(x, [longest, *x.shape[1:]]) for x in padded)])

    batch = ops.common_dim([x.shape[0] for x in (*states, *scanned)], "the batch sizes differ")
    return [*_repeat(item, [], batch, ops.constant(True), body)[1]]


def _one_each(settings: Sequence[int], tensors: Sequence[Tensor], name: str) -> Sequence[int]:
    if settings and len(settings) != len(tensors):
        raise ModelError(f"{name} has {len(settings)} entries for {len(tensors)} tensors")
    return settings or [0] * len(tensors)


def _directed(rows: Sequence[Tensor], directions: Sequence[int]) -> list[Tensor]:
    backward = _one_each(directions, rows, "a list of directions")
    return [ops.flip(x, 0) if flag else x for x, flag in zip(rows, backward)]


@operator("SequenceMap")
def sequence_map(*inputs: Tensor | TensorSequence, body: Subgraph) -> list[Value]:
    lengths = [x.length for x in inputs if not isinstance(x, Tensor)]
    length = ops.common_dim(lengths, "the sequences differ in length")

    def apply(index: Tensor) -> list[Tensor]:
        items = (x if isinstance(x, Tensor) else sequence_at(x, index) for x in inputs)
        return _tensors([cases.chosen(x) for x in body(*items)])

    def step(index: Tensor, carried: list[Value]) -> _Step:
        sequences = [x for x in carried if isinstance(x, Listed | Packed)]
        return _Step([sequence_insert(*pair) for pair in zip(sequences, apply(index))])

    if length == 0:
        codes = [value.dtype.value if value.dtype else 0 for value in body.graph.outputs]
        return [Listed(dtype_from_onnx(code)) for code in codes]
    if isinstance(length, int) and any(isinstance(x, Listed) for x in inputs):
        results = [apply(as_tensor(index)) for index in range(length)]
        body.forget()
        return [Listed(items[0].dtype, items) for items in zip(*results)]
    with Builder(current()):  # Only to learn the element types.
        empty = [Listed(x.dtype) for x in apply(as_tensor(0))]
    return _repeat(step, empty, length, ops.constant(True), body)[0]


def _repeat(
    step: _Body, initial: Sequence[Value], trips: Dim | None, start: Tensor, body: Subgraph
) -> _Results:
    """A native loop, or an unrolled one where ranks or axes change from step to step."""
    step = _decided(step, body)
    if current().trace.unrolls:
        with suppress(UnsupportedError):
            return _unrolled(step, initial, trips, start)
    try:
        return _rolled(step, initial, trips, start, body)
    except NeedsValueError as error:
        if error.inputs or error.symbols:
            raise
        obstacle = error
    try:
        results = _unrolled(step, initial, trips, start)
    except NeedsValueError as error:
        if error.inputs or error.symbols:
            raise NeedsValueError(f"{error} ({obstacle})", error.inputs, error.symbols) from None
        raise NeedsValueError(f"how often it runs depends on data, and {obstacle}") from None
    body.forget()
    return results


def _decided(step: _Body, body: Subgraph) -> _Body:
    """The step, with one rank for each result."""
    outer = current()

    def ranked(value: Value, declared: ir.Value) -> Value:
        try:
            return cases.chosen(value)
        except Undecided as question:
            # A size from outside is the same in each step, so the whole loop is traced for it.
            if all(map(outer.sees, shapes.symbols_of([question.size]))):
                raise
            assert isinstance(value, Either)
            if body.walk.lenient:
                return Opaque(value.dtype)
            if declared.shape is None or len(declared.shape) not in value.ranks:
                raise needs_value(as_tensor(question.size).node) from None
            return cases.with_rank(value, len(declared.shape))

    def decided(index: Tensor, carried: list[Value]) -> _Step:
        result = step(index, carried)
        values, count = [*result.carried, *result.stacked], len(result.carried)
        if any(isinstance(value, Either) for value in values):
            values = list(map(ranked, values, body.graph.outputs[-len(values) :]))
        return _Step(values[:count], values[count:], result.proceed)

    return decided


class _Widened(Exception):
    """A step gives something that the forms of the carried values cannot hold."""


def _rolled(
    step: _Body, initial: Sequence[Value], trips: Dim | None, start: Tensor, body: Subgraph
) -> _Results:
    forms, lenient = [form_of(value) for value in initial], body.walk.lenient
    # An outer loop traces this one several times. Each goes on from what the last one found.
    key, changing = (body.graph, body.frame.callers, *forms), set[tuple[int, int]]()
    if hint := body.walk.hints.get(key):
        sizes = [n for form in hint[0] for n in form.pattern or () if n is not None]
        if all(map(current().sees, shapes.symbols_of(sizes))):
            forms, changing = list(hint[0]), set(hint[1])

    def flat_step(index: Tensor, tensors: list[Tensor]) -> control.Iteration:
        before = _rebuild(forms, tensors)
        after = step(index, list(before))
        if len(after.carried) != len(before):
            raise ModelError(f"the body gives back fewer than its {len(before)} carried values")
        needed = [common_form(*pair, current().binders) for pair in zip(before, after.carried)]
        wider = list(map(Form.widened, forms, needed))
        if any(form.kind == "opaque" for form in wider) and not lenient:
            raise NeedsValueError("a carried value changes its rank")
        if wider != forms:
            forms[:] = wider
            changing.clear()
            raise _Widened
        return control.Iteration(
            _flatten(forms, after.carried), _tensors(after.stacked), _flag(after)
        )

    while True:
        try:
            final, stacked = control.loop(
                flat_step, _flatten(forms, initial), trips, start, changing
            )
        except _Widened:
            continue
        body.walk.hints[key] = forms, changing
        return _rebuild(forms, final), stacked


def _unrolled(step: _Body, initial: Sequence[Value], trips: Dim | None, start: Tensor) -> _Results:
    if trips is not None and not isinstance(trips, int):
        raise needs_value(as_tensor(trips).node)
    carried, proceed, rows = list(initial), start, list[list[Tensor]]()
    while (trips is None or len(rows) < trips) and proceed.value().item():
        if len(rows) == control.MOST_UNROLLED:
            raise UnsupportedError("a rank or an axis changes from step to step of a long loop")
        result = step(as_tensor(len(rows), INT64), carried)
        carried, proceed = list(result.carried), _flag(result)
        rows.append(_tensors(result.stacked))
    if not rows:
        with Builder(current()):  # Only to learn the types of the stacked outputs.
            first = _tensors(step(as_tensor(0), carried).stacked)
        sizes = [[size if isinstance(size, int) else 0 for size in x.shape] for x in first]
        return carried, [ops.zeros([0, *shape], x.dtype) for x, shape in zip(first, sizes)]
    return carried, [ops.stack(column) for column in zip(*rows)]


def _flatten(forms: Sequence[Form], values: Sequence[Value]) -> list[Tensor]:
    return [x for form, value in zip(forms, values) for x in form.flatten(value)]


def _rebuild(forms: Sequence[Form], tensors: Sequence[Tensor]) -> list[Value]:
    remaining = iter(tensors)
    return [form.rebuild(remaining) for form in forms]


def _flag(step: _Step) -> Tensor:
    given = ops.constant(True) if isinstance(step.proceed, bool) else step.proceed
    (flag,) = _tensors([cases.padded(given)[0] if isinstance(given, Either) else given])
    if flag.dtype != BOOL:
        raise ShapeError(f"the body's condition is a {describe(flag)}, not a boolean")
    return flag


def _tensors(values: Sequence[Value]) -> list[Tensor]:
    for value in values:
        if isinstance(value, Opaque):
            raise UnsupportedError("the rank of an output of the body is not known")
        if not isinstance(value, Tensor):
            raise ModelError(f"the body gives a {describe(value)} where a tensor belongs")
    return [value for value in values if isinstance(value, Tensor)]
