"""Tokens a second beside onnxruntime: `python benchmarks/decoding.py MODEL.onnx`.

The model is a decoder with Optimum's names, in float32 or quantised; `examples/export_decoder.py`
writes one. onnxruntime has all its optimisations, and its cache stays in its own tensors through
IO binding. The engines take turns on the same tokens, and each figure is the median of its turns.
The exit status is 1 if the logits disagree or onnxsmith misses `--at-least`.
"""

import argparse
import statistics
import sys
import time

import numpy as np
import onnxruntime

import onnxsmith

PAST, PRESENT = "past_key_values.", "present."
PROMPT, HISTORY, STEPS = 128, 1000, 16
#: Low enough for any vocabulary.
TOKENS = 256
#: Long enough for the last engine's threads to stop spinning.
PAUSE_SECONDS = 0.1


class Onnxsmith:
    def __init__(self, path, threads):
        compiled = onnxsmith.compile(path, state={f"{PRESENT}*": f"{PAST}*"}, threads=threads)
        self.names = [port.name for port in compiled.inputs]
        self._stream = compiled.stream()
        self.reset = self._stream.reset

    def run(self, feeds):
        return self._stream.run(feeds)[0]


class Onnxruntime:
    def __init__(self, path, threads):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self._pasts = [port for port in self._session.get_inputs() if port.name.startswith(PAST)]
        self._outputs = [self._session.get_outputs()[0].name]
        self._outputs += [port.name.replace(PAST, PRESENT) for port in self._pasts]

    def reset(self):
        self._cache = []
        for port in self._pasts:
            dtype = np.float16 if port.type == "tensor(float16)" else np.float32
            empty = np.empty([1, port.shape[1], 0, port.shape[3]], dtype)
            self._cache.append(onnxruntime.OrtValue.ortvalue_from_numpy(empty))

    def run(self, feeds):
        binding = self._session.io_binding()
        for name, array in feeds.items():
            binding.bind_cpu_input(name, array)
        for port, value in zip(self._pasts, self._cache):
            binding.bind_ortvalue_input(port.name, value)
        for name in self._outputs:
            binding.bind_output(name)
        self._session.run_with_iobinding(binding)
        logits, *self._cache = binding.get_outputs()
        return logits.numpy()


def feeds_for(names, start, count):
    feeds = {
        "input_ids": np.random.default_rng(start).integers(0, TOKENS, [1, count]),
        "attention_mask": np.ones([1, start + count], np.int64),
        "position_ids": np.arange(start, start + count)[None],
        "use_cache_branch": np.array([start > 0]),
    }
    return {name: feeds[name] for name in names}


def timed(engine, calls):
    """The seconds that the calls take, and the logits of each one's last token."""
    start = time.perf_counter()
    logits = [engine.run(feeds)[0, -1].copy() for feeds in calls]
    return time.perf_counter() - start, logits


def take_turns(engines, turns, afresh):
    """Each engine's tokens a second, and its logits. The first turn only warms up."""
    rates, logits = [[] for _ in engines], [[] for _ in engines]
    for calls in turns:
        for engine, own_rates, own_logits in zip(engines, rates, logits):
            if afresh:
                engine.reset()
            time.sleep(PAUSE_SECONDS)
            seconds, found = timed(engine, calls)
            own_rates.append(sum(feeds["input_ids"].size for feeds in calls) / seconds)
            own_logits += found
    return [statistics.median(own[1:]) for own in rates], np.array(logits, np.float64)


def measure(engines, rounds):
    names = engines[0].names
    prompts = [[feeds_for(names, 0, PROMPT)]] * (rounds + 1)
    yield f"prompt of {PROMPT}", *take_turns(engines, prompts, afresh=True)
    for engine in engines:
        engine.reset()
        engine.run(feeds_for(names, 0, HISTORY))
    starts = range(HISTORY, HISTORY + STEPS * (rounds + 1), STEPS)
    steps = [[feeds_for(names, start + n, 1) for n in range(STEPS)] for start in starts]
    yield f"decoding after {HISTORY}", *take_turns(engines, steps, afresh=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--at-least", type=float, default=0, help="the least speed-up to accept")
    parser.add_argument(
        "--tolerance", type=float, default=1e-3, help="for logits, as a share of the largest"
    )
    arguments = parser.parse_args()
    engines = [kind(arguments.model, arguments.threads) for kind in (Onnxsmith, Onnxruntime)]

    print(
        "| tokens a second | onnxsmith | onnxruntime | speed-up | logits differ by | same token |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    passed = True
    for name, (ours, theirs), (found, wanted) in measure(engines, arguments.rounds):
        gap = np.abs(found - wanted).max() / np.abs(wanted).max()
        same = np.mean(found.argmax(1) == wanted.argmax(1))
        print(
            f"| {name} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} | {gap:.1e} | {same:.0%} |"
        )
        passed &= bool(gap <= arguments.tolerance and ours / theirs >= arguments.at_least)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
