"""Regular expressions, which the standard defines as RE2's."""

from __future__ import annotations

import re
from typing import Any

from onnxsmith.errors import ModelError

_ESCAPE = r"\\[dDwWsnrt!-/:-@\[-`{-~ ]"
_MEMBER = r"[^\\\[\]&|~-]"
_CLASS = rf"\[(?:\^|(?!\^))(?:{_MEMBER}-{_MEMBER}|{_MEMBER}|{_ESCAPE})+-?\]"
_CHARACTER = rf"(?:[^\\^$.|?*+()\[\]{{}}]|{_ESCAPE}|\\S|{_CLASS})"
#: Characters of which only the last may repeat, with word boundaries that never make it back off.
_PLAIN = rf"(?:\\b)?(?:{_CHARACTER}+(?:\+|\\b)?|{_CHARACTER}*\\w\+\\b)"
#: Python's `\s` has the vertical tab too.
_SPACES = r"\t\n\f\r "


def compile_regex(pattern: str, *, longest_match: bool = False) -> Any:
    import re2  # Few models have a pattern, so the others do not wait for this.

    options = re2.Options()
    options.longest_match, options.never_capture, options.log_errors = longest_match, True, False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ModelError(f"{pattern!r} is not a regular expression of RE2: {cause}") from None


def as_python_regex(pattern: str) -> re.Pattern[str] | None:
    """The same for `re`, which finds many matches in one call where RE2 takes a call for each.

    None unless the pattern is so plain that both find the same matches, and in linear time.
    """
    if not re.fullmatch(_PLAIN, pattern):
        return None

    def respell(match: re.Match[str]) -> str:
        if match[0].startswith("["):
            return re.sub(
                _ESCAPE, lambda inner: _SPACES if inner[0] == r"\s" else inner[0], match[0]
            )
        return {r"\s": f"[{_SPACES}]", r"\S": f"[^{_SPACES}]"}.get(match[0], match[0])

    return re.compile(re.sub(rf"\\b|{_CHARACTER}", respell, pattern), re.ASCII)
