"""Transcribe 30 seconds of speech with Whisper, by beam search over a stream.

    pip install transformers soundfile scipy
    python examples/transcribe.py Xenova/whisper-tiny speech.wav

The model is a name on the Hugging Face hub that has Optimum's export in `onnx/`, or a folder that
`optimum-cli export onnx` wrote.
"""

import argparse
import itertools
from pathlib import Path

import huggingface_hub
import numpy as np
import scipy.signal
import scipy.special
import soundfile
import transformers

import onnxsmith

PARTS = "encoder_model.onnx", "decoder_model_merged.onnx"


def search(decoder, heard, prompt, end, beams, most):
    """The likeliest tokens. The first call makes the keys of `heard`, and the stream keeps them."""
    stream, texts, scores, seen = decoder.stream(), np.array([prompt]), np.zeros(1), 0
    while texts[0, -1] != end and texts.shape[1] < most:
        feeds = {
            "input_ids": texts[:, seen:],
            "encoder_hidden_states": heard,
            "use_cache_branch": np.array([seen > 0]),
            "cache_position": np.arange(seen, texts.shape[1]),  # Older exports do without.
        }
        (logits,) = stream.run({port.name: feeds[port.name] for port in decoder.inputs})
        steps = scipy.special.log_softmax(
            logits[:, -1, : end + 1], axis=1
        )  # Only text, or the end.
        ended = texts[:, -1] == end
        steps[ended], steps[ended, end] = -np.inf, 0
        totals = (scores[:, None] + steps).ravel()
        best = np.argsort(-totals)[:beams]
        rows, tokens = np.divmod(best, end + 1)
        stream.reorder(rows)
        if len(heard) != len(rows):
            heard = heard[rows]
        texts, scores, seen = np.column_stack([texts[rows], tokens]), totals[best], texts.shape[1]
    return texts[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("audio")
    parser.add_argument("--language", default="en")
    parser.add_argument("--beams", type=int, default=1)
    arguments = parser.parse_args()

    if not (folder := Path(arguments.model)).is_dir():
        wanted = [f"onnx/{part}" for part in PARTS]
        folder = Path(
            huggingface_hub.snapshot_download(arguments.model, allow_patterns=wanted), "onnx"
        )
    encoder = onnxsmith.compile(folder / PARTS[0], outputs=["last_hidden_state"])
    # Some exports give their attention weights too, and are quicker without.
    layers = range(transformers.WhisperConfig.from_pretrained(arguments.model).decoder_layers)
    caches = itertools.product(layers, ["decoder", "encoder"], ["key", "value"])
    outputs = ["logits", *("present.{}.{}.{}".format(*cache) for cache in caches)]
    state = {"present.*": "past_key_values.*"}
    decoder = onnxsmith.compile(folder / PARTS[1], outputs=outputs, state=state)

    processor = transformers.WhisperProcessor.from_pretrained(arguments.model)
    samples, rate = soundfile.read(arguments.audio, always_2d=True)
    samples = scipy.signal.resample_poly(samples.mean(axis=1), 16000, rate)
    features = processor(samples, sampling_rate=16000, return_tensors="np").input_features
    (heard,) = encoder.run({"input_features": features})

    tokenizer = processor.tokenizer
    tokenizer.set_prefix_tokens(arguments.language, "transcribe", predict_timestamps=False)
    prompt, end = tokenizer.prefix_tokens, tokenizer.eos_token_id
    tokens = search(decoder, heard, prompt, end, arguments.beams, most=448)
    print(
        tokenizer.decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        ).strip()
    )


if __name__ == "__main__":
    main()
