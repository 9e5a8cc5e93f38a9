"""The weights file, and which of its tensors several modules share."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from safetensors import SafetensorError
from safetensors.numpy import save_file

from onnxsmith.errors import ResourceError
from onnxsmith.targets.torch.modules import Module
from onnxsmith.targets.torch.sharing import array_of, is_shared_on_purpose
from onnxsmith.targets.torch.syntax import Stored
from onnxsmith.targets.torch.wrapping import INDENT, fits


class State:
    def __init__(self, root: Module) -> None:
        self._entries: dict[str, Stored] = {}
        #: The way to a tensor -> the way to the earlier one that it is.
        self._ties: dict[str, str] = {}
        first: dict[Stored, str] = {}
        # A buffer can be tied to a layer's parameter, but not a parameter to a buffer.
        for path, stored, _ in sorted(root.state(), key=lambda entry: entry[2].kind == "nn.Buffer"):
            if ".running_" in path:  # Training changes these, in each layer by itself.
                self._entries[path] = stored
            elif stored in first and is_shared_on_purpose(stored):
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
            save_file(dict(zip(keys, map(array_of, self._entries.values()))), file)
        except SafetensorError as error:
            raise ResourceError(f"cannot write {file.name}: {error}") from None
