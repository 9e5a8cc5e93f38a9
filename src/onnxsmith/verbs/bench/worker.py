"""The process in which one engine is timed. It imports nothing of the others."""

from __future__ import annotations

import importlib
import os
import re
import signal
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeAlias

from onnxsmith.errors import InputError

Call: TypeAlias = Callable[[dict[str, Any]], Any]


def open_engine(engine: str, model: Path, options: Mapping[str, Any]) -> Call:
    """`options` are those of `compile`; the other engines take only the number of threads."""
    if engine == "onnxruntime":
        onnxruntime = import_onnxruntime()
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = options["threads"]
        session = onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])
        return lambda feeds: session.run(None, feeds)
    if engine == "openvino":
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Report no usage.
        config = {"INFERENCE_NUM_THREADS": options["threads"], "INFERENCE_PRECISION_HINT": "f32"}
        compiled = importlib.import_module("openvino").Core().compile_model(model, "CPU", config)
        request = compiled.create_infer_request()
        return lambda feeds: request.infer(list(feeds.values()), share_inputs=True).to_tuple()
    from onnxsmith.verbs.compile import compile

    return compile(model, **options).run


def import_onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    onnxruntime = importlib.import_module("onnxruntime")
    if onnxruntime.InferenceSession.__module__.startswith("onnxsmith"):
        raise InputError(
            "onnxsmith has replaced onnxruntime here, so it cannot be compared with it"
        )
    onnxruntime.set_default_logger_severity(4)
    return onnxruntime


def serve(pipe: Connection) -> None:
    """Open the engine, then time it for as long as each request says. A string is a failure."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends this process.
    warnings.simplefilter("ignore")
    engine, model, feeds, options = pipe.recv()
    try:
        started = time.perf_counter()
        call = open_engine(engine, model, options)
        outputs = list(call(feeds))
        pipe.send((time.perf_counter() - started, outputs))
        while True:
            pipe.send((_time(call, feeds, pipe.recv()), _peak_memory()))
    except EOFError:
        pass
    except Exception as error:  # Each engine has errors of its own.
        pipe.send(" ".join(str(error).split())[:200] or type(error).__name__)


def _time(call: Call, feeds: dict[str, Any], seconds: float) -> list[float]:
    call(feeds)  # Wakes its threads, and refills the caches.
    calls: list[float] = []
    now = time.perf_counter()
    deadline = now + seconds
    while not calls or now < deadline:
        before = time.perf_counter()
        call(feeds)
        now = time.perf_counter()
        calls.append(now - before)
    return calls


def _peak_memory() -> int | None:
    """Resident bytes at their highest."""
    if sys.platform == "linux":  # There, `getrusage` also counts the parent from before `exec`.
        found = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
        return int(found[1]) * 1024 if found else None
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None
