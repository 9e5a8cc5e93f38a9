"""There is one provider. Its options are those of `compile`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from onnxsmith.errors import OnnxsmithWarning
from onnxsmith.interfaces.onnxruntime.exceptions import misuse
from onnxsmith.options import Options, RunKeywords, TraceKeywords, keywords_of

PROVIDER = "CPUExecutionProvider"
#: Lets a session open an exported library folder.
TRUST_LIBRARY = "trust_library"

_OWN = {"target", TRUST_LIBRARY, *keywords_of(RunKeywords)}.difference(keywords_of(TraceKeywords))
_FLAGS = {"1": True, "true": True, "0": False, "false": False}


def own_options(
    providers: Sequence[Any] | None, options: Sequence[Mapping[str, Any]] | None
) -> dict[str, Any]:
    """Like a build of onnxruntime for the CPU, warn about any other provider and go on."""
    listed = [providers] if isinstance(providers, str) else providers or ()
    try:
        pairs: list[Any] = [(one, {}) if isinstance(one, str) else one for one in listed]
        if pairs and options is not None:
            pairs = list(zip((name for name, _ in pairs), options, strict=True))
        chosen = {name: dict(given) for name, given in reversed(pairs)}
    except (TypeError, ValueError):
        message = "providers must list names or pairs, and provider_options a dict for each name"
        raise misuse(f"{message}: not {providers!r} and {options!r}", ValueError) from None
    if others := [str(name) for name in reversed(chosen) if name != PROVIDER]:
        message = f"{', '.join(others)} is not available: the model runs on the CPU"
        warnings.warn(message, OnnxsmithWarning, stacklevel=3)
    return {key: _read(key, x) for key, x in chosen.get(PROVIDER, {}).items() if key in _OWN}


def _read(key: str, value: Any) -> Any:
    """onnxruntime's options are text, and programs that pass them on may have made ours so."""
    if value is None or value == "None":
        return None
    if key == TRUST_LIBRARY or isinstance(getattr(Options(), key, None), bool):
        if (flag := _FLAGS.get(str(value).lower())) is None:
            raise misuse(
                f"the provider option {key} must be true or false, not {value!r}", ValueError
            )
        return flag
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_all_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"
