"""Regular expressions, which the standard defines as RE2's."""

from __future__ import annotations

from typing import Any

from onnxsmith.errors import ModelError


def compile_regex(pattern: str, *, longest_match: bool = False) -> Any:
    import re2  # Few models have a pattern, so the others do not wait for this.

    options = re2.Options()
    options.longest_match, options.never_capture, options.log_errors = longest_match, True, False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ModelError(f"{pattern!r} is not a regular expression of RE2: {cause}") from None
