"""Regular expressions in RE2's syntax, translated for Python's `re`."""

from __future__ import annotations

import itertools
import re
import sys
import unicodedata
from collections.abc import Iterator
from functools import cache

from onnxsmith.errors import ModelError, UnsupportedError

#: Unlike Python's, these classes are ASCII only.
_CLASSES = {
    "d": "0-9",
    "s": r"\t\n\f\r ",
    "w": "0-9A-Za-z_",
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r"\t ",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\t-\r ",
    "upper": "A-Z",
    "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}
_ANCHORS = {r"\A": r"\A", r"\z": r"\Z", r"\b": r"(?a:\b)", r"\B": r"(?a:(?!\b))"}

_ESCAPE = r"\\(?:[pPx]\{[^}]*\}|[pP].|x[0-9a-fA-F]{2}|0[0-7]{0,2}|[1-7][0-7]{1,2}|.)"
_MEMBER = rf"\[:\^?[a-z]+:\]|{_ESCAPE}"
_TOKEN = re.compile(
    rf"\\Q.*?(?:\\E|\Z)|{_ESCAPE}|\[\^?+\]?+(?:{_MEMBER}|[^\]\\])*\]"
    r"|\(\?P?<\w+>|\(\?[imsU-]*[:)]|\(\?|(?:[*+?]|\{\d+(?:,\d*)?\})\??|.",
    re.DOTALL,
)


def compile_re2(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile("".join(_translate(pattern)))
    except (re.error, ValueError, OverflowError) as error:
        cause = getattr(error, "msg", error)
        raise ModelError(f"{pattern!r} is not a valid pattern: {cause}") from None


def _translate(pattern: str) -> Iterator[str]:
    # Python cannot switch a flag in mid-group, so each character carries its own.
    scopes: list[set[str]] = [set()]
    for token in _TOKEN.findall(pattern):
        flags = scopes[-1]
        if token == "(?":
            raise ValueError("RE2 has no look-around or other such groups")
        if token[0] == "(":
            on, _, off = ("" if "<" in token else token[2:-1]).partition("-")
            if token[-1] == ")":
                scopes[-1] = flags.union(on).difference(off)
            else:
                scopes.append(flags.union(on).difference(off))
                yield "(?:"
        elif token == ")":
            scopes = scopes[:-1] or scopes
            yield token
        elif token[0] in "*+?" or (token[0] == "{" and len(token) > 1):
            lazy = len(token) > 1 and token[-1] == "?"
            yield token[: len(token) - lazy] + "?" * (lazy != ("U" in flags))
        elif token in ("^", "$"):
            yield f"(?m:{token})" if "m" in flags else r"\A" if token == "^" else r"\Z"
        elif token == "|" or token in _ANCHORS:
            yield _ANCHORS.get(token, token)
        else:
            switches = "".join(sorted(flags & {"i", "s"}))
            yield from (f"(?{switches}:{atom})" for atom in _atoms(token))


def _atoms(token: str) -> list[str]:
    """One pattern for each character that the token matches."""
    if token.startswith(r"\Q"):
        return [re.escape(letter) for letter in token[2:].removesuffix(r"\E")]
    if token == "[":
        raise ValueError("a [ is not closed")
    if token[0] == "[":
        opening = "[^" if token[1] == "^" else "["
        members = re.findall(f"{_MEMBER}|.", token[len(opening) : -1], re.DOTALL)
        return [f"{opening}{''.join(m if m == '-' else _member(m) for m in members)}]"]
    return [token if token == "." else f"[{_member(token)}]"]


def _member(token: str) -> str:
    """A character or a class, as it is written between brackets."""
    if token.startswith("[:"):
        name = token[2:-2].removeprefix("^")
        if len(name) < 2 or name not in _CLASSES:
            raise ValueError(f"there is no class {token}")
        return _complement(_CLASSES[name]) if "^" in token else _CLASSES[name]
    if token[0] != "\\":
        return re.escape(token)
    kind, argument = token[1:2], token[2:].strip("{}")
    if kind.lower() in _CLASSES:
        return _CLASSES[kind] if kind.islower() else _complement(_CLASSES[kind.lower()])
    if kind in ("p", "P"):
        members = _category(argument.removeprefix("^"))
        return _complement(members) if (kind == "P") != argument.startswith("^") else members
    if kind in ("x", "0") or (kind.isdigit() and argument):
        return re.escape(chr(int(argument, 16) if kind == "x" else int(token[1:], 8)))
    if not kind or (kind.isalnum() and kind not in "aftnrv"):
        raise ValueError(f"there is no escape {token}")
    return token


def _ranges(flags: Iterator[bool]) -> str:
    """The code points whose flag is set."""
    parts, start = [], 0
    for wanted, run in itertools.groupby(flags):
        end = start + len(list(run))
        parts += [rf"\U{start:08x}-\U{end - 1:08x}"] if wanted else []
        start = end
    return "".join(parts)


@cache
def _alphabet() -> str:
    return "".join(map(chr, range(sys.maxunicode + 1)))


@cache
def _complement(members: str) -> str:
    runs = re.finditer(f"[^{members}]+", _alphabet())
    return "".join(rf"\U{run.start():08x}-\U{run.end() - 1:08x}" for run in runs)


@cache
def _category(name: str) -> str:
    if name == "Any":
        return r"\x00-\U0010ffff"
    kinds = map(unicodedata.category, _alphabet())
    if not name or not (members := _ranges(k.startswith(name) and k != "Cn" for k in kinds)):
        raise UnsupportedError(
            rf"\p{{{name}}} is not a general category; scripts are not supported"
        )
    return members
