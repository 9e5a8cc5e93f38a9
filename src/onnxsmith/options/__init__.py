"""The one record of options, from a verb's keywords to the cache's key and the pickle.

A new option is a field of `Options` and a key of the narrowest group below that it applies to,
a row of `cli/options.py`, and the code that reads it. Every verb and target that takes the group
then takes the option.
"""

from __future__ import annotations

import difflib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeAlias, TypedDict, get_args

from onnxsmith.errors import InputError
from onnxsmith.options import checks

DeclaredShape: TypeAlias = Sequence[int | str | None]
WeightType: TypeAlias = Literal["float16", "int8", "int4"]
IoType: TypeAlias = Literal["int8", "uint8"]
Precision: TypeAlias = Literal["fast"]


class SizeKeywords(TypedDict, total=False):
    dims: Mapping[str, int] | None
    shapes: Mapping[str, DeclaredShape] | None


class InputKeywords(SizeKeywords, total=False):
    values: Mapping[str, Any] | None


class TraceKeywords(InputKeywords, total=False):
    """Which graph is meant."""

    outputs: Sequence[str] | None


class CutKeywords(TraceKeywords, total=False):
    """Where it starts, too. A verb that checks a model against a judge takes its `inputs` whole."""

    inputs: Sequence[str] | None


class BuildKeywords(TraceKeywords, total=False):
    """How it is computed."""

    weights: WeightType | None
    precision: Precision | None
    exact: bool


class RunKeywords(BuildKeywords, total=False):
    """For single calls in this process."""

    threads: int | None


class CallKeywords(RunKeywords, CutKeywords, total=False):
    """The same for a part of a model."""


class CompileKeywords(CallKeywords, total=False):
    state: Mapping[str, str] | None


class ExportKeywords(BuildKeywords, CutKeywords, total=False):
    """For a folder of native code."""

    state: Mapping[str, str] | None
    name: str | None
    cpu: str | None
    system: str | None
    static: bool
    io: IoType | None


#: The options that trade accuracy for speed. Commands report how far these move the outputs.
LOSSY = "weights", "precision"

#: One of the classes above.
Group: TypeAlias = type[Any]


def keywords_of(group: Group) -> list[str]:
    return list(group.__annotations__)


def check_keywords(keywords: Mapping[str, Any], group: Group) -> None:
    known = keywords_of(group)
    for keyword in keywords:
        if keyword not in known:
            likely = difflib.get_close_matches(keyword, known, 1) or known
            raise InputError(f"there is no option {keyword!r} here: try {', '.join(likely)}")


def _option(check: Callable[[str, Any], Any], default: Any = None, *, in_key: bool = True) -> Any:
    """`check` takes the keyword and what was given, and returns the value to keep."""
    metadata = {"check": check, "in_key": in_key}
    return field(default_factory=lambda: default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Checked, and sharing nothing with the caller. `compile` and `export` say what each means."""

    dims: Mapping[str, int] = _option(checks.as_table, {})
    shapes: Mapping[str, DeclaredShape] = _option(checks.as_table, {})
    values: Mapping[str, Any] = _option(checks.as_table, {})
    inputs: Sequence[str] | None = _option(checks.as_some_names)
    outputs: Sequence[str] | None = _option(checks.as_some_names)
    state: Mapping[str, str] = _option(checks.as_pairs, {})
    weights: str | None = _option(checks.one_of(*get_args(WeightType)))
    precision: str | None = _option(checks.one_of(*get_args(Precision)))
    exact: bool = _option(checks.as_flag, False)
    threads: int | None = _option(checks.as_threads, in_key=False)
    name: str | None = _option(checks.as_text)
    cpu: str | None = _option(checks.as_text)
    system: str | None = _option(checks.as_text)
    static: bool = _option(checks.as_flag, False)
    io: str | None = _option(checks.one_of(*get_args(IoType)))

    def __post_init__(self) -> None:
        if self.exact and self.precision:
            raise InputError(f'exact forbids what precision="{self.precision}" asks for: give one')

    @property
    def cut_at(self) -> list[str]:
        """The names of the values at which the graph is cut."""
        return [*(self.inputs or ()), *(self.outputs or ())]

    @staticmethod
    def check(keywords: Mapping[str, Any], group: Group) -> Options:
        """From what a user gave to a verb that takes this group. None asks for the default."""
        check_keywords(keywords, group)
        check = {option.name: option.metadata["check"] for option in fields(Options)}
        given = {key: check[key](key, x) for key, x in keywords.items() if x is not None}
        return Options(**given)

    def keywords(self, group: Group | None = None) -> dict[str, Any]:
        """Those that differ from the default, as plain data that `check` takes."""
        names = keywords_of(group) if group else vars(self)
        return {key: x for key in names if (x := getattr(self, key)) != getattr(_DEFAULTS, key)}

    def in_key(self) -> dict[str, Any]:
        """Those that a build depends on."""
        return {x.name: getattr(self, x.name) for x in fields(self) if x.metadata["in_key"]}


_DEFAULTS = Options()
