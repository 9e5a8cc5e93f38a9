"""Providers choose a target. Their options are those of `compile`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from onnxsmith.errors import OnnxsmithWarning
from onnxsmith.interfaces.onnxruntime.exceptions import misuse
from onnxsmith.options import Options, RunKeywords, TraceKeywords, keywords_of
from onnxsmith.runtime import gpu

PROVIDER, GPU_PROVIDER = "CPUExecutionProvider", "CUDAExecutionProvider"
#: Lets a session open an exported library folder.
TRUST_LIBRARY = "trust_library"

_OWN = {"target", TRUST_LIBRARY, *keywords_of(RunKeywords)}.difference(keywords_of(TraceKeywords))
_FLAGS = {"1": True, "true": True, "0": False, "false": False}


def own_options(
    providers: Sequence[Any] | None, options: Sequence[Mapping[str, Any]] | None
) -> dict[str, Any]:
    """Like onnxruntime, warn about a provider that is not available, and go on to the next."""
    listed = [providers] if isinstance(providers, str) else providers or ()
    try:
        pairs: list[Any] = [(one, {}) if isinstance(one, str) else one for one in listed]
        if pairs and options is not None:
            pairs = list(zip((name for name, _ in pairs), options, strict=True))
        chosen = {name: dict(given) for name, given in reversed(pairs)}
    except (TypeError, ValueError):
        message = "providers must list names or pairs, and provider_options a dict for each name"
        raise misuse(f"{message}: not {providers!r} and {options!r}", ValueError) from None
    known = get_available_providers() if GPU_PROVIDER in chosen else [PROVIDER]
    on_gpu = next((name for name, _ in pairs if name in known), PROVIDER) == GPU_PROVIDER
    if others := [str(name) for name in reversed(chosen) if name not in known]:
        place = "GPU" if on_gpu else "CPU"
        message = f"{', '.join(others)} is not available: the model runs on the {place}"
        warnings.warn(message, OnnxsmithWarning, stacklevel=3)
    given = chosen.get(PROVIDER, {})
    if on_gpu:
        _check_device(chosen[GPU_PROVIDER].get("device_id"))
        given = given | {"target": "gpu"} | chosen[GPU_PROVIDER]
    return {key: _read(key, x) for key, x in given.items() if key in _OWN}


def providers_for(own: Mapping[str, Any]) -> list[str]:
    return [GPU_PROVIDER, PROVIDER] if own.get("target") == "gpu" else [PROVIDER]


def _check_device(number: object) -> None:
    current = gpu.open_device(emulated=False).place.index or 0
    if number is not None and str(number) != str(current):
        raise misuse(
            f"device_id is {number}, but a session runs on PyTorch's current device, {current}:"
            " call torch.cuda.set_device first",
            ValueError,
        )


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
    return get_all_providers() if gpu.has_device() else [PROVIDER]


def get_all_providers() -> list[str]:
    return [GPU_PROVIDER, PROVIDER]


def get_device() -> str:
    return "GPU" if gpu.has_device() else "CPU"
