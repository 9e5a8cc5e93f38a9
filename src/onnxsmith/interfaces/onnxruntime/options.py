"""onnxruntime's `SessionOptions` and `RunOptions`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxsmith.interfaces.onnxruntime.adapters import LoraAdapter
from onnxsmith.interfaces.onnxruntime.exceptions import misuse
from onnxsmith.interfaces.onnxruntime.values import OrtValue, unwrapped


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True, eq=False)
class SessionOptions:
    """Those that tune onnxruntime's optimiser, allocators and log have no effect."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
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
    _initializers: dict[str, NDArray[Any]] = field(default_factory=dict, init=False)
    #: The content of files of external data, by the model's names for them.
    _files: dict[str, bytes] = field(default_factory=dict, init=False)
    _providers: list[tuple[str, Mapping[str, Any]]] = field(default_factory=list, init=False)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._dims[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Ignored: the build serves this size as it does all others."""

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Replaces the initializer of this name, in any model that has one."""
        if not isinstance(array := unwrapped(value), np.ndarray):
            raise misuse(f"the initializer {name!r} must be an OrtValue of a tensor", TypeError)
        self._initializers[name] = array

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        if len(names) != len(values):
            raise misuse(f"{len(names)} names go with {len(values)} values", RuntimeError)
        for name, value in zip(names, values):
            self.add_initializer(name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        if not len(names) == len(buffers) == len(lengths):
            raise misuse("each file needs a name, a buffer and a length", RuntimeError)
        for name, buffer, length in zip(names, buffers, lengths):
            self._files[name] = bytes(memoryview(buffer).cast("B")[:length])

    def add_provider(self, name: str, options: Mapping[str, Any]) -> None:
        self._providers.append((name, dict(options)))

    def has_providers(self) -> bool:
        return bool(self._providers)

    def register_custom_ops_library(self, path: str) -> None:
        """Not loaded: a model that needs one of its operators is refused, by that one's name."""

    def _ignore(self, *arguments: object) -> None:
        """It chooses among devices, or stops a load from another thread."""

    set_provider_selection_policy = set_provider_selection_policy_delegate = _ignore
    add_provider_for_devices = set_load_cancellation_flag = _ignore


@dataclass(slots=True, eq=False)
class RunOptions:
    """Setting `terminate`, from any thread, ends the calls that were given these options."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False)
    #: The inputs that active adapters give.
    _feeds: dict[str, NDArray[Any]] = field(default_factory=dict, init=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """The entries tune onnxruntime's allocators and devices, and have no effect."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: LoraAdapter) -> None:
        if not isinstance(adapter, LoraAdapter):
            raise misuse("these options take only onnxsmith's own LoraAdapter", TypeError)
        self._feeds |= adapter._parameters


def config_entry(options: Any, key: str) -> str | None:
    """The options may be onnxruntime's own."""
    try:
        return str(options.get_session_config_entry(key))
    except RuntimeError:
        return None


def to_data(options: Any) -> dict[str, Any]:
    """For a pickle, whose model has the weights. Enumerations become numbers."""
    names = (one.name for one in fields(SessionOptions) if hasattr(options, one.name))
    kept = (name for name in names if name not in ("_initializers", "_files"))
    values = {name.lstrip("_"): getattr(options, name) for name in kept}
    return {name: int(x) if hasattr(x, "value") else x for name, x in values.items()}


def from_data(data: Mapping[str, Any]) -> SessionOptions:
    options = SessionOptions()
    for name in (one.name for one in fields(options)):
        default, value = getattr(options, name), data.get(name.lstrip("_"))
        if value is not None:
            setattr(options, name, type(default)(value) if isinstance(default, IntEnum) else value)
    return options


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise misuse(f"the options have no entry {key!r}", RuntimeError)
    return entries[key]
