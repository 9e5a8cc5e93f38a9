"""Run clients of onnxruntime on both engines: `python benchmarks/clients.py FOLDER [CLIENT...]`.

Each client runs unchanged, in one process for each engine; onnxsmith's starts from an empty cache.
FOLDER keeps the models that have to be exported. The exit status is 1 if any results differ.

    pip install optimum-onnx sentence-transformers fastembed nudenet onnx-asr insightface \\
        kokoro-onnx piper-tts silero-vad rapidocr
"""

import argparse
import multiprocessing
import os
import pickle
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download, snapshot_download

LINES = ["The quick brown fox jumps over the lazy dog.", "Hello!", "Invoice 2048 is due on 3 May."]
MINILM = "Xenova/all-MiniLM-L6-v2"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
#: Of the largest value in a result.
TOLERANCE = 1e-2
ROUNDS = 3
ROUND_SECONDS = 0.3

#: A client's job. It gives a list of strings and arrays.
Job = Callable[[], list]

# Each client first gets its imports and files, which are not timed, and returns what opens a job.


def optimum_embeddings(folder: Path) -> Callable[[], Job]:
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    files = minilm()
    batch = AutoTokenizer.from_pretrained(files)(LINES, padding=True, return_tensors="pt")

    def open_job() -> Job:
        model = ORTModelForFeatureExtraction.from_pretrained(files, file_name="model.onnx")
        return lambda: [model(**batch).last_hidden_state.numpy()]

    return open_job


def optimum_text(kind: str, name: str, prompt: str, beams: int, folder: Path) -> Callable[[], Job]:
    import optimum.onnxruntime
    from transformers import AutoTokenizer

    model_class, files = getattr(optimum.onnxruntime, kind), folder / name
    if not files.exists():
        model_class.from_pretrained(name, export=True).save_pretrained(files)
    tokenizer = AutoTokenizer.from_pretrained(name)
    settings = {"num_beams": beams, "max_new_tokens": 20, "pad_token_id": tokenizer.eos_token_id}
    settings |= tokenizer(prompt, return_tensors="pt")

    def open_job() -> Job:
        model = model_class.from_pretrained(files)
        return lambda: tokenizer.batch_decode(model.generate(**settings))

    return open_job


def optimum_whisper(folder: Path) -> Callable[[], Job]:
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import WhisperProcessor

    processor = WhisperProcessor.from_pretrained(files := whisper())
    features = processor(speech(folder), sampling_rate=16000, return_tensors="pt").input_features

    def open_job() -> Job:
        model = ORTModelForSpeechSeq2Seq.from_pretrained(files)
        return lambda: processor.batch_decode(model.generate(features, language="en"))

    return open_job


def sentence_transformers(folder: Path) -> Callable[[], Job]:
    import optimum.onnxruntime.modeling  # noqa: F401
    from sentence_transformers import SentenceTransformer

    files, chosen = minilm(), {"file_name": "onnx/model.onnx"}

    def open_job() -> Job:
        model = SentenceTransformer(files, backend="onnx", model_kwargs=chosen)
        return lambda: [model.encode(LINES * 8)]

    return open_job


def fastembed(folder: Path) -> Callable[[], Job]:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(MINILM, PoolingType.MEAN, True, ModelSource(hf=MINILM), 384)
    files = minilm()

    def open_job() -> Job:
        model = TextEmbedding(MINILM, specific_model_path=files)
        return lambda: list(model.embed(LINES * 8))

    return open_job


def nudenet(folder: Path) -> Callable[[], Job]:
    from nudenet import NudeDetector
    from skimage.data import astronaut

    portrait = np.ascontiguousarray(astronaut()[..., ::-1])

    def detect(detector: NudeDetector) -> list:
        (face,) = detector.detect(portrait)
        return [face["class"], np.array(face["box"]), np.array(face["score"])]

    return lambda: partial(detect, NudeDetector())


def onnx_asr(folder: Path) -> Callable[[], Job]:
    from onnx_asr import load_model

    files, samples = whisper(), speech(folder)

    def open_job() -> Job:
        model = load_model("whisper", files)
        return lambda: [model.recognize(samples, language="en")]

    return open_job


def insightface(folder: Path) -> Callable[[], Job]:
    """Its own models are on no hub, so an untrained ResNet of ArcFace's shape stands in."""
    from insightface.model_zoo import get_model
    from skimage.data import astronaut

    if not (path := folder / "arcface.onnx").exists():
        import torch
        from transformers import ResNetConfig, ResNetForImageClassification

        widths = {"hidden_sizes": [64, 128, 256, 512], "depths": [2] * 4, "num_labels": 512}
        network = ResNetForImageClassification(ResNetConfig(layer_type="basic", **widths)).eval()
        torch.onnx.export(network, torch.zeros(1, 3, 112, 112), path, dynamo=False)
    face = astronaut()[60:172, 170:282]

    def open_job() -> Job:
        model = pickle.loads(pickle.dumps(get_model(str(path))))
        return lambda: [model.get_feat(face)]

    return open_job


def kokoro_onnx(folder: Path) -> Callable[[], Job]:
    """With a voice of zeros. The model takes the phase of bins that hold only rounding errors, so
    its samples cannot be compared, only their number."""
    from kokoro_onnx import Kokoro

    path = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    np.savez(voices := folder / "voices.npz", neutral=np.zeros((510, 1, 256), np.float32))

    def speak(model: Kokoro) -> list:
        samples, rate = model.create(LINES[1], "neutral", trim=False)
        return [f"{samples.size} samples at {rate} Hz, {np.isfinite(samples).sum()} finite"]

    return lambda: partial(speak, Kokoro(path, str(voices)))


