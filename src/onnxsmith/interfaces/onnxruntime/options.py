"""onnxruntime's options, and which of them mean something here."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from onnxsmith.errors import InputError, OnnxsmithWarning, UnsupportedError

PROVIDER = "CPUExecutionProvider"

#: To ignore one of these would leave the caller without something that they count on.
_REFUSED_OPTIONS = {
    "enable_profiling": "use `onnxsmith bench --profile`",
    "optimized_model_filepath": "use `onnxsmith.simplify`; built code is cached anyway",
}
_REFUSED_ENTRIES = {
    "session.disable_cpu_ep_fallback": "1",
    "session.load_model_format": "ORT",
}


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class SessionOptions:
    """Only `intra_op_num_threads` and overrides of dimensions have an effect."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: Any = None
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _dims: dict[str, int] = field(default_factory=dict, init=False)
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._dims[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Ignored: the build serves this size as it does all others."""

    def add_session_config_entry(self, key: str, value: str) -> None:
        if _REFUSED_ENTRIES.get(key) == value:
            raise UnsupportedError(f"the session entry {key} = {value} is not supported")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise InputError(f"the session options have no entry {key!r}")
        return self._entries[key]

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise UnsupportedError(
            f"{path} cannot be loaded: use `onnxsmith.operator` to add operators"
        )

    def add_initializer(self, *arguments: object) -> NoReturn:
        raise UnsupportedError("initializers cannot be replaced here: put them into the model")

    add_external_initializers = add_initializer


@dataclass(slots=True)
class RunOptions:
    """A call with `terminate` set is refused. Nothing else has an effect."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Ignored: the entries tune onnxruntime's allocators and devices."""


def read_options(options: Any) -> tuple[int | None, dict[str, int]]:
    """The threads and the fixed dimensions. The options may also be onnxruntime's own."""
    if not hasattr(options, "intra_op_num_threads"):
        raise InputError(f"sess_options must be SessionOptions, not {type(options).__name__}")
    for name, advice in _REFUSED_OPTIONS.items():
        if getattr(options, name):
            raise UnsupportedError(f"the session option {name} is not supported: {advice}")
    return options.intra_op_num_threads or None, getattr(options, "_dims", {})


def check_run_options(options: Any) -> None:
    if not hasattr(options, "terminate"):
        raise InputError(f"run_options must be RunOptions, not {type(options).__name__}")
    if options.terminate:
        raise InputError("the call was not made, because `terminate` is set")


def check_providers(providers: Sequence[Any] | None) -> None:
    """Like a build of onnxruntime for the CPU, warn about any other provider and go on."""
    chosen = [providers] if isinstance(providers, str) else providers or ()
    try:
        names = [provider if isinstance(provider, str) else provider[0] for provider in chosen]
    except (TypeError, LookupError):
        raise InputError(f"providers must list names or pairs, not {providers!r}") from None
    if others := [name for name in names if name != PROVIDER]:
        message = f"{', '.join(map(str, others))} is not available: the model runs on the CPU"
        warnings.warn(message, OnnxsmithWarning, stacklevel=3)


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Ignored: onnxsmith keeps no log. Its warnings go through Python's `warnings`."""


def disable_telemetry_events() -> None:
    """Ignored: onnxsmith sends none."""
