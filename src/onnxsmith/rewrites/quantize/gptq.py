"""Rounding that makes up for each weight's error in those that are rounded after it.

This is GPTQ (Frantar et al., arXiv:2210.17323), with the scales fixed beforehand.
"""

from __future__ import annotations

import numpy as np

from onnxsmith.core.dtypes import FLOAT32, FLOAT64, Array

#: The errors of so many inputs reach the rest in one product.
_BATCH = 128
#: The share of the mean power that is added to each input's, which keeps the inverse tame.
_DAMPING = 0.01


class Correlations:
    """The products of a layer's inputs with each other, summed over the rows seen."""

    def __init__(self, depth: int) -> None:
        self.sums, self.rows = np.zeros((depth, depth), FLOAT32), 0

    def add(self, x: Array) -> None:
        rows = x.reshape(-1, len(self.sums)).astype(FLOAT32, copy=False)
        self.sums += rows.T @ rows
        self.rows += len(rows)


def corrected_codes(
    weight: Array, scale: Array, zero: Array, limits: tuple[float, float], inputs: Correlations
) -> Array:
    """The first three are [outputs, depth], as is the result. The strongest inputs go first."""
    depth, powers = weight.shape[1], inputs.sums.diagonal()
    order = np.argsort(-powers, kind="stable")
    hessian = inputs.sums[np.ix_(order, order)].astype(FLOAT64)
    # Few rows show correlations that are not there, so those count for less.
    doubt = depth / (depth + inputs.rows) / 2
    hessian *= 1 - doubt
    hessian[np.diag_indices(depth)] = powers[order] + (_DAMPING * powers.mean() or 1)
    factor = np.linalg.cholesky(np.linalg.inv(hessian))
    shares = (factor / factor.diagonal()).astype(FLOAT32)

    values, scale, zero = (x.T[order].astype(FLOAT32) for x in (weight, scale, zero))
    codes, divisor = np.empty_like(values), np.where(scale == 0, 1, scale)
    for start in range(0, depth, _BATCH):
        end = min(start + _BATCH, depth)
        errors = np.empty_like(values[start:end])
        for at in range(start, end):
            wanted = values[at] - shares[at, start:at] @ errors[: at - start]
            codes[at] = np.rint(wanted / divisor[at] + zero[at]).clip(*limits)
            errors[at - start] = wanted - (codes[at] - zero[at]) * scale[at]
        values[end:] -= shares[end:, start:end] @ errors
    return codes[np.argsort(order)].T
