"""Which resizings `F.interpolate` computes as the ONNX standard does."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxsmith import shapes
from onnxsmith.core.graph import Node
from onnxsmith.shapes import Dim, Expr

_LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}
_CENTRED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")


def interpolation(node: Node) -> dict[str, Any] | None:
    """The arguments of `F.interpolate` for a `resize` node, if there are any."""
    params, old, new = node.params, node.inputs[0].shape, node.shape
    scales = params["scales"]
    if len(old) - 2 not in _LINEAR or old[:2] != new[:2] or params["antialias"]:
        return None
    # torch takes its step from the sizes, so a given scale must be their exact ratio.
    if scales and not all(map(_is_ratio, scales, old, new)):
        return None
    pairs = list(zip(old[2:], new[2:]))
    options = _nearest(node, pairs) if params["mode"] == "nearest" else _smooth(node, pairs)
    if options is None:
        return None
    factors = {_factor(*pair) for pair in pairs}
    if len(factors) == 1 and None not in factors:
        return {"scale_factor": factors.pop(), **options}
    return {"size": new[2:], **options}


def _is_ratio(scale: float, old: Dim, new: Dim) -> bool:
    top, bottom = float(scale).as_integer_ratio()
    return old * top == new * bottom


def _factor(old: Dim, new: Dim) -> int | None:
    """The whole number by which an axis grows."""
    factor = None if old == 0 else shapes.exact_div(new, old)
    return factor if isinstance(factor, int) and factor > 0 else None


def _nearest(node: Node, pairs: list[tuple[Dim, Dim]]) -> dict[str, Any] | None:
    coordinates, rounding = node.params["coordinates"], node.params["rounding"]
    if coordinates in _CENTRED and rounding.startswith("round"):
        suits = all(_factor(*pair) is not None for pair in pairs)
        return {"mode": "nearest-exact"} if suits else None
    if (coordinates, rounding) == ("asymmetric", "floor") and all(_floors(*p) for p in pairs):
        return {"mode": "nearest"}
    return None


def _floors(old: Dim, new: Dim) -> bool:
    """Whether torch, which works in float32, finds the same sources as exact arithmetic."""
    if isinstance(old, Expr) or isinstance(new, Expr):
        return _factor(old, new) in (1, 2, 3, 4, 8, 16, 32)
    if not 0 < new < 2**20:
        return False
    places = np.arange(new)
    found = np.floor(places.astype(np.float32) * (np.float32(old) / np.float32(new)))
    return bool((found == places * old // new).all())


def _smooth(node: Node, pairs: list[tuple[Dim, Dim]]) -> dict[str, Any] | None:
    params = node.params
    is_like_torch = len(pairs) == 2 and params["cubic_a"] == -0.75 and not params["exclude_outside"]
    if params["mode"] == "cubic" and not is_like_torch:
        return None
    mode = "bicubic" if params["mode"] == "cubic" else _LINEAR[len(pairs)]
    if params["coordinates"] == "align_corners":
        return {"mode": mode, "align_corners": True}
    # For one element "pytorch_half_pixel" reads the first, as torch did once and does no longer.
    if params["coordinates"] == "pytorch_half_pixel" and not all(
        _factor(old, new) is not None or shapes.ge(new, 2).holds for old, new in pairs
    ):
        return None
    return {"mode": mode} if params["coordinates"] in _CENTRED else None
