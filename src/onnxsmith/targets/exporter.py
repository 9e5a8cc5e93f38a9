"""What a target that writes a folder must do. `engine/targets.py` has the table of them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import onnx_ir as ir

from onnxsmith.errors import InputError
from onnxsmith.operators import TracedModel
from onnxsmith.options import Options
from onnxsmith.runtime.streams import Pair

#: A model under the user's options, and the pairs of its state.
Traced: TypeAlias = tuple[TracedModel, Sequence[Pair]]


class Exporter(ABC):
    """It refuses options that do not go together at once, before the model is read."""

    def __init__(self, name: str, options: Options) -> None:
        self.name, self.options = name, options

    @abstractmethod
    def write(self, model: ir.Model, trace: Callable[..., Traced], folder: Path) -> None:
        """Fill an empty folder. `trace` takes further keywords of `trace_model`."""

    @abstractmethod
    def obstacles(self, model: ir.Model, traced: Traced) -> list[str]:
        """For `inspect`: why `write` would refuse the model. It may raise the reason instead."""

    def schedule(self, traced: Traced, stage: str | None) -> str:
        """The text of a stage of its pipeline; by default, of the last."""
        raise InputError(f"the target {self.name!r} has no schedule")

    def facts(self, folder: Path, written: Sequence[Path]) -> dict[str, Any]:
        """What the command prints about a folder that it has written."""
        return {}
