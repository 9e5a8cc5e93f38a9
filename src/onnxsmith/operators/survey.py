"""Look a model over before it is traced: what has no definition, and what would never end."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cache

import onnx_ir as ir

from onnxsmith.core.graph import Origin
from onnxsmith.errors import ModelError, UnsupportedError
from onnxsmith.files import subgraphs
from onnxsmith.files.limits import MAX_NESTING, MAX_NODES
from onnxsmith.operators.bodies import has_body
from onnxsmith.operators.registry import DEFINITIONS
from onnxsmith.opsets import find_schema, is_unchanged, newest_opset

Functions = Mapping[ir.OperatorIdentifier, ir.Function]

_BLOCKED = (
    "onnxruntime saved this model with its channels in blocks (com.microsoft.nchwc). The size of a"
    " block depends on the processor, and the file does not say which processor it was saved for."
    " Use the original model, or save it at the level ORT_ENABLE_EXTENDED"
)


def origin_of(node: ir.Node) -> Origin:
    return Origin(node.name or "", node.op_type, node.outputs[0].name or "" if node.outputs else "")


def operator_name(node: ir.Node) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def opset_of(node: ir.Node, imports: Mapping[str, int]) -> int:
    return imports.get(node.domain) or newest_opset(node.domain)


def local_function(node: ir.Node, opset: int, functions: Functions) -> ir.Function | None:
    """The model's own function for the node, unless a definition takes its place."""
    function = functions.get(node.op_identifier()) if functions else None
    if function is None or node.overload or (node.domain, node.op_type) not in DEFINITIONS:
        return function
    return None if node.domain or find_schema("", node.op_type, opset) else function


def is_supported(domain: str, op_type: str, opset: int) -> bool:
    return (domain, op_type) in DEFINITIONS or _is_rewritten(domain, op_type, opset)


@cache
def _is_rewritten(domain: str, op_type: str, opset: int) -> bool:
    return has_body(find_schema(domain, op_type)) or not is_unchanged(domain, op_type, opset)


class Survey:
    """Refuses recursion and excess, and collects the nodes that nothing defines."""

    def __init__(self, model: ir.Model, nodes: Iterable[ir.Node]) -> None:
        #: By the operator's full name.
        self.unsupported: dict[str, list[ir.Node]] = {}
        self._model = model
        self._calls: list[ir.Function] = []
        self._measures: dict[ir.Function, tuple[int, int]] = {}
        count, _ = self._measure(nodes, model.opset_imports, 0)
        if count > MAX_NODES:
            raise UnsupportedError(
                f"with its functions expanded the model has {count:,} nodes;"
                f" the limit is {MAX_NODES:,}"
            )

    def refuse_unsupported(self) -> None:
        for node, *_ in self.unsupported.values():
            if node.domain == "com.microsoft.nchwc":
                raise UnsupportedError(f"{origin_of(node)}: {_BLOCKED}")
        lines = [
            f"{name}: {origin_of(nodes[0])}" + f" and {len(nodes) - 1} more" * (len(nodes) > 1)
            for name, nodes in self.unsupported.items()
        ]
        if lines:
            title = "these operators are not supported (`onnxsmith.operator` can define them):"
            raise UnsupportedError("\n  ".join([title, *lines]))

    def _measure(
        self, nodes: Iterable[ir.Node], imports: Mapping[str, int], level: int
    ) -> tuple[int, int]:
        """The number of nodes, and how deep they nest."""
        _check_nesting(level)
        count = depth = 0
        for node in nodes:
            opset = opset_of(node, imports)
            inner = [self._measure(graph, imports, level + 1) for graph in subgraphs(node)]
            if (function := local_function(node, opset, self._model.functions)) is not None:
                inner.append(self._measure_function(function, imports, level + 1))
            elif not is_supported(node.domain, node.op_type, opset):
                name = operator_name(node)
                self.unsupported.setdefault(name, []).append(node)
            count += 1
            for inner_count, inner_depth in inner:
                count, depth = count + inner_count, max(depth, inner_depth + 1)
        _check_nesting(level + depth)
        return count, depth

    def _measure_function(
        self, function: ir.Function, imports: Mapping[str, int], level: int
    ) -> tuple[int, int]:
        if function in self._calls:
            chain = [*self._calls[self._calls.index(function) :], function]
            raise ModelError(
                f"function {function.name!r} is recursive: {' calls '.join(f.name for f in chain)}"
            )
        if function not in self._measures:
            self._calls.append(function)
            imports = {**imports, **function.opset_imports}
            self._measures[function] = self._measure(function, imports, level)
            self._calls.pop()
        return self._measures[function]


def _check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise UnsupportedError(f"subgraphs and functions are nested more than {MAX_NESTING} deep")
