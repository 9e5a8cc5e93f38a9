"""Powers by small constants, without the general function."""

from __future__ import annotations

import math
from collections.abc import Callable

from onnxsmith.core import ops
from onnxsmith.core.dtypes import is_float
from onnxsmith.core.graph import Node
from onnxsmith.core.tensor import Tensor
from onnxsmith.passes.driver import Replacement, Uses, on
from onnxsmith.passes.patterns import number


def _root(x: Tensor) -> Tensor:
    """`pow` differs from `sqrt` at -0.0 and at minus infinity."""
    return ops.where(x == -math.inf, math.inf, abs(ops.sqrt(x)))


_WHOLE: dict[float | None, Callable[[Tensor], Tensor]] = {
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
}
_REAL = _WHOLE | {0.5: _root, -0.5: lambda x: 1 / _root(x), -1: lambda x: 1 / x}


@on("pow")
def expand_power(node: Node, uses: Uses) -> Replacement:
    base, exponent = node.inputs
    form = (_REAL if is_float(node.dtype) else _WHOLE).get(number(exponent))
    return None if form is None else form(Tensor(base))
