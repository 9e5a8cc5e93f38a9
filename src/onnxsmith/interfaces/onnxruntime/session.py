"""onnxruntime's `InferenceSession`, on a compiled model."""

from __future__ import annotations

import copy
import os
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from onnxsmith.engine import feeds as checks
from onnxsmith.engine.compiled_model import CompiledModel, runnable_from_data
from onnxsmith.engine.dispatch import Variants
from onnxsmith.engine.loaded_library import LoadedLibrary
from onnxsmith.engine.pickling import reduced
from onnxsmith.engine.source import Model
from onnxsmith.errors import InputError, OnnxsmithError
from onnxsmith.interfaces.onnxruntime import genuine, options
from onnxsmith.interfaces.onnxruntime.binding import IOBinding
from onnxsmith.interfaces.onnxruntime.environment import OrtMemoryInfo
from onnxsmith.interfaces.onnxruntime.exceptions import (
    NODE_FAILURE,
    Fail,
    InvalidArgument,
    also,
    misuse,
)
from onnxsmith.interfaces.onnxruntime.opening import open_model
from onnxsmith.interfaces.onnxruntime.profiling import Profile
from onnxsmith.interfaces.onnxruntime.providers import PROVIDER, own_options, providers_for
from onnxsmith.interfaces.onnxruntime.values import OrtValue, unwrapped
from onnxsmith.runtime import interrupts
from onnxsmith.runtime.library import KernelTime
from onnxsmith.runtime.ports import Port, Size

if TYPE_CHECKING:
    from concurrent.futures import Executor


