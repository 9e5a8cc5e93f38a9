"""What comes after a decoder's logits: banning repeats, and aligning Whisper's tokens in time."""

from __future__ import annotations

import math

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.control import Iteration, loop
from onnxsmith.core.dtypes import INT32, INT64, UINT8
from onnxsmith.core.tensor import Tensor, as_tensor
from onnxsmith.errors import ModelError
from onnxsmith.operators.arguments import expect_rank
from onnxsmith.operators.microsoft import DOMAIN
from onnxsmith.operators.registry import operator


@operator("NGramRepeatBlock", domain=DOMAIN)
def block_repeats(tokens: Tensor, scores: Tensor, *, ngram_size: int) -> Tensor:
    """A token is banned if it once followed the `ngram_size - 1` tokens that came last."""
    if ngram_size < 1:
        raise ModelError(f"ngram_size must be positive, not {ngram_size}")
    expect_rank(tokens, 2, "input_ids")
    expect_rank(scores, 2, "the scores")
    (batch, length), context = tokens.shape, ops.iota(ngram_size - 1)
    starts = ops.iota(shapes.maximum(length - ngram_size + 1, 0))
    earlier = ops.gather(tokens, starts[:, None] + context, axis=1)
    latest = ops.gather(tokens, (context + starts.size).broadcast_to(earlier.shape[1:]), axis=1)
    repeats = ops.min(earlier == latest, 2)
    penalties = ops.where(repeats, as_tensor(-math.inf, scores.dtype), math.inf)
    following = ops.gather(tokens, starts + (ngram_size - 1), axis=1)
    return ops.scatter(scores, penalties, ops.iota(batch)[:, None], following, combine="min")


@operator("DynamicTimeWarping", domain=DOMAIN)
def dynamic_time_warping(costs: Tensor) -> Tensor:
    """The cheapest path between opposite corners. The cells of an antidiagonal are independent."""
    costs = costs.squeeze(0) if costs.rank == 3 else costs
    expect_rank(costs, 2, "the costs")
    rows, columns = costs.shape
    ops.require(shapes.ge(rows * columns, 1), "there is no path through an empty matrix")
    row = ops.iota(rows)

    def advance(diagonal: Tensor, carried: list[Tensor]) -> Iteration:
        older, left = carried
        above, corner = (ops.pad(totals, [1], [-1], math.inf) for totals in (left, older))
        corner = ops.where((diagonal == 0) & (row == 0), 0, corner)
        slants, rises = (corner < above) & (corner < left), (above < corner) & (above < left)
        column = diagonal - row
        own = ops.gather(costs, row, ops.clamp(column, 0, columns - 1))
        totals = own + ops.where(slants, corner, ops.where(rises, above, left))
        totals = ops.where((column >= 0) & (column < columns), totals, math.inf)
        moves = ops.stack([slants | rises, ~rises], 1).cast(UINT8)
        return Iteration([left, totals], [moves])

    unreached = ops.full([rows], math.inf, costs.dtype)
    _, (moves,) = loop(advance, [unreached, unreached], rows + columns - 1)

    def retrace(_: Tensor, carried: list[Tensor]) -> Iteration:
        (cell,) = carried
        previous = cell - ops.gather(moves, ops.sum(cell), cell[0]).cast(INT64)
        return Iteration([previous], [cell], ops.min(previous >= 0))

    _, (path,) = loop(retrace, [ops.from_dims([rows - 1, columns - 1])], rows + columns)
    return ops.flip(path, 0).mT.cast(INT32)
