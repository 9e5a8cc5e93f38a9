"""The weights file, and which of its tensors several modules share."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from onnxsmith.core.dtypes import Array
from onnxsmith.core.evaluator import static_value
from onnxsmith.errors import ResourceError
from onnxsmith.targets.torch.modules import Module
from onnxsmith.targets.torch.syntax import Stored
from onnxsmith.targets.torch.wrapping import INDENT, fits


class State:
    def __init__(self, root: Module) -> None:
        self._entries: dict[str, Stored] = {}
        #: The way to a tensor -> the way to the earlier one that it is.
        self._ties: dict[str, str] = {}
        first: dict[Stored, str] = {}
        for path, stored in root.state():
            if ".running_" in path:  # Training changes these, in each layer by itself.
                self._entries[path] = stored
            elif stored in first and _is_shared_on_purpose(stored):
                self._ties[path] = first[stored]
            else:
                self._entries[path] = stored
                first.setdefault(stored, path)

    def tying_lines(self) -> Iterator[str]:
        indent = 2 * INDENT
        for path, source in self._ties.items():
            line = f"{indent}self.{path} = self.{source}"
            long = [f"{indent}tied = self.{source}", f"{indent}self.{path} = tied"]
            yield from [line] if fits([line]) else long

    def save(self, file: Path) -> None:
        keys = (path.replace("[", ".").replace("]", "") for path in self._entries)
        try:
            save_file(dict(zip(keys, map(_array, self._entries.values()))), file)
        except SafetensorError as error:
            raise ResourceError(f"cannot write {file.name}: {error}") from None


def _array(stored: Stored) -> Array:
    array = static_value(stored.node)
    return np.require(array if stored.arrange is None else stored.arrange(array), requirements="C")


def _is_shared_on_purpose(stored: Stored) -> bool:
    """Exporters also merge what is merely equal, such as the zeros that biases start from."""
    array = _array(stored)
    return array.size > 1 and bool((array != array.flat[0]).any())
