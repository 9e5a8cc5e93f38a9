"""Fetch or build the benchmarks' models: `python benchmarks/get_models.py FOLDER [NAME...]`.

Each gets FOLDER/NAME/model.onnx, and set_0.npz with the inputs that `speed.py` times it on. Models
that are there already are kept. Needs the `bench` extra. Trained weights come from Hugging Face;
the other models have random ones, which take the same time.
"""

import argparse
import json
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from torch import nn

#: "The train to the coast leaves at seven tonight.", in the phonemes that Piper's voices read.
SENTENCE = "ðə tɹˈeɪn tə ðə kˈoʊst lˈiːvz æt sˈɛvən tənˈaɪt."  # noqa: RUF001


class FirstOutput(nn.Module):
    """Of a network that returns several, as those of `transformers` and recurrent ones do."""

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x):
        return self.network(x)[0]


def export(network, x, path, *, free=None, opset=None):
    """`free` names the axes of the input that stay symbolic."""
    # The exporter takes a size of 1 for a constant.
    example = x.repeat([2 if axis in (free or {}) else 1 for axis in range(x.ndim)])
    shapes = free and (free,)
    torch.onnx.export(
        network.eval(), (example,), path, dynamic_shapes=shapes, opset_version=opset, verbose=False
    )
    return [x]


def export_by_tracing(network, x, path, *, free=None, opset=17):
    """With the TorchScript exporter, which wrote most of the files in use."""
    names = {"input_names": ["x"], "output_names": ["y"]}
    axes = free and {"x": free, "y": free}
    torch.onnx.export(
        network.eval(), (x,), path, dynamo=False, dynamic_axes=axes, opset_version=opset, **names
    )
    return [x]


def with_statistics(network, *shape):
    """Fit the batch norms to the random weights, or deep layers would see values near zero."""
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = None
            # With the initial ones and zeros, the exporter would store all biases once.
            nn.init.normal_(module.weight, 1, 0.1)
            nn.init.normal_(module.bias, 0, 0.1)
    with torch.no_grad():
        network.train()(torch.randn(4, *shape))
    return network


def image():
    return torch.randn(1, 3, 224, 224)


def token_ids(count):
    return torch.randint(1000, 20_000, (1, count))


def minilm(path, file="model.onnx"):
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"), path)
    ids = token_ids(128)
    return [ids, torch.ones_like(ids), torch.zeros_like(ids)]


def piper(path):
    fetch = partial(hf_hub_download, "rhasspy/piper-voices", subfolder="en/en_US/ljspeech/medium")
    shutil.copyfile(fetch("en_US-ljspeech-medium.onnx"), path)
    settings = json.loads(Path(fetch("en_US-ljspeech-medium.onnx.json")).read_text("utf-8"))
    # A start mark, an end mark, and padding between each two symbols.
    ids = [n for symbol in f"^{SENTENCE}" for n in (*settings["phoneme_id_map"][symbol], 0)]
    ids += settings["phoneme_id_map"]["$"]
    # Without noise, every engine speaks for the same time.
    noise, slowness = 0.0, 1.0
    return [np.array([ids]), np.array([len(ids)]), np.float32([noise, slowness, noise])]


def resnet50(path):
    network = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    return export(FirstOutput(network), image(), path, free={0: "batch"})


def vit(path):
    network = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return export(FirstOutput(network), image(), path, opset=23)  # The first with Attention.


def whisper_encoder(path):
    network = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").get_encoder()
    return export(FirstOutput(network), torch.randn(1, 80, 3000), path)


def resnet18(path):
    stages = {"depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]}
    config = transformers.ResNetConfig(**stages, layer_type="basic", num_labels=1000)
    network = FirstOutput(transformers.ResNetForImageClassification(config))
    return export_by_tracing(with_statistics(network, 3, 224, 224), image(), path, opset=13)


def mobilenetv2(path):
    config = transformers.MobileNetV2Config(num_labels=1000)
    network = FirstOutput(transformers.MobileNetV2ForImageClassification(config))
    return export_by_tracing(with_statistics(network, 3, 224, 224), image(), path)


def image_classifier(path, config):
    network = FirstOutput(transformers.AutoModelForImageClassification.from_config(config))
    return export_by_tracing(with_statistics(network, 3, 224, 224), image(), path)


class Masked(FirstOutput):
    def forward(self, input_ids, attention_mask):
        return self.network(input_ids, attention_mask=attention_mask)[0]


def padded_batch(path):
    """A sentiment classifier on texts of unequal lengths."""
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    network = Masked(transformers.AutoModelForSequenceClassification.from_pretrained(name)).eval()
    mask = (torch.arange(80) < torch.tensor([80, 17, 44, 62, 9, 35, 51, 26])[:, None]).long()
    inputs, free = (token_ids(80) * mask, mask), {0: "batch", 1: "tokens"}
    torch.onnx.export(network, inputs, path, dynamic_shapes=(free, free), verbose=False)
    return inputs


class WithFlatCache(nn.Module):
    """A language model whose cache is a list of tensors: each layer's keys, then its values."""

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, input_ids, attention_mask, past):
        cache = transformers.DynamicCache()
        for index in range(0, len(past), 2):
            cache.update(past[index], past[index + 1], index // 2)
        result = self.network(input_ids, attention_mask=attention_mask, past_key_values=cache)
        return [result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))]


