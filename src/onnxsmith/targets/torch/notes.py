"""What an ONNX file remembers of the source that it was exported from."""

from __future__ import annotations

import ast
import re

import onnx_ir as ir

from onnxsmith.core.graph import Origin
from onnxsmith.operators.survey import origin_of
from onnxsmith.targets.torch.names import is_generated, is_table, module_path, node_scope
from onnxsmith.targets.torch.syntax import Path

#: What `torch.onnx.export` writes on each node: its modules from the outermost in, then itself.
_SCOPES, _CLASSES = "pkg.torch.onnx.name_scopes", "pkg.torch.onnx.class_hierarchy"
_MAX_METADATA = 10_000
_LEARNT = re.compile("weight|bias|slope|gamma|logit_scale|temperature")
#: Integer vectors up to this length are axes or shapes.
_MAX_RANK = 16


class Notes:
    def __init__(self, model: ir.Model) -> None:
        self.description = model.doc_string or model.graph.doc_string or ""
        #: Initializers that would be taken for plain numbers, though they belong to a module.
        self.small_weights = {
            name for name, value in model.graph.initializers.items() if _is_state(name, value)
        }
        self.classes: dict[Path, str] = {}
        self._scopes: dict[Origin, Path] = {}
        self._several: set[Origin] = set()
        for node in model.graph:
            if len(node.outputs) > 1:
                self._several.add(origin_of(node))
            names, classes = (
                _strings(node.metadata_props.get(key))[:-1] for key in (_SCOPES, _CLASSES)
            )
            paths = [module_path(name.split(".")) for name in names]
            if paths:
                self._scopes[origin_of(node)] = paths[-1]
            for path, name in zip(paths, classes):
                if not name.startswith("torch.nn."):
                    self.classes[path] = name.rpartition(".")[2]

    def scope(self, origin: Origin) -> Path | None:
        return self._scopes.get(origin, node_scope(origin.name))

    def label(self, origin: Origin) -> str:
        """The name of a node's result, if a person chose it."""
        name = origin.output
        if origin in self._scopes or origin in self._several or is_generated(name):
            return ""
        is_mechanical = origin.op_type.lower() in name.lower() and re.search(r"\d$|_fwd$", name)
        return "" if is_mechanical or len(name) > 24 else name


def _is_state(name: str, value: ir.Value) -> bool:
    tensor = value.const_value
    if any(node.op_type == "PRelu" and index == 1 for node, index in value.uses()):
        return True
    if tensor is None or is_generated(name) or is_table(name):
        return False
    if not tensor.dtype.is_floating_point():
        return "." in name and tensor.size > _MAX_RANK
    return tensor.size == 1 and ("." in name or _LEARNT.search(name) is not None)


def _strings(text: str | None) -> list[str]:
    try:
        found = ast.literal_eval(text) if text and len(text) < _MAX_METADATA else []
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return []
    return found if isinstance(found, list) and all(isinstance(x, str) for x in found) else []
