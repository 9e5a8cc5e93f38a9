"""The table of operator definitions, and how a node becomes a call of one."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from inspect import Parameter
from typing import Any, TypeVar

from onnxsmith.errors import ModelError, UnsupportedError
from onnxsmith.opsets import Operation

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class _Parameters:
    """What a definition's signature takes."""

    places: int
    #: The leading places that have no default.
    needed_places: int
    keywords: frozenset[str]
    needed_keywords: frozenset[str]
    more_places: bool
    more_keywords: bool

    @staticmethod
    def of(function: Callable[..., Any]) -> _Parameters:
        items = inspect.signature(function).parameters.values()
        places = [item for item in items if item.kind < Parameter.VAR_POSITIONAL]
        keywords = [item for item in items if item.kind == Parameter.KEYWORD_ONLY]
        return _Parameters(
            places=len(places),
            needed_places=sum(item.default is Parameter.empty for item in places),
            keywords=frozenset(item.name for item in keywords),
            needed_keywords=frozenset(k.name for k in keywords if k.default is Parameter.empty),
            more_places=any(item.kind == Parameter.VAR_POSITIONAL for item in items),
            more_keywords=any(item.kind == Parameter.VAR_KEYWORD for item in items),
        )


@dataclass(frozen=True)
class Definition:
    domain: str
    name: str
    function: Callable[..., Any]

    def call(self, operation: Operation, defaults: Mapping[str, Any]) -> Any:
        """Call the function as `operator` promises. `defaults` are those of the schema."""
        takes, count = self._parameters, len(operation.inputs)
        if count > takes.places and not takes.more_places:
            raise UnsupportedError(f"it has {count} inputs, and {takes.places} are supported")
        omitted = [None] * (takes.needed_places - count)
        arguments = {}
        for name, value in {**defaults, **operation.attributes}.items():
            if name in takes.keywords or takes.more_keywords:
                arguments[name] = value
            elif name not in defaults or value != defaults[name]:
                raise UnsupportedError(f"attribute {name!r} is not supported")
        if "outputs" in takes.keywords:
            arguments["outputs"] = operation.outputs
        if "version" in takes.keywords and operation.version:
            arguments["version"] = operation.version
        if missing := takes.needed_keywords - arguments.keys():
            raise ModelError(f"the required attribute {min(missing)!r} is missing")
        return self.function(*operation.inputs, *omitted, **arguments)

    @cached_property
    def _parameters(self) -> _Parameters:
        return _Parameters.of(self.function)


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
