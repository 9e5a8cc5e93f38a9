"""Fills in the files of `templates/`, and gives C names their prefix."""

from __future__ import annotations

import re
from collections.abc import Mapping
from importlib import resources

_SECTION = re.compile(r"^@if (not )?([^\n]+)\n((?:(?!^@if ).)*?)^@end\n", re.MULTILINE | re.DOTALL)
_BLANK = re.compile(r"@(\w[\w ]*)@")
_STRING_OR_CODE = re.compile(
    r"""(?P<string>"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])')|/\*.*?\*/|\w+""", re.DOTALL
)


def read(template: str) -> str:
    return (resources.files(__package__) / "templates" / template).read_text()


def fill(template: str, values: Mapping[str, object]) -> str:
    """Replace each `@key@`, and choose among lines by `@if [not] key`, `@else` and `@end`."""

    def choose(section: re.Match[str]) -> str:
        then, _, otherwise = section[3].partition("@else\n")
        return then if bool(values[section[2]]) != bool(section[1]) else otherwise

    count = 1
    while count:  # From the innermost outwards.
        template, count = _SECTION.subn(choose, template)
    return _BLANK.sub(lambda blank: str(values[blank[1]]), template)


def rename(source: str, prefixes: Mapping[str, str]) -> str:
    """Change how identifiers start, in code and in comments but not in strings."""
    start = re.compile(rf"\b({'|'.join(prefixes)})")

    def change(token: re.Match[str]) -> str:
        return token["string"] or start.sub(lambda old: prefixes[old[1]], token[0])

    return _STRING_OR_CODE.sub(change, source)
