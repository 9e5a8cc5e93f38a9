"""Chat with a language model from the hub, whose key-value cache stays inside a stream.

    pip install torch transformers
    python examples/generate_text.py HuggingFaceTB/SmolLM2-135M-Instruct "Why is the sky blue?"

The first run exports the model to an ONNX file in the current folder.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import transformers
from export_decoder import export

import onnxsmith


def generate(stream, prompt, most, stop):
    """Yield the likeliest token, again and again. The first call takes the whole prompt."""
    fresh, seen = prompt, 0
    for _ in range(most):
        total = seen + len(fresh)
        (logits,) = stream.run(
            {
                "input_ids": np.array([fresh], np.int64),
                "attention_mask": np.ones([1, total], np.int64),
                "position_ids": np.arange(seen, total)[None],
            }
        )
        yield (token := int(logits[0, -1].argmax()))
        if token == stop:
            return
        fresh, seen = [token], total


def generate_with_transformers(source, prompt, most):
    import torch

    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    ids = torch.tensor([prompt])
    result = model.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=most, do_sample=False
    )
    return result[0, len(prompt) :].tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a name on the Hugging Face hub, a folder, or an ONNX file")
    parser.add_argument("question")
    parser.add_argument(
        "--source", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="of an ONNX file"
    )
    parser.add_argument("--tokens", type=int, default=100, help="the most to generate")
    parser.add_argument("--check", action="store_true", help="compare with transformers")
    arguments = parser.parse_args()

    source, file = arguments.source, Path(arguments.model)
    if file.suffix != ".onnx":
        source, file = arguments.model, Path("--".join(file.parts[-2:]).lstrip("/") + ".onnx")
        if not file.exists():
            export(source, str(file))
    compiled = onnxsmith.compile(file, state={"present.*": "past_key_values.*"})

    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": arguments.question}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    else:  # It was not tuned for chat, and just goes on.
        prompt = tokenizer.encode(arguments.question)

    tokens, printer = [], transformers.TextStreamer(tokenizer, skip_special_tokens=True)
    for token in generate(compiled.stream(), prompt, arguments.tokens, tokenizer.eos_token_id):
        tokens.append(token)
        printer.put(np.array([token]))
    printer.end()

    if arguments.check:
        if tokens != generate_with_transformers(source, prompt, arguments.tokens):
            sys.exit("transformers generates other tokens")
        print(f"All {len(tokens)} tokens are those of transformers.")


if __name__ == "__main__":
    main()