def gpt2_decode(path):
    network = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
    config = network.config
    parts = [f"{layer}.{part}" for layer in range(config.n_layer) for part in ("key", "value")]

    def inputs(new, old):
        shape = 1, config.n_head, old, config.n_embd // config.n_head
        mask = torch.ones(1, old + new, dtype=torch.int64)
        return token_ids(new), mask, [torch.randn(shape) for _ in parts]

    torch.onnx.export(
        WithFlatCache(network).eval(),
        inputs(new=3, old=4),
        path,
        input_names=["input_ids", "attention_mask", *(f"past_key_values.{p}" for p in parts)],
        output_names=["logits", *(f"present.{p}" for p in parts)],
        dynamic_shapes=({1: "sequence"}, {1: "total"}, [{2: "past"}] * len(parts)),
        verbose=False,
    )
    ids, mask, past = inputs(new=1, old=127)
    return [ids, mask, *past]


def tiny_cnn(path):
    """A keyword spotter of depthwise separable layers, on 49 frames of 10 coefficients."""
    convolutions = [nn.Conv2d(1, 64, (10, 4), (2, 2), (5, 1))]
    for _ in range(4):
        convolutions += nn.Conv2d(64, 64, 3, padding=1, groups=64), nn.Conv2d(64, 64, 1)
    network = nn.Sequential(
        *(nn.Sequential(layer, nn.BatchNorm2d(64), nn.ReLU()) for layer in convolutions),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, 12),
        nn.Softmax(-1),
    )
    return export_by_tracing(with_statistics(network, 1, 49, 10), torch.randn(1, 1, 49, 10), path)


def tiny_lstm(path):
    network = FirstOutput(nn.LSTM(40, 64, 2, batch_first=True))
    return export_by_tracing(network, torch.randn(1, 50, 40), path, free={1: "steps"})


def tiny_mlp(path):
    hidden = (nn.Sequential(nn.Linear(width, 128), nn.ReLU()) for width in (64, 128))
    return export_by_tracing(nn.Sequential(*hidden, nn.Linear(128, 10)), torch.randn(1, 64), path)


#: Each writes its model to a path, and returns the inputs.
MODELS = {
    "convnext": partial(image_classifier, config=transformers.ConvNextConfig()),
    "distilbert_batch": padded_batch,
    "efficientnet": partial(
        image_classifier,
        config=transformers.EfficientNetConfig(
            width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280, image_size=224
        ),
    ),
    "regnet": partial(
        image_classifier,
        config=transformers.RegNetConfig(
            depths=[1, 3, 6, 6], hidden_sizes=[48, 104, 208, 440], groups_width=8
        ),
    ),
    "swin": partial(image_classifier, config=transformers.SwinConfig()),
    "gpt2_decode": gpt2_decode,
    "minilm": minilm,
    "minilm_int8": partial(minilm, file="model_quantized.onnx"),
    "mobilenetv2": mobilenetv2,
    "piper": piper,
    "resnet18": resnet18,
    "resnet50": resnet50,
    "tiny_cnn": tiny_cnn,
    "tiny_lstm": tiny_lstm,
    "tiny_mlp": tiny_mlp,
    "vit": vit,
    "whisper_encoder": whisper_encoder,
}


def write(name, folder):
    """The model's folder appears whole or not at all."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        (staged := Path(scratch, name)).mkdir()
        torch.manual_seed(0)
        inputs = MODELS[name](staged / "model.onnx")
        np.savez(staged / "set_0.npz", **{f"in{n}": x for n, x in enumerate(inputs)})
        staged.rename(folder / name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"by default all of {', '.join(MODELS)}")
    args = parser.parse_args()
    if unknown := set(args.names) - MODELS.keys():
        parser.error(f"there is no model {min(unknown)!r}: choose from {', '.join(MODELS)}")
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.names or MODELS:
        if not (args.folder / name).exists():
            write(name, args.folder)
        print(args.folder / name)


if __name__ == "__main__":
    main()
