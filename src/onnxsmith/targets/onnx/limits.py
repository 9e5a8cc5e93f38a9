"""What the reader of a model takes, and what a form costs such a reader."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from onnxsmith.targets.onnx.pending import PendingNode

#: Accelerators tend to leave these to the processor, at the price of two copies.
_FOR_THE_PROCESSOR = (
    "And Cast Equal Expand Gather GatherElements GatherND Greater If IsNaN Less LessOrEqual Loop "
    "NonZero Not Or Range Scan ScatterND Shape Tile Where"
)
#: In passes over the data. Any other operator costs 1.
_COSTS = {
    **dict.fromkeys(["Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"], 0.6),
    **dict.fromkeys(["QuantizeLinear", "DequantizeLinear"], 0),  # They become types.
    **dict.fromkeys(["Max", "Min"], 2),
    **dict.fromkeys(_FOR_THE_PROCESSOR.split(), 4),
}
_USUAL_RANK = 4
#: Reading this many weights costs about as much as one more node.
_WEIGHTS_TO_A_NODE = 2**16


@dataclass(frozen=True)
class Limits:
    """False if it limits nothing."""

    #: None allows every operator.
    only: frozenset[str] | None = None
    without: frozenset[str] = frozenset()
    max_rank: int | None = None

    def __bool__(self) -> bool:
        return self != Limits()

    def objection(self, op_type: str) -> str | None:
        if op_type in self.without:
            return f"{op_type} is to be left out"
        if self.only is not None and op_type not in self.only and op_type != "Constant":
            return f"{op_type} is not among the allowed operators"
        return None

    def allow(self, op_type: str) -> bool:
        return self.objection(op_type) is None


def is_dear(op_type: str) -> bool:
    """Whether other operators are worth trying even where this one is allowed."""
    return _COSTS.get(op_type, 1) > 1


def cost(nodes: Iterable[PendingNode]) -> float:
    total = 0.0
    for node in nodes:
        operation = node.operation
        is_deep = any(len(value.shape or ()) > _USUAL_RANK for value in node.results)
        weights = sum(x.array.size for x in operation.inputs if x and x.array is not None)
        total += _COSTS.get(operation.op_type, 1) + 4 * is_deep + weights / _WEIGHTS_TO_A_NODE
    return total
