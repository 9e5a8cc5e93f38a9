"""Write a model as PyTorch source and a file of weights. Nothing here imports torch.

lowering    leaves only composites that torch has a form for
program     turns nodes into statements, by the rules in layers, arithmetic and movement
scopes      decides in which module each statement stands
sharing     tells tied weights from equal ones
modules     makes the tree of modules
classes     finds the modules that one class can serve
condensing  joins short statements
functions   chooses the local names, and breaks long lines
"""

from __future__ import annotations

import re
import shutil
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path

import onnx_ir as ir

from onnxsmith.core.graph import Graph
from onnxsmith.errors import UnsupportedError
from onnxsmith.operators import TracedModel
from onnxsmith.runtime.ports import Port
from onnxsmith.runtime.streams import placed
from onnxsmith.targets.torch.classes import Classes, shape_text
from onnxsmith.targets.torch.helpers import HELPERS, LOAD
from onnxsmith.targets.torch.lowering import lower
from onnxsmith.targets.torch.modules import build_tree
from onnxsmith.targets.torch.names import identifier
from onnxsmith.targets.torch.notes import Notes
from onnxsmith.targets.torch.program import translate
from onnxsmith.targets.torch.scopes import place
from onnxsmith.targets.torch.sharing import restore_copies
from onnxsmith.targets.torch.state import State
from onnxsmith.targets.torch.syntax import Variable, escape
from onnxsmith.targets.torch.wrapping import INDENT

__all__ = ["write_torch"]

_SUMMARY = "A model exported from ONNX by onnxsmith. Call `load()` to get it with its weights."
_DESCRIPTION_LINES = 20
#: Each line of the imports, and the text that makes it needed; None if it always is.
_IMPORTS = {
    "import itertools": "itertools.",
    "from pathlib import Path": None,
    "": None,
    "import torch": "torch.",
    "import torch.nn.functional as F": "F.",
    "from safetensors.torch import load_model": None,
    "from torch import nn": None,
}


def write_torch(model: ir.Model, trace: Callable[..., TracedModel], folder: Path) -> None:
    """Write `model.py` and `model.safetensors` into a folder that exists."""
    restore_copies(model.graph)
    notes = Notes(model)
    traced = trace(keep_named=notes.small_weights)
    for side, ports in ("input", traced.inputs), ("output", traced.outputs):
        for port in ports:
            if port.kind != "tensor":
                message = f"{side} {port.name!r} is a {port.type}"
                raise UnsupportedError(f"{message}; a torch export takes and gives only tensors")
    graph, outputs = lower(traced.graph), traced.outputs
    program = translate(graph, outputs, notes.label)
    place(program, notes.scope)
    root = build_tree(program, notes.classes)
    state, classes = State(root), Classes(root)
    *inner, outermost = classes.all
    texts = [classes.lines(item) for item in inner]
    texts.append(classes.lines(outermost, list(state.tying_lines()), _interface(graph, outputs)))
    source = _assemble(notes.description, ["\n".join(lines) for lines in texts])
    (folder / "model.py").write_text(source, "ascii", newline="\n")
    state.save(folder / "model.safetensors")
    shutil.copymode(folder / "model.py", folder / "model.safetensors")  # safetensors sets 0600.


def _interface(graph: Graph, outputs: Sequence[Port]) -> list[str]:
    """The docstring of the model's `forward`."""
    lines = []
    sides = {"Takes": [(x.params["name"], x) for x in graph.inputs]}
    sides["Returns"] = [(port.name, graph.outputs[at]) for at, port in placed(outputs).items()]
    for title, values in sides.items():
        if values:
            lines.append(f"{title}:")
        for name, node in values:
            shape = shape_text(Variable(type=node.tensor_type))
            lines.append(f"{INDENT}{identifier(name, 'tensor')}: {node.dtype.name}{shape}")
    return [2 * INDENT + line for line in ['"""', *lines, '"""']] if lines else []


def _assemble(description: str, classes: list[str]) -> str:
    code = "\n\n\n".join([*classes, LOAD.strip()])
    for name, text in reversed(HELPERS.items()):
        if _mentions(code, f"{name}("):
            code = f"{text.strip()}\n\n\n{code}"
    imports = [line for line, use in _IMPORTS.items() if use is None or _mentions(code, use)]
    quoted = textwrap.wrap(description, 80, max_lines=_DESCRIPTION_LINES)
    about = "".join(f"> {escape(line)}\n" for line in quoted)
    docstring = f'"""{_SUMMARY}\n\n{about}"""' if about else f'"""{_SUMMARY}"""'
    return "\n".join([docstring, "", *imports, "", "", code, ""])


def _mentions(code: str, text: str) -> bool:
    """Outside strings, which may hold any name from the model."""
    bare = re.sub(r'""".*?"""|"[^"\n]*"', "", code)
    return re.search(rf"(?<![\w.]){re.escape(text)}", bare) is not None
