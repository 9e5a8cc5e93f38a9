"""Lead an operation through the changes between two versions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from onnxsmith.opsets.changes import Change, Reworded, Succeeded
from onnxsmith.opsets.draft import Draft
from onnxsmith.opsets.history import CHANGES
from onnxsmith.opsets.operation import Context, Operation
from onnxsmith.opsets.schemas import newest_opset

_HISTORY: dict[tuple[str, str], list[Change]] = defaultdict(list)
for _change in sorted(CHANGES, key=lambda change: change.since):
    if not isinstance(_change, Reworded):
        for _name in _change.operators.split():
            _HISTORY[_change.domain, _name].append(_change)


@cache
def _route(domain: str, op_type: str, opset: int, target: int | None) -> list[tuple[Change, bool]]:
    """The rows between two versions in the order of travel, each with whether it is taken up."""
    goal = target or newest_opset(domain)
    history = _HISTORY.get((domain, op_type), [])
    for change in history:
        if isinstance(change, Succeeded):
            old, new = change.operators.split()
            if op_type == old:
                opset = min(opset, change.since - 1)  # Files go on using what is deprecated.
                if goal >= change.since:
                    earlier = _route(domain, old, opset, change.since - 1)
                    return [*earlier, (change, True), *_route(domain, new, change.since, target)]
            elif goal < change.since <= opset:
                last = [(row, False) for row in reversed(history) if row.since <= opset]
                last.sort(key=lambda step: step[0] is change)
                return [*last, *_route(domain, old, change.since - 1, target)]
    if opset <= goal:
        return [(change, True) for change in history if opset < change.since <= goal]
    return [(change, False) for change in reversed(history) if goal < change.since <= opset]


def is_unchanged(domain: str, op_type: str, opset: int, target: int | None = None) -> bool:
    """Whether no row lies between the two versions."""
    return not _route(domain, op_type, opset, target)


def translate(
    operation: Operation,
    opset: int,
    context: Context,
    target: int | None = None,
    lower: Callable[[Operation], Sequence[Any]] | None = None,
) -> Sequence[Any]:
    """The outputs of an operation of `opset`, by operations of `target` (by default the newest).

    Rows write their helpers in the newest version. A caller that has more ways than the rows to
    bring those down to the target passes them as `lower`.
    """
    route = _route(operation.domain, operation.op_type, opset, target)
    if not route:
        return context.apply(operation)
    lower = lower or (lambda helper: translate(helper, newest_opset(), context, target))
    draft = Draft(operation, opset, target, context, lower)
    for change, upward in route:
        draft.opset = change.since - upward
        (change.up if upward else change.down)(draft)
        if draft.results is not None or draft.version is not None:
            break
    return draft.finish()
