"""A target and its judge, each able to compute any values of a model."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import onnx

from onnxsmith import files
from onnxsmith.engine.dispatch import Variants
from onnxsmith.engine.feeds import normalise
from onnxsmith.engine.preparing import prepare
from onnxsmith.engine.source import Source
from onnxsmith.engine.tracing import interpreter
from onnxsmith.errors import InputError, UnsupportedError
from onnxsmith.options import Options, TraceKeywords
from onnxsmith.rewrites.specialise import specialise
from onnxsmith.runtime.ports import unpack
from onnxsmith.verbs.bench.worker import import_onnxruntime
from onnxsmith.verbs.comparing.differences import Difference, differences, nearby_results
from onnxsmith.verbs.comparing.rounding import excuse_rounding
from onnxsmith.verbs.comparing.ties import untie
from onnxsmith.verbs.verify.rival import Rivals

#: The names of values to compute; None for the outputs.
Names = Sequence[str] | None


@dataclass
class TargetAndJudge:
    source: Source
    #: Another model runs on the reference target.
    judge: Literal["reference", "onnxruntime"] | Source
    target: str
    options: Options
    tolerance: float | None
    #: Whether the two models differ in their narrow floats, which are then rounded at each node.
    rounds: bool = False
    _prepared: dict[object, Variants] = field(default_factory=dict, init=False)

    def subject(self, names: Names = None) -> Variants:
        return self._prepare(self.source, names, self.target)

    def reference(self, names: Names = None) -> Variants:
        return self._prepare(self.source, names, "reference")

    @cached_property
    def rivals(self) -> Rivals | None:
        if not isinstance(self.judge, Source):
            return None
        return Rivals(self.reference(), self._prepare(self.judge, None, "reference"), self.rounds)

    def expected(self, feeds: Mapping[str, Any], names: Names = None) -> list[Any]:
        """The judge's answer."""
        if isinstance(self.judge, Source):
            assert self.rivals and names is None
            return self.rivals.expected(feeds)
        if self.judge == "reference":
            return self.reference(names).run(feeds)
        return self._ask_onnxruntime(feeds, names or self.options.outputs)

    def compare(
        self, feeds: Mapping[str, Any], results: Mapping[str, Any]
    ) -> dict[str, Difference]:
        """For each output that does not depend on random draws."""
        names = [port.name for port in self.subject().first.outputs]  # One may stand twice.
        got = [results[name] for name in names]
        nearby = nearby_results(self.expected, feeds)
        got, want = self.rivals.got(feeds, got) if self.rivals else got, self.expected(feeds)
        found = differences(names, got, want, self.tolerance, nearby=nearby)
        if any(item.problem for item in found):
            got = untie(self.reference(), feeds, got, want, self.tolerance)
            found = differences(names, got, want, self.tolerance, nearby=nearby)
        if any(item.problem for item in found) and not self.rivals:
            found = excuse_rounding(self.reference(), feeds, got, want, found, self.tolerance)
        random = self.random_values(feeds) if any(item.problem for item in found) else ()
        return {item.name: item for item in found if item.name not in random}

    def random_values(self, feeds: Mapping[str, Any], names: Names = None) -> set[str]:
        """Those that change from draw to draw, where target and judge do not draw alike."""
        if self.target == "reference" and self.judge != "onnxruntime":
            return set()
        variant, arrays, _ = self.reference(names).select(feeds)
        if variant.graph is None or not variant.graph.is_random:
            return set()
        run = interpreter(variant.graph)
        first, second = (unpack(variant.outputs, run(arrays)) for _ in range(2))
        found = differences([port.name for port in variant.outputs], first, second, 0)
        return {item.name for item in found if item.problem}

    def _prepare(self, source: Source, names: Names, target: str) -> Variants:
        options = self.options.keywords(None if source is self.source else TraceKeywords)
        if names:
            options["outputs"] = names
            return prepare(source, target, seed=0, **options)
        if (source, target) not in self._prepared:
            self._prepared[source, target] = prepare(source, target, seed=0, **options)
        return self._prepared[source, target]

    def _ask_onnxruntime(self, feeds: Mapping[str, Any], names: Names) -> list[Any]:
        if not importlib.util.find_spec("onnxruntime"):
            raise InputError("onnxruntime is not installed, so it cannot be the judge")
        onnxruntime, proto = import_onnxruntime(), files.to_proto(self.source.load())
        if self.options.shapes:  # A changed batch must reach the constants.
            specialise(model := files.load(proto), shapes=self.options.shapes)
            proto = files.to_proto(model)
        if names:
            del proto.graph.output[:]
            proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        ports = {port.name: port for port in self.subject().first.inputs}
        given = {k: normalise(ports[k], x) if k in ports else x for k, x in feeds.items()}
        for info in proto.graph.input:
            if (value := self.options.values.get(info.name)) is not None:
                is_tensor = info.type.HasField("tensor_type")
                given[info.name] = (
                    _as_declared(value, info.type.tensor_type) if is_tensor else value
                )
        settings = onnxruntime.SessionOptions()
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            content = proto.SerializeToString()
            session = onnxruntime.InferenceSession(content, settings, ["CPUExecutionProvider"])
            return list(session.run(None, given))
        except Exception as error:  # Its errors share no base.
            raise UnsupportedError(f"onnxruntime cannot run the model: {error}") from None


def _as_declared(value: Any, type: onnx.TypeProto.Tensor) -> Any:
    """A value from the command line has neither the input's type nor its rank."""
    array = np.asarray(value, onnx.helper.tensor_dtype_to_np_dtype(type.elem_type))
    if type.HasField("shape") and array.ndim != len(type.shape.dim):
        return array.reshape([dim.dim_value or -1 for dim in type.shape.dim])
    return array
