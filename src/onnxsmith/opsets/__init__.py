"""What changed between the versions of each operator, up and down.

To run a node whatever its version, describe it as an `Operation` and give it to `translate` with a
`Context`, which knows the caller's values and carries out operations of the newest version:

    operation = Operation("", "Softmax", [x], {"axis": 1}, outputs=1)
    results = translate(operation, 11, context)

Here the context may be asked for a Shape, a Reshape, a Softmax and another Reshape. Most nodes need
no change: they cost one cached look-up, and reach `context.apply` as they are. So do those of
unknown operators and domains. The operation that is passed in is never modified.

Operators without a successor (the old tree ensembles) arrive in their last form. Scan 8, which no
later version can express, arrives as it is: it alone has `version` 8.

With a `target`, the same rows lead to any other version. `UnsupportedError` says why they do not.
"""

from onnxsmith.opsets.operation import Context, Operation, Reference
from onnxsmith.opsets.schemas import find_schema, newest_opset
from onnxsmith.opsets.translation import is_unchanged, translate

__all__ = [
    "Context",
    "Operation",
    "Reference",
    "find_schema",
    "is_unchanged",
    "newest_opset",
    "translate",
]
