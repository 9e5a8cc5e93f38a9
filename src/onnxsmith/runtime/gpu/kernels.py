"""The hand-written Triton kernels. Sizes in capitals come from `tiles`.

INDEX is int32 unless some address of the launch needs more. TYPE is what the tensor cores multiply.
"""

import triton
import triton.language as tl

from onnxsmith.runtime.gpu import elements


@triton.jit
def product(
    left,
    left_step,
    live_rows,
    right,
    right_step,
    live_columns,
    scales,
    zeros,
    depth,
    TYPE: tl.constexpr,
    PRECISION: tl.constexpr,
    BITS: tl.constexpr,
    BLOCK: tl.constexpr,
    RUN: tl.constexpr,
    ZERO: tl.constexpr,
    DEPTH: tl.constexpr,
    INDEX: tl.constexpr,
):
    """One tile of sums, which a generated kernel passes through its epilogue.

    `left` points to the start of each row, and `right`, `scales` and `zeros` to that of each
    column. With `scales`, weights are codes of BITS bits. BLOCK of them share a scale and a zero
    point, which is ZERO without `zeros`. RUN is a power of two, and no run lies in two blocks.
    """
    ROWS: tl.constexpr = left.shape[0]
    COLUMNS: tl.constexpr = right.shape[0]
    SUM: tl.constexpr = tl.int32 if TYPE.is_int() else tl.float32
    sums = tl.zeros([COLUMNS, DEPTH] if ROWS == 1 else [ROWS, COLUMNS], SUM)
    for start in range(0, depth, DEPTH):
        step = (start + tl.arange(0, DEPTH)).to(INDEX)[None, :]
        x = tl.load(left + step * left_step, live_rows & (step < depth), 0).to(TYPE)
        if BITS == 4:
            pair = start // 2 + tl.arange(0, DEPTH // 2)[None, :]
            pairs = tl.load(right + pair, live_columns & (pair < (depth + 1) // 2), 0)
            w = tl.interleave(pairs & 15, pairs >> 4)
        else:
            w = tl.load(right + step * right_step, live_columns & (step < depth), 0)
        if scales is not None:
            w = _dequantised(
                w, scales, zeros, live_columns, start, depth, BLOCK, min(RUN, DEPTH), ZERO
            )
        if ROWS == 1:  # The tensor cores would mostly multiply padding.
            sums += w.to(SUM) * x.to(SUM)
        else:
            sums = tl.dot(x, tl.trans(w.to(TYPE)), sums, PRECISION, out_dtype=SUM)
    return tl.sum(sums, 1)[None, :] if ROWS == 1 else sums


@triton.jit
def _dequantised(
    codes,
    scales,
    zeros,
    live,
    start,
    depth,
    BLOCK: tl.constexpr,
    RUN: tl.constexpr,
    ZERO: tl.constexpr,
):
    COLUMNS: tl.constexpr = codes.shape[0]
    DEPTH: tl.constexpr = codes.shape[1]
    first = start + tl.arange(0, DEPTH // RUN)[None, :] * RUN
    scale = tl.load(scales + first // BLOCK, live & (first < depth), 0)
    runs = tl.reshape(codes.to(tl.float32), [COLUMNS, DEPTH // RUN, RUN])
    if zeros is None:
        runs -= ZERO
    else:
        runs -= tl.load(zeros + first // BLOCK, live & (first < depth), 0)[:, :, None]
    return tl.reshape(runs * scale[:, :, None], [COLUMNS, DEPTH])


@triton.jit
def attention(
    out,
    partial_sums,
    partial_scales,
    query,
    query_strides,
    key,
    key_strides,
    value,
    value_strides,
    added,
    added_strides,
    kept,
    kept_strides,
    batches,
    key_heads,
    group,
    queries,
    keys,
    causal_offset,
    width,
    value_width,
    LANES: tl.constexpr,
    VALUE_LANES: tl.constexpr,
    SCALE: tl.constexpr,
    TYPE: tl.constexpr,
    ZEROED: tl.constexpr,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    INDEX: tl.constexpr,
):
    """Online softmax, as in FlashAttention. `added` is added to the scores, after those that are
    not `kept` are dropped.

    The `group` heads that share their keys are rows of one block, which reads the cache once for
    all. Without `out`, the grid has several blocks for those rows. Each takes a part of the keys,
    and leaves what it found to `merge`.
    """
    pieces = (queries * group + (ROWS - 1)) // ROWS
    block = tl.program_id(0).to(INDEX)
    first, key_head = block % pieces * ROWS, block // pieces % key_heads
    batch, split = block // pieces // key_heads % batches, block // pieces // key_heads // batches
    row = first + tl.arange(0, ROWS)[:, None]
    place, head = row // group, key_head * group + row % group
    live = place < queries
    lane, value_lane = tl.arange(0, LANES)[None, :], tl.arange(0, VALUE_LANES)[None, :]
    q = tl.load(_at(query, query_strides, batch, head, place, lane), live & (lane < width), 0)
    q = q.to(TYPE)

    begin, end = 0, keys
    if causal_offset is not None:
        end = tl.minimum(keys, (first + ROWS - 1) // group + causal_offset + 1)
    if out is None:
        splits = tl.num_programs(0) // (pieces * key_heads * batches)
        share = (tl.maximum(end, 0) + (splits * KEYS - 1)) // (splits * KEYS) * KEYS
        begin, end = split * share, tl.minimum((split + 1) * share, end)
    peak = tl.full([ROWS, 1], float("-inf"), tl.float32)
    total = tl.zeros([ROWS, 1], tl.float32)
    sums = tl.zeros([ROWS, VALUE_LANES], tl.float32)
    for start in range(begin, end, KEYS):
        steps = (start + tl.arange(0, KEYS)).to(INDEX)
        down, across = steps[:, None], steps[None, :]
        k = tl.load(
            _at(key, key_strides, batch, key_head, down, lane), (down < keys) & (lane < width), 0
        )
        scores = tl.dot(q, tl.trans(k.to(TYPE)), input_precision=PRECISION) * SCALE
        visible = across < keys
        if kept is not None:
            flags = tl.load(_at(kept, kept_strides, batch, head, place, across), live & visible, 0)
            scores = tl.where(flags != 0, scores, 0)
        if added is not None:
            mask = _at(added, added_strides, batch, head, place, across)
            scores += tl.load(mask, live & visible, 0).to(tl.float32)
        if causal_offset is not None:
            visible &= across <= place + causal_offset
        scores = tl.where(visible, scores, float("-inf"))

        higher = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        shift = tl.where(higher == float("-inf"), 0, higher)
        weights, decay = tl.exp(scores - shift), tl.exp(peak - shift)
        peak, total = higher, total * decay + tl.sum(weights, 1, keep_dims=True)
        values = _at(value, value_strides, batch, key_head, down, value_lane)
        v = tl.load(values, (down < keys) & (value_lane < value_width), 0)
        sums = tl.dot(weights.to(TYPE), v.to(TYPE), sums * decay, PRECISION)

    line, stored = (batch * queries + place) * key_heads * group + head, value_lane < value_width
    if out is None:
        line = line * splits + split
        tl.store(partial_sums + (line * value_width + value_lane), sums, live & stored)
        tl.store(partial_scales + 2 * line, peak, live)
        tl.store(partial_scales + (2 * line + 1), total, live)
    else:
        result = _normalised(sums, total, keys, ZEROED)
        tl.store(out + (line * value_width + value_lane), result, live & stored)


@triton.jit(do_not_specialize=["rows", "splits"])
def merge(
    out,
    partial_sums,
    partial_scales,
    rows,
    splits,
    WIDTH: tl.constexpr,
    ZEROED: tl.constexpr,
    ROWS: tl.constexpr,
    SPLITS: tl.constexpr,
    LANES: tl.constexpr,
    INDEX: tl.constexpr,
):
    """Brings the parts of each row to one peak, and adds them in an order that never changes."""
    row = tl.program_id(0).to(INDEX) * ROWS + tl.arange(0, ROWS)[:, None, None]
    split, lane = tl.arange(0, SPLITS)[None, :, None], tl.arange(0, LANES)[None, None, :]
    part, live = row * splits + split, (row < rows) & (split < splits)
    peaks = tl.load(partial_scales + 2 * part, live, float("-inf"))
    totals = tl.load(partial_scales + (2 * part + 1), live, 0)
    sums = tl.load(partial_sums + (part * WIDTH + lane), live & (lane < WIDTH), 0)
    peak = tl.max(peaks, 1, keep_dims=True)
    decays = tl.exp(peaks - tl.where(peak == float("-inf"), 0, peak))
    total = tl.sum(totals * decays, 1, keep_dims=True)
    result = _normalised(tl.sum(sums * decays, 1, keep_dims=True), total, splits, ZEROED)
    tl.store(out + (row * WIDTH + lane), result, (row < rows) & (lane < WIDTH))


@triton.jit
def _normalised(sums, total, count, ZEROED: tl.constexpr):
    """A sum over a `count` of nothing is always 0."""
    if ZEROED == "nan":
        empty = ~(total > 0)
    elif ZEROED == "masked":
        empty = total == 0
    else:
        empty = (total == 0) & (count == 0)
    return tl.where(empty, 0, sums / total)


@triton.jit
def _at(tensor, strides, a, b, c, d):
    return tensor + (a * strides[0] + b * strides[1] + c * strides[2] + d * strides[3])


@triton.jit
def scatter(
    out,
    updates,
    places,
    order,
    rows,
    columns,
    COMBINE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    INDEX: tl.constexpr,
):
    """`order` sorts the rows of `updates` by their `places` in `out`, stably.

    The first row for each place applies all that go there, one after another. So nothing is
    written twice, and the result is that of the standard's loop, to the last bit.
    """
    block, pieces = tl.program_id(0).to(INDEX), tl.cdiv(columns, COLUMNS)
    row = block // pieces * ROWS + tl.arange(0, ROWS)[:, None]
    column = block % pieces * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    source, place = _sorted(places, order, row, rows)
    _, before = _sorted(places, order, row - 1, rows)
    leads = (row < rows) & (place != before)
    result = tl.load(out + place + column, leads & (column < columns))
    pending = leads
    while tl.max(pending.to(tl.int32)) > 0:
        update = tl.load(updates + source * columns + column, pending & (column < columns))
        result = tl.where(pending, _combined(result, update, COMBINE), result)
        row += 1
        source, following = _sorted(places, order, row, rows)
        pending &= following == place
    tl.store(out + place + column, result, leads & (column < columns))


@triton.jit
def _sorted(places, order, row, rows):
    """Which update comes at this rank, and its place; -1 where there is none."""
    exists = (row >= 0) & (row < rows)
    source = tl.load(order + row, exists, 0)
    return source, tl.where(exists, tl.load(places + source, exists, 0).to(tl.int64), -1)


@triton.jit
def _combined(old, new, COMBINE: tl.constexpr):
    if COMBINE == "add":
        new = old + new
    elif COMBINE == "mul":
        new = old * new
    elif COMBINE == "max":
        new = elements.maximum(old, new)
    elif COMBINE == "min":
        new = elements.minimum(old, new)
    return new
