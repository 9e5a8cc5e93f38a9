"""The kinds of change between two versions of an operator. Each works in both directions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from onnxsmith.core.dtypes import FLOAT32, FLOAT64, INT64, DType, convert
from onnxsmith.opsets.draft import Draft
from onnxsmith.opsets.schemas import default_of


@dataclass(frozen=True)
class Change:
    #: Names, separated by spaces.
    operators: str
    _: KW_ONLY
    #: The first opset that has the change.
    since: int
    domain: str = ""

    def up(self, draft: Draft) -> None:
        """Turn the form before the change into the form after it."""

    def down(self, draft: Draft) -> None:
        """Undo the change, or refuse."""

    def refuse(self, draft: Draft, feature: str) -> None:
        draft.refuse(f"{feature} needs opset {self.since}")


class Reworded(Change):
    """The text changed, or the types did; a node that is valid in both versions means the same."""


@dataclass(frozen=True, kw_only=True)
class AttributeAdded(Change):
    attribute: str
    #: The value that stands for the old behaviour, if that is not the default. For a list, the
    #: value of each of its items.
    was: Any = None
    #: False if it only concerns types that came with it, or only permits a shortcut.
    matters: bool = True

    def up(self, draft: Draft) -> None:
        default = default_of(self.domain, draft.op_type, self.since, self.attribute)
        if self.was is not None and default is not None:
            draft.attributes[self.attribute] = self.was

    def down(self, draft: Draft) -> None:
        if not self.matters:
            draft.attributes.pop(self.attribute, None)
            return
        value = draft.pop(self.attribute)
        old = draft.get(self.attribute) if self.was is None else self.was
        items = value if isinstance(value, tuple) else () if value is None else (value,)
        if not all(_same(item, old) for item in items):
            self.refuse(draft, f"{self.attribute}={value!r}")


def _same(value: Any, other: Any) -> bool:
    if isinstance(value, float):
        return bool(np.float32(value) == np.float32(other))
    return other is not None and bool(value == other)


@dataclass(frozen=True, kw_only=True)
class AttributeRemoved(Change):
    """It had no bearing on the result."""

    attribute: str
    #: What to state when going down.
    was: Any = None

    def up(self, draft: Draft) -> None:
        draft.attributes.pop(self.attribute, None)

    def down(self, draft: Draft) -> None:
        if self.was is not None:
            draft.attributes[self.attribute] = self.was


@dataclass(frozen=True, kw_only=True)
class AttributeRenamed(Change):
    old: str
    new: str

    def up(self, draft: Draft) -> None:
        if self.old in draft.attributes:
            draft.attributes[self.new] = draft.attributes.pop(self.old)

    def down(self, draft: Draft) -> None:
        if self.new in draft.attributes:
            draft.attributes[self.old] = draft.attributes.pop(self.new)


@dataclass(frozen=True, kw_only=True)
class DefaultChanged(Change):
    attribute: str
    #: The default on the side where the schema states it only in prose.
    unstated: Any = None

    def up(self, draft: Draft) -> None:
        if self.attribute not in draft.attributes:
            value = draft.get(self.attribute)
            draft.attributes[self.attribute] = self.unstated if value is None else value

    down = up


@dataclass(frozen=True, kw_only=True)
class ValuesAdded(Change):
    attribute: str
    values: tuple[str, ...]

    def down(self, draft: Draft) -> None:
        if (value := draft.get(self.attribute)) in self.values:
            self.refuse(draft, f"{self.attribute}={value!r}")


@dataclass(frozen=True, kw_only=True)
class ValuesRenamed(Change):
    attribute: str
    #: Old to new.
    names: Mapping[str, str]

    def up(self, draft: Draft) -> None:
        self._rename(draft, self.names)

    def down(self, draft: Draft) -> None:
        self._rename(draft, {new: old for old, new in self.names.items()})

    def _rename(self, draft: Draft, names: Mapping[str, str]) -> None:
        if self.attribute in draft.attributes:
            value = draft.get(self.attribute)
            draft.attributes[self.attribute] = names.get(value, value)


@dataclass(frozen=True, kw_only=True)
class AttributeBecameInput(Change):
    attribute: str
    position: int
    #: None for the type of the first input.
    dtype: DType | None = INT64
    #: Whether the attribute is one number, and if so the shape of the input.
    scalar: tuple[int, ...] | None = None

    def up(self, draft: Draft) -> None:
        if self.attribute in draft.attributes:
            value = np.array(draft.pop(self.attribute))
            array = convert(value, draft.dtype() if self.dtype is None else self.dtype)
            draft.set_input(
                self.position, array.reshape(-1 if self.scalar is None else self.scalar)
            )

    def down(self, draft: Draft) -> None:
        if draft.input(self.position) is None:
            return
        array = draft.constant(self.position)
        if self.dtype != INT64:
            exact, array = convert(array, FLOAT64), convert(array, FLOAT32)
            if not np.array_equal(exact, array, equal_nan=True):
                self.refuse(draft, f"a {draft.input_name(self.position)} that is no float32")
        values = tuple(array.ravel().tolist())
        draft.attributes[self.attribute] = values if self.scalar is None else values[0]
        draft.set_input(self.position, None)


@dataclass(frozen=True, kw_only=True)
class InputAdded(Change):
    position: int

    def down(self, draft: Draft) -> None:
        if draft.input(self.position) is not None:
            self.refuse(draft, f"the input {draft.input_name(self.position)}")
        draft.set_input(self.position, None)


@dataclass(frozen=True, kw_only=True)
class OutputAdded(Change):
    position: int

    def down(self, draft: Draft) -> None:
        if draft.outputs > self.position:
            self.refuse(draft, f"output {self.position}")


@dataclass(frozen=True, kw_only=True)
class NegativeAxesAllowed(Change):
    attribute: str
    #: True if they are axes of an output that has one more for each of them.
    inserted: bool = False

    def down(self, draft: Draft) -> None:
        if self.attribute not in draft.attributes:
            return
        value = draft.get(self.attribute)
        axes = value if isinstance(value, tuple) else (value,)
        if any(axis < 0 for axis in axes):
            rank = draft.rank() + self.inserted * len(axes)
            axes = tuple(sorted(draft.axis(axis, rank) for axis in axes))
            draft.attributes[self.attribute] = axes if isinstance(value, tuple) else axes[0]


@dataclass(frozen=True, kw_only=True)
class Succeeded(Change):
    """An operator was deprecated in favour of another. The row names both."""

    def up(self, draft: Draft) -> None:
        draft.op_type = self.operators.split()[1]

    def down(self, draft: Draft) -> None:
        draft.op_type = self.operators.split()[0]


@dataclass(frozen=True, kw_only=True)
class Rewritten(Change):
    """A change that needs code."""

    upward: Callable[[Draft], None] | None = None
    downward: Callable[[Draft], None] | None = None

    def up(self, draft: Draft) -> None:
        if self.upward:
            self.upward(draft)

    def down(self, draft: Draft) -> None:
        if self.downward:
            self.downward(draft)
