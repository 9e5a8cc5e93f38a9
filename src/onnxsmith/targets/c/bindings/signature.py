"""A model's inputs and outputs, each with the members of the C structs that stand for it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from itertools import islice
from typing import Literal, TypeAlias

from onnxsmith.core.dtypes import DType
from onnxsmith.core.graph import Graph
from onnxsmith.runtime.exported import Manifest
from onnxsmith.runtime.ports import Port, Size
from onnxsmith.runtime.strings import Labels
from onnxsmith.targets.c.export import interface, templates
from onnxsmith.targets.c.export.interface import Member

#: `runtime.ports` has the arrays of each. An "unranked" output's rank varies between calls.
Form: TypeAlias = Literal["tensor", "unranked", "sequence"]


@dataclass(frozen=True)
class Value:
    """An input or an output."""

    name: str
    form: Form
    is_optional: bool
    members: tuple[Member, ...]
    #: Of the tensor, or of each element of a sequence. None where the rank is not known.
    shape: tuple[Size, ...] | None
    #: The type for people.
    type: str
    labels: Labels | None = None
    #: The fewest columns in a sequence's table of shapes.
    width: int = 0
    #: The "scale" and "zero_point" of one that holds quantised codes.
    grid: Mapping[str, float] | None = None

    @property
    def elements(self) -> Member:
        return self.members[self.is_optional]

    @property
    def dtype(self) -> DType:
        return self.elements.dtype

    @property
    def npy_type(self) -> str:
        """As a .npy file names it, less the byte order. NumPy's own types alone have a letter."""
        kind = self.dtype.kind if self.dtype.type.__module__ == "numpy" else "V"
        return f"{kind}{self.dtype.itemsize}"

    @property
    def summary(self) -> str:
        """The name and the type, safe in a comment of any of the languages, and in Markdown."""
        return re.sub(r"[^ -~]|[`\\@]|\*(?=/)|(?<=/)\*", "_", f"{self.name}: {self.type}")


@dataclass(frozen=True)
class Signature:
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]

    @staticmethod
    def of(manifest: Manifest, graph: Graph) -> Signature:
        inputs = interface.members(manifest.inputs, graph.inputs, "input")
        outputs = interface.members(manifest.outputs, graph.outputs, "output")
        grids = manifest.quantisation or {"inputs": {}, "outputs": {}}
        return Signature(
            tuple(_values(manifest.inputs, iter(inputs), {}, grids["inputs"])),
            tuple(_values(manifest.outputs, iter(outputs), manifest.labels, grids["outputs"])),
        )

    def flattened(self) -> Signature:
        """With a plain tensor for each member, as in C."""
        return Signature(tuple(_flatten(self.inputs)), tuple(_flatten(self.outputs)))

    @property
    def members(self) -> list[Member]:
        return _members(self.inputs + self.outputs)

    def flat_source(self, name: str) -> str:
        """`flat.c`, for an export whose C names start with `name`."""
        template = (resources.files(__package__) / "flat.c.jinja").read_text()
        values = {"name": name, "inputs": _members(self.inputs), "outputs": _members(self.outputs)}
        return templates.render(template, values)


def _members(values: Sequence[Value]) -> list[Member]:
    return [member for value in values for member in value.members]


def _values(
    ports: Sequence[Port],
    remaining: Iterator[Member],
    labels: Mapping[str, Labels],
    grids: Mapping[str, Mapping[str, float]],
) -> Iterator[Value]:
    for port in ports:
        members, last = tuple(islice(remaining, port.count)), port.parts[-1].shape
        is_optional, table = port.kind == "optional", labels.get(port.name)
        if "sequence" in (port.kind, port.content):
            width = last[1] if isinstance(last[1], int) else 0
            type = port.describe()
            yield Value(port.name, "sequence", is_optional, members, port.shape, type, width=width)
        elif port.has_rank_part:
            yield Value(port.name, "unranked", False, members, None, port.describe(), table)
        else:
            type = "optional " * is_optional + members[-1].type
            shape = None if table else last  # A map's part has not the shape of its scores.
            grid = grids.get(port.name)
            yield Value(port.name, "tensor", is_optional, members, shape, type, table, grid=grid)


def _flatten(values: Sequence[Value]) -> Iterator[Value]:
    for value in values:
        for member in value.members:
            labels = value.labels if member is value.elements else None
            name, type = member.name, member.type
            yield Value(name, "tensor", False, (member,), None, type, labels, grid=value.grid)
