"""The table of substitutes."""

from __future__ import annotations

from collections.abc import Callable

from onnxsmith.core.graph import Kind
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import UnsupportedError

SUBSTITUTES: dict[Kind, Callable[..., Tensor]] = {}


def substitute(*kinds: Kind) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    def register(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        SUBSTITUTES.update(dict.fromkeys(kinds, function))
        return function

    return register


def only_if(condition: bool) -> None:
    if not condition:
        raise UnsupportedError("there is no substitute")
