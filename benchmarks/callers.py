"""Many threads on one session: `python benchmarks/callers.py MODEL.onnx ... [--callers 16]`.

Each caller makes its next call as soon as the last has returned. The engines take turns.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
from compressed_weights import feeds_for

import onnxsmith

ROUNDS = 3


def load(session: object, feeds: dict, callers: int, seconds: float) -> tuple[float, float]:
    """The calls a second, and the milliseconds within which 99% of them return."""

    def call_again_and_again(_: int) -> list[float]:
        calls = []
        while (before := time.perf_counter()) < started + seconds:
            session.run(None, feeds)
            calls.append(time.perf_counter() - before)
        return calls

    time.sleep(0.1)  # The other engine's threads are still spinning.
    started = time.perf_counter()
    with ThreadPoolExecutor(callers) as pool:
        calls = np.concatenate(list(pool.map(call_again_and_again, range(callers))))
    return len(calls) / (time.perf_counter() - started), np.percentile(calls, 99) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--callers", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=2)
    arguments = parser.parse_args()
    print("| model | calls a second | onnxruntime | p99, ms | onnxruntime |")
    for path in arguments.models:
        feeds = feeds_for(path, onnxsmith.compile(path))
        sessions = [engine.InferenceSession(path) for engine in (onnxsmith, onnxruntime)]
        rounds = [
            [load(session, feeds, arguments.callers, arguments.seconds) for session in sessions]
            for _ in range(ROUNDS)
        ]
        figures = np.median(rounds, 0).T.ravel()
        print("|", " | ".join([path.parent.name, *(f"{x:.4g}" for x in figures)]), "|", flush=True)


if __name__ == "__main__":
    main()
