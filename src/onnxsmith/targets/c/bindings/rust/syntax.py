"""Names, types and literals in Rust."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnxsmith.core.dtypes import BOOL
from onnxsmith.targets.c import scalars
from onnxsmith.targets.c.bindings.signature import Value

#: Of every edition, with those that are only reserved.
KEYWORDS = frozenset(
    """abstract as async await become box break const continue crate do dyn else enum extern false
    final fn for gen if impl in let loop macro match mod move mut override priv pub ref return self
    static struct super trait true try type typeof unsafe unsized use virtual where while
    yield""".split()  # noqa: SIM905
)
#: The variable of `forward`.
_LOCAL = "call"


@dataclass(frozen=True)
class Variable:
    """An argument of `forward`, or a field of its result."""

    name: str
    value: Value

    @property
    def element(self) -> str:
        if self.value.dtype == BOOL:
            return "bool"
        stored = scalars.memory_type(self.value.dtype)
        floats = {"float": "f32", "double": "f64"}
        return floats.get(stored) or stored[0] + re.sub(r"\D", "", stored)

    def type(self, lifetime: str, sequence: str) -> str:
        """`sequence` is the type of one, with `{}` for that of its elements."""
        if self.value.form == "tensor":
            type = f"Tensor<{lifetime}, {self.element}, {self.value.elements.rank}>"
        else:
            type = f"DynTensor<{lifetime}, {self.element}>"
        if self.value.form == "sequence":
            type = sequence.format(type)
        return f"Option<{type}>" if self.value.is_optional else type

    @property
    def fixed_sizes(self) -> str:
        """An array with the sizes that the model fixes, and None for the others."""
        sizes = (f"Some({n})" if isinstance(n, int) else "None" for n in self.value.shape or ())
        return f"[{', '.join(sizes)}]"


def variables(values: Sequence[Value]) -> list[Variable]:
    found: dict[str, Variable] = {}
    for value in values:
        stem = snake_case(value.elements.field)
        name, count = stem + "_" * (stem in KEYWORDS or stem == _LOCAL), 1
        while name in found:
            name = f"{stem}_{(count := count + 1)}"
        found[name] = Variable(name, value)
    return list(found.values())


def snake_case(identifier: str) -> str:
    return re.sub("_+", "_", identifier.lower()).strip("_")


def literal(value: str | float) -> str:
    """A float is an `f32`."""
    if not isinstance(value, str):
        return str(value if isinstance(value, int) else np.float32(value))
    text = value.encode(errors="replace").decode()  # A `str` holds no lone surrogate.
    escaped = re.sub(r'[^ -~]|["\\]', lambda found: f"\\u{{{ord(found[0]):x}}}", text)
    return f'"{escaped}"'
