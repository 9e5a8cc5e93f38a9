"""A session's profile, in the trace format and under the names that onnxruntime uses."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from onnxsmith.runtime.library import KernelTime
from onnxsmith.runtime.replacing import replacing

#: onnxruntime stops recording here too.
_MOST_EVENTS = 1_000_000


class Profile:
    """Times are those of `time.perf_counter`."""

    def __init__(self, prefix: str) -> None:
        self.start_ns, self.start = time.time_ns(), time.perf_counter()
        moment = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{self.start_ns // 10**6 % 1000:03}"
        self._name = f"{prefix}_{moment}.json"
        self._path = Path(self._name).absolute()
        self._events: list[dict[str, Any]] = []
        #: By the name of the node.
        self.operators: Mapping[str, str] = {}

    def add_span(self, name: str, start: float) -> None:
        """From then until now."""
        self._add("Session", name, start, time.perf_counter() - start, {})

    def add_call(self, start: float, kernels: Sequence[KernelTime], provider: str) -> None:
        """A kernel bears the name of the first of the nodes that were fused into it."""
        for kernel in kernels:
            node = kernel.nodes[0] if kernel.nodes else kernel.name
            operator = self.operators.get(node) or node.partition(":")[0]
            facts = {"op_name": operator, "provider": provider, "kernel": kernel.name}
            facts["fused_nodes"] = ", ".join(kernel.nodes)
            self._add("Node", f"{node}_kernel_time", start + kernel.start, kernel.seconds, facts)
        self.add_span("SequentialExecutor::Execute", start)
        self.add_span("model_run", start)

    def write(self) -> str:
        with replacing(self._path) as file:
            file.write(("[\n" + ",\n".join(map(json.dumps, self._events)) + "\n]\n").encode())
        return self._name

    def _add(self, kind: str, name: str, start: float, seconds: float, facts: Any) -> None:
        if len(self._events) < _MOST_EVENTS:
            event = {"cat": kind, "pid": os.getpid(), "tid": threading.get_native_id()}
            event |= {"dur": round(seconds * 1e6), "ts": round((start - self.start) * 1e6)}
            self._events.append(event | {"ph": "X", "name": name, "args": facts})