def piper_tts(folder: Path) -> Callable[[], Job]:
    from piper import PiperVoice, SynthesisConfig

    hf_hub_download("rhasspy/piper-voices", f"{VOICE}.json")
    path = hf_hub_download("rhasspy/piper-voices", VOICE)
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)

    def speak(voice: PiperVoice) -> list:
        return [x.audio_float_array for x in voice.synthesize(" ".join(LINES), without_noise)]

    return lambda: partial(speak, PiperVoice.load(path))


def silero_vad(folder: Path) -> Callable[[], Job]:
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    audio = torch.from_numpy(speech(folder))

    def listen(model: object) -> list:
        return [model.audio_forward(audio, 16000).numpy(), str(get_speech_timestamps(audio, model))]

    return lambda: partial(listen, load_silero_vad(onnx=True))


def rapidocr(folder: Path) -> Callable[[], Job]:
    from PIL import Image, ImageDraw
    from rapidocr import RapidOCR

    page = Image.new("RGB", (900, 530), "white")
    ImageDraw.Draw(page).text((20, 20), "\n".join(LINES), "black", font_size=28, spacing=24)

    def read(reader: RapidOCR) -> list:
        found = reader(np.array(page))
        return [" ".join(found.txts), found.boxes, np.array(found.scores)]

    return lambda: partial(read, RapidOCR(params={"Global.log_level": "error"}))


CLIENTS = {
    "optimum-embeddings": optimum_embeddings,
    "optimum-gpt2": partial(
        optimum_text, "ORTModelForCausalLM", "distilbert/distilgpt2", LINES[0], 4
    ),
    "optimum-t5": partial(
        optimum_text,
        "ORTModelForSeq2SeqLM",
        "google-t5/t5-small",
        f"translate English to German: {LINES[0]}",
        1,
    ),
    "optimum-whisper": optimum_whisper,
    "sentence-transformers": sentence_transformers,
    "fastembed": fastembed,
    "nudenet": nudenet,
    "onnx-asr": onnx_asr,
    "insightface": insightface,
    "kokoro-onnx": kokoro_onnx,
    "piper-tts": piper_tts,
    "silero-vad": silero_vad,
    "rapidocr": rapidocr,
}


def minilm() -> str:
    return snapshot_download(MINILM, allow_patterns=["*.json", "*.txt", "onnx/model.onnx"])


def whisper() -> str:
    wanted = ["*.json", "*.txt", "onnx/encoder_model.onnx", "onnx/decoder_model_merged.onnx"]
    return snapshot_download("Xenova/whisper-tiny", allow_patterns=wanted)


def speech(folder: Path) -> np.ndarray:
    """The lines as piper speaks them, at 16 kHz."""
    if not (path := folder / "speech.npy").exists():
        from scipy.signal import resample_poly

        pause = np.zeros(11025, np.float32)
        samples = np.concatenate([x for line in piper_tts(folder)()() for x in (pause, line)])
        np.save(path, resample_poly(samples, 16000, 22050).astype(np.float32))
    return np.load(path)


job: Job


def start(engine: str, client: str, folder: Path, cache: str) -> tuple[float, list]:
    """In the engine's process: the seconds from opening the model to its results, and those."""
    global job
    if engine == "onnxsmith":
        import onnxsmith

        os.environ["ONNXSMITH_CACHE"] = cache
        onnxsmith.replace_onnxruntime()
    open_job = CLIENTS[client](folder)
    started = time.perf_counter()
    job = open_job()
    results = job()
    return time.perf_counter() - started, results


def time_round() -> float:
    time.sleep(0.1)  # The other engine's threads are still spinning.
    calls: list[float] = []
    while sum(calls) < ROUND_SECONDS:
        started = time.perf_counter()
        job()
        calls.append(time.perf_counter() - started)
    return statistics.median(calls)


def difference(got: object, want: object) -> float:
    if isinstance(want, str):
        return 0 if got == want else np.inf
    return abs(got - want).max() / abs(want).max() if got.shape == want.shape else np.inf


def compare(client: str, folder: Path) -> bool:
    """Prints a row of the table, and returns whether the engines agree."""
    process = partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
    with process() as theirs, process() as ours, tempfile.TemporaryDirectory() as cache:
        engines = {"onnxruntime": theirs, "onnxsmith": ours}
        (their_start, wanted), (our_start, results) = (
            one.submit(start, name, client, folder, cache).result() for name, one in engines.items()
        )
        rounds = [[x.submit(time_round).result() for x in (ours, theirs)] for _ in range(ROUNDS)]
    worst = np.max([difference(*pair) for pair in zip(results, wanted, strict=True)])
    our_time, their_time = np.median(rounds, 0) * 1e3
    cells = [
        client,
        f"{our_start:.1f}",
        f"{their_start:.1f}",
        f"{our_time:.3g}",
        f"{their_time:.3g}",
    ]
    print(
        "|", " | ".join([*cells, f"{their_time / our_time:.2f}", f"{worst:.0e}"]), "|", flush=True
    )
    return worst <= TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("clients", nargs="*", help=f"of {', '.join(CLIENTS)}; by default all")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    print(
        "| client | first result, s | onnxruntime | later, ms | onnxruntime | lead | difference |"
    )
    agreed = [compare(client, arguments.folder) for client in arguments.clients or CLIENTS]
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
