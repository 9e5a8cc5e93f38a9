"""The real onnxruntime, where a program hands us its option objects or uses its tools.

Those objects take initializers, sizes and adapters, and have no way to give them back. So the real
engine is asked: it opens a model that has only the names of ours, and shows what became of them.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from numpy.typing import NDArray

from onnxsmith.engine.source import Summary
from onnxsmith.interfaces.onnxruntime.exceptions import refusal

#: What `replace_onnxruntime` took out of `sys.modules`.
displaced: dict[str, ModuleType] = {}

_SESSIONS = "onnxruntime.capi.onnxruntime_inference_collection"
#: The shape of each initializer in the probe. One that has another was given by the options.
_UNTOUCHED = [0, 7, 0]
_FATAL_ONLY = 4


def is_genuine(options: object) -> bool:
    return any(kind.__module__.startswith("onnxruntime.") for kind in type(options).__mro__)


def overrides(options: Any, summary: Summary) -> tuple[dict[str, int], dict[str, NDArray[Any]]]:
    """The sizes and the initializers that its `SessionOptions` set."""
    with _asking("SessionOptions"), _without_effects(options):
        session = _probe(summary.initializers, summary.dimensions, options)
        sizes = zip(summary.dimensions, (one.shape[0] for one in session.get_inputs()))
        return {name: n for name, n in sizes if isinstance(n, int)}, _given(session, None)


class Adapters:
    """Reads the parameters of the adapters that are active in its `RunOptions`."""

    def __init__(self, summary: Summary) -> None:
        types = {name: summary.initializers[name] for name, _, _ in summary.defaults}
        with _asking("RunOptions"):
            self._session = _probe(types, (), None, overridable=True)

    def feeds(self, options: Any) -> dict[str, NDArray[Any]]:
        with _asking("RunOptions"):
            return _given(self._session, options)


def _probe(
    types: Mapping[str, int], dimensions: Sequence[str], options: Any, overridable: bool = False
) -> Any:
    from onnx import helper

    types = types or {"no initializer": 1}  # It cannot open a graph that has no values.
    tensors = [helper.make_tensor(name, type, _UNTOUCHED, []) for name, type in types.items()]
    outputs = [helper.make_tensor_value_info(name, type, None) for name, type in types.items()]
    sized = [helper.make_tensor_value_info(f"size of {name}", 1, [name]) for name in dimensions]
    graph = helper.make_graph([], "probe", sized + outputs * overridable, outputs, tensors)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    module = displaced.get(_SESSIONS) or sys.modules[_SESSIONS]
    if options is None:
        options = module.C.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, _FATAL_ONLY
    return module.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def _given(session: Any, run_options: Any) -> dict[str, NDArray[Any]]:
    if not (names := [output.name for output in session.get_outputs()]):
        return {}
    # The inputs only carry the names of sizes, and `run` itself would insist on them.
    values = session._sess.run_with_ort_values({}, names, run_options)
    return {name: x.numpy().copy() for name, x in zip(names, values) if x.shape() != _UNTOUCHED}


@contextmanager
def _without_effects(options: Any) -> Iterator[None]:
    quiet = {"enable_profiling": False, "optimized_model_filepath": ""}
    quiet |= {"log_severity_level": _FATAL_ONLY}
    before = {name: getattr(options, name) for name in quiet}
    try:
        for name, value in quiet.items():
            setattr(options, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(options, name, value)


@contextmanager
def _asking(kind: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Its errors share no base.
        advice = f"use onnxsmith.{kind}, or call onnxsmith.replace_onnxruntime() first"
        raise refusal(f"onnxruntime's own {kind} cannot be read ({error}): {advice}") from None
