"""Export a language model from `transformers` as one ONNX graph with a key-value cache.

    python examples/export_decoder.py HuggingFaceTB/SmolLM2-135M-Instruct model.onnx

The names of its inputs and outputs are those that Optimum uses.
"""

import argparse

import torch
import transformers


class Step(torch.nn.Module):
    """The model with its cache as plain tensors: a key and a value for each layer."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, position_ids, *past):
        cache = transformers.DynamicCache()
        for layer, pair in enumerate(zip(past[::2], past[1::2])):
            cache.update(*pair, layer)
        logits = self.model(
            input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=cache,
        ).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def export(name, path):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    past, fresh = 5, 3
    with torch.no_grad():  # Each family of models has its own words for the cache's sizes.
        layers = model(
            torch.ones(2, past, dtype=torch.int64), use_cache=True
        ).past_key_values.layers
    slots = [f"{n}.{kind}" for n in range(len(layers)) for kind in ("key", "value")]
    example = (
        torch.ones(2, fresh, dtype=torch.int64),
        torch.ones(2, past + fresh, dtype=torch.int64),
        torch.arange(past, past + fresh).repeat(2, 1),
        *(x for layer in layers for x in (layer.keys, layer.values)),
    )
    inputs = {
        "input_ids": {0: "batch", 1: "length"},
        "attention_mask": {0: "batch", 1: "total"},
        "position_ids": {0: "batch", 1: "length"},
    } | {f"past_key_values.{slot}": {0: "batch", 2: "past"} for slot in slots}
    outputs = {"logits": {0: "batch", 1: "length"}}
    outputs |= {f"present.{slot}": {0: "batch", 2: "total"} for slot in slots}
    with torch.no_grad():
        torch.onnx.export(
            Step(model).eval(),
            example,
            path,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=inputs | outputs,
            opset_version=18,
            dynamo=False,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("output", help="the ONNX file to write")
    arguments = parser.parse_args()
    export(arguments.model, arguments.output)