@dataclass(frozen=True)
class NodeArg:
    name: str
    #: As ONNX writes it: "tensor(float)".
    type: str
    shape: list[Size]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """Takes what onnxruntime's takes, and runs the model as native code.

    Libraries read onnxruntime's private attributes, such as `_model_path`, so it has those too.
    """

    _model_path: str | None = None
    _model_bytes: bytes | None = None
    _profile: Profile | None = None
    _profiling_start_time_ns = 0
    _adapters: genuine.Adapters | None = None

    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **ignored: Any,
    ) -> None:
        settings = options.SessionOptions() if sess_options is None else sess_options
        own = own_options(providers or getattr(settings, "_providers", None), provider_options)
        if isinstance(path_or_bytes, str | os.PathLike):
            self._model_path = os.fspath(path_or_bytes)
        elif isinstance(path_or_bytes, bytes):
            self._model_bytes = path_or_bytes
        is_profiled = getattr(settings, "enable_profiling", False)
        profile = Profile(settings.profile_file_prefix) if is_profiled else None
        runnable = open_model(path_or_bytes, settings, own)
        if profile:
            self._start_profile(profile, runnable)
        self._serve(runnable, settings, own)

    def _serve(
        self, runnable: Variants | LoadedLibrary, settings: Any, own: Mapping[str, Any]
    ) -> None:
        if isinstance(runnable, Variants):
            runnable.scalars_take_any_shape = True
        self._summary = summary = runnable.summary
        self._compiled = compiled = CompiledModel(runnable)
        self._sess_options, self._providers = settings, providers_for(own)
        spelt = {key: str(value) for key, value in own.items()}
        self._provider_options = {name: dict(spelt) for name in self._providers}
        self._dimensions = set(summary.dimensions)
        self._inputs_meta = list(map(self._argument, compiled.inputs))
        self._outputs_meta = list(map(self._argument, compiled.outputs))
        self._overridable_initializers = [
            NodeArg(name, type, list(shape)) for name, type, shape in summary.defaults
        ]
        self._model_meta = ModelMetadata(**copy.deepcopy(summary.metadata))
        self._input_names = {x.name for x in self._inputs_meta + self._overridable_initializers}
        self._positions = {port.name: index for index, port in enumerate(compiled.outputs)}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The named outputs; all of them for None."""
        positions = self._positions_of(output_names) if output_names else None
        try:
            if run_options is None and self._profile is None:
                outputs = self._compiled.run(input_feed)
            else:
                outputs = self._call(input_feed, run_options)
        except OnnxsmithError as error:
            raise also(error, *self._kinds(error, input_feed)) from None
        return [outputs[position] for position in positions] if positions else outputs

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: Any = None,
    ) -> list[OrtValue]:
        feeds = {name: unwrapped(value) for name, value in input_dict_ort_values.items()}
        return list(map(OrtValue, InferenceSession.run(self, output_names, feeds, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Another thread gives `callback` the outputs, `user_data`, and an error's text or ""."""
        if self._is_incomplete(feeds := dict(input_feed)):
            InferenceSession.run(self, output_names, feeds)  # It raises, as onnxruntime does here.

        def call() -> None:
            try:
                outputs, problem = InferenceSession.run(self, output_names, feeds, run_options), ""
            except Exception as error:  # The caller would otherwise wait for ever.
                outputs, problem = [], str(error) or type(error).__name__
            callback(outputs, user_data, problem)

        _background(os.getpid()).submit(call).add_done_callback(lambda done: done.result())

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        if getattr(iobinding, "_session", None) is not self:
            raise misuse("the binding belongs to another session", ValueError)
        if not iobinding._buffers:
            raise misuse("no output is bound", RuntimeError)
        positions = self._positions_of(list(iobinding._buffers))
        buffers = dict(zip(positions, iobinding._buffers.values()))
        try:
            outputs = self._call(iobinding._inputs, run_options, buffers)
        except OnnxsmithError as error:
            raise also(error, *self._kinds(error, iobinding._inputs), RuntimeError) from None
        iobinding._receive([outputs[position] for position in positions])

    def get_inputs(self) -> list[NodeArg]:
        return _copies(self._inputs_meta)

    def get_outputs(self) -> list[NodeArg]:
        return _copies(self._outputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default in the file. `run` takes them too."""
        return _copies(self._overridable_initializers)

    def get_modelmeta(self) -> ModelMetadata:
        return copy.deepcopy(self._model_meta)

    def get_session_options(self) -> Any:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return copy.deepcopy(self._provider_options)

    def set_providers(
        self,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Builds the model again if that changes our own options."""
        own = own_options(providers, provider_options)
        if own != own_options([*self._provider_options.items()], None):
            model, runnable = self._model_path or self._model_bytes or b"", self._compiled._runnable
            if not model and isinstance(runnable, Variants):
                model = runnable.source.content()
            self._serve(open_model(model, self._sess_options, own), self._sess_options, own)

    def end_profiling(self) -> str:
        """Writes the profile and returns its path, or "" if none is being made."""
        profile, self._profile = self._profile, None
        return str(self._write_profile()) if profile else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_time_ns

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self._inputs_meta]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self._outputs_meta]

    def get_input_epdevices(self) -> list[None]:
        return [None for _ in self._inputs_meta]

    def get_tuning_results(self) -> list[Any]:
        return []

    def _ignore(self, *arguments: object, **keywords: object) -> None:
        """No effect: it is about other providers."""

    disable_fallback = enable_fallback = set_ep_dynamic_options = set_tuning_results = _ignore
    release_captured_graph = _ignore

    create_ortvalue_from_shape_and_type = staticmethod(OrtValue.ortvalue_from_shape_and_type)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A subclass pickles as any object does, with its own `__getstate__` or with ours."""
        if type(self) is InferenceSession:
            return reduced("InferenceSession", self.__getstate__())
        return super().__reduce_ex__(protocol)

    def __getstate__(self) -> dict[str, Any]:
        data = self._compiled._runnable.to_data()
        data["session"] = options.to_data(self._sess_options)
        data["provider_options"] = self._provider_options[PROVIDER]
        data["attributes"] = {name: x for name, x in vars(self).items() if name not in _RESTORED}
        return data

    def __setstate__(self, data: dict[str, Any]) -> None:
        vars(self).update(data["attributes"])
        self._serve(
            runnable_from_data(data), options.from_data(data["session"]), data["provider_options"]
        )

    @classmethod
    def _from_data(cls, data: dict[str, Any]) -> InferenceSession:
        (session := cls.__new__(cls)).__setstate__(data)
        return session

    def _call(
        self,
        feeds: Mapping[str, Any],
        run_options: Any,
        buffers: Mapping[int, NDArray[Any] | None] | None = None,
    ) -> list[Any]:
        """All outputs. Those that fit into their `buffers`, by position, are written there."""
        if run_options is not None:
            if not hasattr(run_options, "terminate"):
                found = type(run_options).__name__
                raise misuse(f"run_options must be RunOptions, not {found}", TypeError)
            _check_termination(run_options)
            if adapted := self._adapted(run_options):
                feeds = {**feeds, **adapted}
            with interrupts.checking(partial(_check_termination, run_options)):
                return self._call(feeds, None, buffers)
        if (profile := self._profile) is None:
            if not buffers:
                return self._compiled.run(feeds)
            return self._compiled._run_by(
                feeds, lambda code, arrays: code.run_into(arrays, buffers)
            )
        kernels: list[KernelTime] = []
        start = time.perf_counter()
        outputs = self._compiled._run_by(
            feeds, lambda code, arrays: code.run_timed(arrays, kernels)
        )
        profile.add_call(start, kernels, self._providers[0])
        return outputs

    def _adapted(self, run_options: Any) -> Mapping[str, Any]:
        """The inputs that LoRA adapters give."""
        if not (self._summary.defaults and genuine.is_genuine(run_options)):
            return getattr(run_options, "_feeds", {})
        self._adapters = self._adapters or genuine.Adapters(self._summary)
        return self._adapters.feeds(run_options)

    def _positions_of(self, names: Sequence[str]) -> list[int]:
        try:
            return [self._positions[name] for name in names]
        except (KeyError, TypeError) as error:
            if isinstance(error, KeyError) and not isinstance(names, str | Mapping):
                problem = checks.unknown_name("output", error.args[0], self._positions)
                raise misuse(problem, RuntimeError) from None
            found = type(names).__name__
            raise misuse(
                f"`run` first takes a list of names or None, not {found}", TypeError
            ) from None

    def _is_incomplete(self, feeds: Mapping[str, Any]) -> bool:
        return any(x.name not in feeds and x.kind != "optional" for x in self._compiled.inputs)

    def _kinds(self, error: OnnxsmithError, feeds: Any) -> tuple[type[Exception], ...]:
        """What onnxruntime would have raised."""
        if not isinstance(feeds, Mapping):
            return InvalidArgument, TypeError
        if self._is_incomplete(feeds):
            return InvalidArgument, ValueError
        try:
            checks.check_names(feeds, self._compiled.inputs, self._input_names)
            for port in self._compiled.inputs:
                checks.flatten(port, feeds.get(port.name))
        except InputError:
            return (InvalidArgument,)
        return NODE_FAILURE if isinstance(error, InputError) else (Fail,)

    def _start_profile(self, profile: Profile, runnable: Variants | LoadedLibrary) -> None:
        profile.add_span("session_initialization", profile.start)
        if isinstance(runnable, Variants):
            nodes = runnable.source.load().graph.all_nodes()
            profile.operators = {node.name: node.op_type for node in nodes if node.name}
        self._profile, self._profiling_start_time_ns = profile, profile.start_ns
        self._write_profile = weakref.finalize(self, profile.write)  # If nobody ends it.

    def _argument(self, port: Port) -> NodeArg:
        """As in onnxruntime, a free size has the file's name for it, or is None."""
        shape = (port.shape if (port.content or port.kind) == "tensor" else None) or ()
        declared = self._summary.shapes.get(port.name, [])
        if len(declared) != len(shape):
            declared = [None] * len(shape)
        sizes = [
            size if isinstance(size, int) else name or (size if size in self._dimensions else None)
            for size, name in zip(shape, declared)
        ]
        return NodeArg(port.name, port.type, sizes)


#: What a pickle need not hold. Other attributes are the user's, or a subclass's.
_RESTORED = frozenset(
    """_summary _compiled _sess_options _providers _provider_options _dimensions _inputs_meta
    _outputs_meta _overridable_initializers _model_meta _input_names _positions _model_bytes
    _profile _write_profile _adapters""".split()  # noqa: SIM905
)


def _copies(arguments: Sequence[NodeArg]) -> list[NodeArg]:
    """Programs write a batch size into the shape that they get."""
    return [NodeArg(x.name, x.type, list(x.shape)) for x in arguments]


def _check_termination(run_options: Any) -> None:
    if run_options.terminate:
        raise also(InputError("the call was ended, because the terminate flag is set"), Fail)


@cache
def _background(process: int) -> Executor:
    """A forked child needs its own."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(thread_name_prefix="onnxsmith")
