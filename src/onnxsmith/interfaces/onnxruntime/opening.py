"""From a session's arguments to a model that can run."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from onnxsmith.engine.dispatch import Variants
from onnxsmith.engine.loaded_library import LoadedLibrary
from onnxsmith.engine.preparing import prepare
from onnxsmith.engine.source import Model, Source
from onnxsmith.errors import InputError, ModelError, OnnxsmithError, UnsupportedError
from onnxsmith.interfaces.onnxruntime import exceptions, genuine
from onnxsmith.interfaces.onnxruntime.exceptions import also, misuse, refusal
from onnxsmith.interfaces.onnxruntime.options import config_entry
from onnxsmith.interfaces.onnxruntime.providers import TRUST_LIBRARY
from onnxsmith.options import Options, RunKeywords

_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


def open_model(model: Model, options: Any, own: Mapping[str, Any]) -> Variants | LoadedLibrary:
    """`own` are the provider's options."""
    if not hasattr(options, "intra_op_num_threads"):
        raise misuse(
            f"sess_options must be SessionOptions, not {type(options).__name__}", TypeError
        )
    wants_device = config_entry(options, "session.disable_cpu_ep_fallback") == "1"
    if wants_device and own.get("target") != "gpu":
        raise refusal("session.disable_cpu_ep_fallback is set, and the CPU is the only provider")
    keywords = {"threads": max(options.intra_op_num_threads, 0) or None, **own}
    is_trusted = keywords.pop(TRUST_LIBRARY, False)
    try:
        if isinstance(model, str | os.PathLike) and os.path.isdir(model):
            return _open_library(Path(model), options, is_trusted, keywords)
        source, sizes = _as_overridden(model, options)
        dims = {name: size for name, size in sizes.items() if name in source.summary.dimensions}
        variants = prepare(source, dims=dims, **keywords)
        if options.optimized_model_filepath:
            _save_simplified(source, dims, options)
    except OnnxsmithError as error:
        raise also(error, *_kinds(error, model)) from None
    return variants


def _open_library(
    folder: Path, options: Any, is_trusted: bool, keywords: dict[str, Any]
) -> LoadedLibrary:
    if not is_trusted:
        raise ModelError(
            f"{folder} is a folder. If it is an exported library, it holds native code, and opens"
            f" only with the provider option {TRUST_LIBRARY}"
        )
    threads = Options.check({"threads": keywords.pop("threads")}, RunKeywords).threads
    wishes = "optimized_model_filepath", "_initializers"
    if given := [*filter(keywords.get, keywords), *(x for x in wishes if getattr(options, x, 0))]:
        raise InputError(f"{folder} is built already, so it takes no {given[0].lstrip('_')}")
    return LoadedLibrary(folder.resolve(), threads)


def _as_overridden(model: Model, options: Any) -> tuple[Source, Mapping[str, int]]:
    """The model with the options' weights, and the sizes that they fix."""
    folder = None if isinstance(model, str | os.PathLike) else config_entry(options, _DATA_FOLDER)
    sizes, tensors, files = (getattr(options, x, {}) for x in ("_dims", "_initializers", "_files"))
    source = _with_weights(model, tensors, files, folder)
    if genuine.is_genuine(options):
        sizes, tensors = genuine.overrides(options, source.summary)
        source = _with_weights(model, tensors, {}, folder) if tensors else source
    return source, sizes


def _with_weights(
    model: Model,
    tensors: Mapping[str, NDArray[Any]],
    files: Mapping[str, bytes],
    folder: str | None,
) -> Source:
    source = Source(model)
    if not (tensors or files or folder):
        return source
    from onnxsmith.files.assembling import with_weights

    beside = Path(folder, "model").absolute() if folder else source.path
    return Source(with_weights(source.content(), tensors, files, beside))


def _save_simplified(source: Source, dims: Mapping[str, int], options: Any) -> None:
    from onnxsmith.verbs.rewrite.simplify import simplify

    path = options.optimized_model_filepath
    default = "ORT" if os.fspath(path).lower().endswith(".ort") else "ONNX"
    if (config_entry(options, "session.save_model_format") or default) == "ORT":
        raise refusal(f"{path} cannot be saved in onnxruntime's .ort format, only as ONNX")
    simplify(source.path or source.content(), dims=dims, output=path)


def _kinds(error: OnnxsmithError, model: Model) -> tuple[type[Exception], ...]:
    """What onnxruntime would have raised."""
    if isinstance(error, UnsupportedError):
        return exceptions.NotImplemented, exceptions.InvalidGraph, exceptions.Fail
    if isinstance(error, InputError):
        return exceptions.InvalidArgument, exceptions.Fail, TypeError, ValueError
    if not isinstance(error, ModelError):
        return (exceptions.Fail,)
    if isinstance(model, str | os.PathLike) and not os.path.exists(model):
        return (exceptions.NoSuchFile,)
    from onnxsmith.files.formats import decode

    try:
        if isinstance(content := Source(model).content(), bytes):
            decode(memoryview(content))
    except ModelError:
        return exceptions.InvalidProtobuf, exceptions.InvalidArgument, exceptions.Fail
    return exceptions.InvalidGraph, exceptions.InvalidArgument, exceptions.Fail
