"""Gives C names the prefix of their model, so that several models link into one program."""

from __future__ import annotations

import re
from collections.abc import Mapping

_STRING_OR_CODE = re.compile(
    r"""(?P<string>"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])')|/\*.*?\*/|\w+""", re.DOTALL
)


def rename(source: str, prefixes: Mapping[str, str]) -> str:
    """Change how identifiers start, in code and in comments but not in strings."""
    start = re.compile(rf"\b({'|'.join(prefixes)})")

    def change(token: re.Match[str]) -> str:
        return token["string"] or start.sub(lambda old: prefixes[old[1]], token[0])

    return _STRING_OR_CODE.sub(change, source)
