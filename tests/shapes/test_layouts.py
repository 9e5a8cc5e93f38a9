"""Broadcasting and strided layouts, against NumPy."""

import itertools
import random

import numpy as np

from onnxsmith import shapes
from onnxsmith.shapes import Layout, symbol

A, B = symbol("a"), symbol("b")
DIMS = [0, 1, 2, 3, A, B, A + 1, 2 * A, A * B, (A + 1) // 2, shapes.minimum(A, 2)]
SIZES = [{"a": a, "b": b} for a in range(5) for b in range(4)]


def at(dims, sizes):
    return tuple(shapes.evaluate(dim, sizes) for dim in dims)


def check_broadcast(operands):
    shape, conditions = shapes.broadcast_shapes(operands)
    for sizes in SIZES:
        try:
            want = np.broadcast_shapes(*(at(operand, sizes) for operand in operands))
        except ValueError:
            want = None
        valid = all(condition.evaluate(sizes) for condition in conditions)
        assert (at(shape, sizes) if valid else None) == want, (operands, sizes)


def test_every_pair_of_sizes_broadcasts_as_in_numpy():
    for a, b in itertools.product(DIMS, repeat=2):
        check_broadcast([(a,), (b,)])


def test_several_shapes_of_any_rank_broadcast_as_in_numpy():
    rng = random.Random(0)
    for _ in range(200):
        check_broadcast([tuple(rng.choices(DIMS, k=rng.randrange(3))) for _ in range(3)])


def read(layout, sizes):
    """The place in the buffer of each element."""
    shape, strides = at(layout.shape, sizes), at(layout.strides, sizes)
    places = np.full(shape, shapes.evaluate(layout.offset, sizes))
    return places + sum(index * stride for index, stride in zip(np.indices(shape), strides))


def random_view(rng, layout):
    """Another layout, or None if it needs a copy, and the same step for an array."""
    shape, rank = layout.shape, len(layout.shape)
    kind = rng.choice(["transpose", "broadcast", "reshape", "reshape", "slice"])
    if kind == "transpose":
        order = rng.sample(range(rank), rank)
        return layout.transpose(order), lambda x, sizes: x.transpose(order)
    if kind == "broadcast":
        wide = (*rng.choices([1, 2, B], k=rng.randrange(2)), *(A if n == 1 else n for n in shape))
        return layout.broadcast(wide), lambda x, sizes: np.broadcast_to(x, at(wide, sizes))
    if kind == "slice":
        steps = rng.choices([1, 2, -1], k=rank)
        starts = [n - 1 if step < 0 else 0 for n, step in zip(shape, steps)]
        kept = tuple(shapes.ceil_div(n, abs(step)) for n, step in zip(shape, steps))
        key = (*(slice(None, None, step) for step in steps), ...)
        return layout.slice(starts, steps, kept), lambda x, sizes: x[key]
    factors = [part for n in shape for part in {4: [2, 2], 6: [3, 2]}.get(n, [n])]
    if rng.random() < 0.3:
        rng.shuffle(factors)
    cuts = sorted(rng.choices(range(len(factors) + 1), k=rng.randrange(3)))
    ends = itertools.pairwise([0, *cuts, len(factors)])
    new = tuple(shapes.product(factors[start:stop]) for start, stop in ends)
    return layout.reshape(new), lambda x, sizes: x.reshape(at(new, sizes))


def test_chains_of_views_read_what_numpy_reads():
    rng = random.Random(0)
    for _ in range(400):
        layout = Layout.dense(rng.choices([0, 1, 2, 4, 6, A, A, B], k=rng.randrange(4)))
        cases = rng.sample(SIZES, 4)
        arrays = [read(layout, sizes) for sizes in cases]
        assert all(x.ravel().tolist() == list(range(x.size)) for x in arrays)
        for _ in range(4):
            view, step = random_view(rng, layout)
            if view is None:
                break
            layout, arrays = view, [step(np.asarray(x), sizes) for x, sizes in zip(arrays, cases)]
            for x, sizes in zip(arrays, cases):
                np.testing.assert_array_equal(read(layout, sizes), x, strict=True)
                (merged,) = shapes.merge_axes([layout])
                assert read(merged, sizes).ravel().tolist() == x.ravel().tolist()
                assert not layout.is_contiguous or (np.diff(x.ravel()) == 1).all()


def test_a_symbol_that_may_be_one_decides_its_stride_at_run_time():
    layout = Layout.dense([A]).broadcast((B,))
    assert read(layout, {"a": 1, "b": 3}).tolist() == [0, 0, 0]
    assert read(layout, {"a": 3, "b": 3}).tolist() == [0, 1, 2]


def test_a_dense_layout_is_one_loop():
    assert shapes.merge_axes([Layout.dense([A, 1, 3, B])]) == [Layout((3 * A * B,), (1,))]
