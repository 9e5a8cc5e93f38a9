"""The table of operator definitions."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Definition:
    domain: str
    name: str
    function: Callable[..., Any]

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)


DEFINITIONS: dict[tuple[str, str], Definition] = {}


def operator(*names: str, domain: str = "") -> Callable[[Function], Function]:
    """Define an operator, at its newest version, by a function on tensors.

    Positional parameters are the node's inputs in order; an omitted one is None. Keyword-only
    parameters are its attributes by name: numbers, `str`, tuples of those, and NumPy arrays for
    tensors. An absent attribute takes the schema's default, or else the parameter's. A keyword
    called `outputs` gets the number of the node's outputs, up to the last that has a name.
    A graph attribute is a `walk.Subgraph`; sequences and optionals are described in `values`.

    The function returns a value or a sequence of them; those that the node lacks are dropped.
    """

    def register(function: Function) -> Function:
        for name in names:
            DEFINITIONS[domain, name] = Definition(domain, name, function)
        return function

    return register
