"""Show a model in Netron, with what onnxsmith knows of it among the properties."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from onnxsmith import files
from onnxsmith.errors import OnnxsmithWarning
from onnxsmith.operators import trace_model
from onnxsmith.operators.survey import origin_of
from onnxsmith.options import CutKeywords, keywords_of
from onnxsmith.rewrites.annotate import annotate
from onnxsmith.rewrites.editor import Editor
from onnxsmith.verbs.inspect.nodes import flops_of_nodes
from onnxsmith.verbs.rewrite.checked import draft_file
from onnxsmith.verbs.rewrite.simplify import set_interface

#: By a node's name. One without goes by its first output, alone or as `OPERATOR:OUTPUT`.
Properties = Mapping[str, Mapping[str, str]]

#: This machine alone, on a port that the system picks.
_ADDRESS = "127.0.0.1", 0


def view(source: files.Source, properties: Properties, options: Mapping[str, Any]) -> None:
    """Serve it and open a browser, until the user interrupts."""
    netron = importlib.import_module("netron")
    # Netron serves the whole folder of the file, so that must hold nothing else.
    with draft_file() as draft:
        files.save(_annotated(source, properties, options), draft, external=True)
        netron.start(str(draft), _ADDRESS, browse=True)
        netron.wait()


def _annotated(
    source: files.Source, properties: Properties, options: Mapping[str, Any]
) -> ir.Model:
    model = files.load(source)
    with warnings.catch_warnings(action="ignore", category=OnnxsmithWarning):  # They were given.
        set_interface(model, **{key: options.get(key) for key in keywords_of(CutKeywords)})
        with Editor(model) as editor:
            annotate(editor, overridden=())
        flops = flops_of_nodes(model, trace_model(model, lenient=True))
    for node in model.graph.all_nodes():
        if count := flops.get(node):
            node.metadata_props["FLOPs"] = count if isinstance(count, str) else f"{count:,}"
        output = origin_of(node).output
        for key in [node.name] if node.name else [output, f"{node.op_type}:{output}"]:
            node.metadata_props.update(properties.get(key, {}))
    return model
