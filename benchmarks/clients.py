"""Run real clients of onnxruntime on both engines: `python benchmarks/clients.py VOICE.onnx`.

It needs `piper-tts`, `silero-vad` and `rapidocr`, and one of piper's voices with its `.json`. Each
client runs unchanged in a process of its own, where `onnxruntime` is the name of either engine.
The exit status is 1 if the results differ.
"""

import argparse
import importlib
import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import numpy as np

LINES = ["The quick brown fox jumps over the lazy dog.", "Hello!", "Invoice 2048 is due on 3 May."]
#: Of the largest value in a result.
TOLERANCE = 1e-2


def speak(voice: str) -> list:
    """The samples of each sentence, without noise."""
    from piper import PiperVoice, SynthesisConfig

    settings = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    chunks = PiperVoice.load(voice).synthesize(" ".join(LINES), settings)
    return [chunk.audio_float_array for chunk in chunks]


def find_speech(samples: np.ndarray) -> list:
    """The chance of speech in each frame, and where speech starts and ends."""
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    audio, model = torch.from_numpy(samples), load_silero_vad(onnx=True)
    spans = get_speech_timestamps(audio, model)
    return [model.audio_forward(audio, 16000).numpy(), str(spans)]


def read_pages(sizes: list[tuple[int, int]]) -> list:
    """The text, boxes and scores that are found in pictures of these sizes."""
    from PIL import Image, ImageDraw
    from rapidocr import RapidOCR

    reader, results = RapidOCR(params={"Global.log_level": "error"}), []
    for size in sizes:
        page = Image.new("RGB", size, "white")
        ImageDraw.Draw(page).text((20, 20), "\n".join(LINES), "black", font_size=28, spacing=24)
        found = reader(np.array(page))
        results += [" ".join(found.txts), found.boxes, np.array(found.scores)]
    return results


def run_on(engine: str, client: Callable, argument: object) -> list:
    sys.modules["onnxruntime"] = importlib.import_module(engine)
    return client(argument)


def difference(got: object, want: object) -> float:
    if isinstance(want, str):
        return 0 if got == want else np.inf
    return abs(got - want).max() / abs(want).max() if got.shape == want.shape else np.inf


def compare(name: str, client: Callable, argument: object) -> tuple[bool, list]:
    """Whether the engines agree, and onnxsmith's results."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        ours, theirs = (
            pool.submit(run_on, engine, client, argument).result()
            for engine in ("onnxsmith", "onnxruntime")
        )
    worst = np.max([difference(*pair) for pair in zip(ours, theirs, strict=True)])
    print(f"{name}: {len(ours)} results, which differ by at most {worst:.1e} of their range")
    return worst <= TOLERANCE, ours


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voice")
    spoken, sentences = compare("piper-tts", speak, parser.parse_args().voice)
    silence = np.zeros(16000, np.float32)
    speech = np.concatenate([part for sentence in sentences for part in (silence, sentence)])
    heard, _ = compare("silero-vad", find_speech, speech)
    read, _ = compare("rapidocr", read_pages, [(700, 200), (900, 530)])
    return 0 if spoken and heard and read else 1


if __name__ == "__main__":
    sys.exit(main())
