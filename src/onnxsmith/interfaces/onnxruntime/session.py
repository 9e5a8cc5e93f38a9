"""onnxruntime's `InferenceSession`, on a compiled model."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NoReturn

from onnxsmith.engine.compiled_model import CompiledModel
from onnxsmith.engine.feeds import unknown_name
from onnxsmith.engine.pickling import reduced
from onnxsmith.engine.preparing import prepare, restore
from onnxsmith.engine.source import Model, Source, Summary
from onnxsmith.errors import InputError, UnsupportedError
from onnxsmith.interfaces.onnxruntime.options import (
    PROVIDER,
    ExecutionMode,
    GraphOptimizationLevel,
    SessionOptions,
    check_providers,
    check_run_options,
    read_options,
)
from onnxsmith.runtime.ports import Port, Size

_HARMLESS_KEYWORDS = {"disabled_optimizers", "enable_fallback", "read_config_from_model"}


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
    """Takes what onnxruntime's takes, and runs the model as native code."""

    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **keywords: Any,
    ) -> None:
        if unknown := keywords.keys() - _HARMLESS_KEYWORDS:
            raise InputError(f"InferenceSession takes no option {min(unknown)!r}")
        check_providers(providers)
        options = SessionOptions() if sess_options is None else sess_options
        threads, overrides = read_options(options)
        source = Source(path_or_bytes)
        summary = source.summary
        dims = {name: size for name, size in overrides.items() if name in summary.dimensions}
        self._serve(CompiledModel(prepare(source, threads=threads, dims=dims)), summary, options)

    def _serve(self, compiled: CompiledModel, summary: Summary, options: Any) -> None:
        self._compiled, self._summary, self._options = compiled, summary, options
        self._dimensions = set(summary.dimensions)
        self._positions = {port.name: index for index, port in enumerate(compiled.outputs)}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The named outputs; all of them for None."""
        if run_options is not None:
            check_run_options(run_options)
        if not output_names:
            return self._compiled.run(input_feed)
        try:
            positions = [self._positions[name] for name in output_names]
        except (KeyError, TypeError) as error:
            if isinstance(error, KeyError) and not isinstance(output_names, str | Mapping):
                raise InputError(unknown_name("output", error.args[0], self._positions)) from None
            found = type(output_names).__name__
            raise InputError(f"`run` first takes a list of names or None, not {found}") from None
        outputs = self._compiled.run(input_feed)
        return [outputs[position] for position in positions]

    def get_inputs(self) -> list[NodeArg]:
        return list(map(self._argument, self._compiled.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(self._argument, self._compiled.outputs))

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default in the file. `run` takes them too."""
        return [NodeArg(name, type, list(shape)) for name, type, shape in self._summary.defaults]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**copy.deepcopy(self._summary.metadata))

    def get_session_options(self) -> Any:
        return self._options

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: object = None
    ) -> None:
        check_providers(providers)

    def disable_fallback(self) -> None:
        """Ignored: there is one provider."""

    def enable_fallback(self) -> None:
        """Ignored: there is one provider."""

    def io_binding(self) -> NoReturn:
        raise UnsupportedError("IO binding is not supported: `run` reads its inputs in place")

    def __reduce__(self) -> tuple[Any, ...]:
        data = self._compiled._runnable.to_data()
        return reduced("InferenceSession", data | {"session": _options_to_data(self._options)})

    @classmethod
    def _from_data(cls, data: dict[str, Any]) -> InferenceSession:
        session, variants = cls.__new__(cls), restore(data)
        summary = variants.summary
        session._serve(CompiledModel(variants), summary, _options_from_data(data["session"]))
        return session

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


def _options_to_data(options: Any) -> dict[str, Any]:
    """They may be onnxruntime's own. Its enumerations, like ours, become numbers."""
    names = (field.name for field in fields(SessionOptions) if hasattr(options, field.name))
    values = {name.lstrip("_"): getattr(options, name) for name in names}
    return {name: int(x) if hasattr(x, "value") else x for name, x in values.items()}


def _options_from_data(data: dict[str, Any]) -> SessionOptions:
    options = SessionOptions()
    for field in fields(options):
        setattr(options, field.name, data.get(field.name.lstrip("_"), getattr(options, field.name)))
    options.graph_optimization_level = GraphOptimizationLevel(options.graph_optimization_level)
    options.execution_mode = ExecutionMode(options.execution_mode)
    return options
