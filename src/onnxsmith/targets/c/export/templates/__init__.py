"""The files of an exported folder that are written by hand: Jinja templates, and plain headers."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable, Mapping
from importlib import resources

import jinja2

from onnxsmith.targets.c import text


def read(file: str) -> str:
    return (resources.files(__package__) / file).read_text()


def render(template: str, values: Mapping[str, object], load: Callable[[str], str] = read) -> str:
    """`load` gives the text of the templates that this one includes."""
    return (
        _ENVIRONMENT.overlay(loader=jinja2.FunctionLoader(load))
        .from_string(template)
        .render(values)
    )


def _fold(words: Iterable[str], separator: str) -> str:
    return separator.join(textwrap.wrap(" ".join(words), 84, break_on_hyphens=False))


_ENVIRONMENT = jinja2.Environment(
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_ENVIRONMENT.filters["fold"] = _fold
_ENVIRONMENT.filters["c_string"] = text.string
