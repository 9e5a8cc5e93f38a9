"""Time models that went through ONNX and back against the `transformers` modules that they were.

    python benchmarks/torch_export.py [--threads N] [--rounds N] [NAME...]

Each module is exported with `torch.onnx.export`, turned into source by onnxsmith, and checked
against the original. The two then take turns on the same input. Speed does not depend on the
values of the weights, so they are random and nothing is downloaded.
"""

import argparse
import runpy
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path

import torch
import transformers
from torch import nn

import onnxsmith

#: An export may take this much of the original's time.
LIMIT = 1.1


class FirstOutput(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        return self.model(*inputs)[0]


def minilm():
    """The architecture of all-MiniLM-L6-v2, on 128 tokens."""
    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    ids = torch.randint(config.vocab_size, (1, 128))
    return transformers.BertModel(config, add_pooling_layer=False), (ids, torch.ones_like(ids))


def resnet50():
    config = transformers.ResNetConfig(num_labels=1000)
    return transformers.ResNetForImageClassification(config), (torch.randn(1, 3, 224, 224),)


MODELS = {"minilm": minilm, "resnet50": resnet50}


def through_onnx(module, inputs):
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        file = Path(scratch, "model.onnx")
        torch.onnx.export(module, inputs, file, verbose=False)
        onnxsmith.export(file, scratch, to="torch")
        return runpy.run_path(str(Path(scratch, "model.py")))["load"]()


@torch.inference_mode()
def median_seconds(modules, inputs, rounds):
    expected, found = (module(*inputs) for module in modules)
    torch.testing.assert_close(found, expected, rtol=0, atol=2e-4 * float(expected.abs().max()))
    times = [[] for _ in modules]
    for _ in range(rounds):
        for module, samples in zip(modules, times):
            start = time.perf_counter()
            module(*inputs)
            samples.append(time.perf_counter() - start)
    return [statistics.median(samples) for samples in times]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=" or ".join(MODELS))
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=50)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - MODELS.keys():
        parser.error(f"there is no model {min(unknown)!r}")
    torch.manual_seed(0)
    torch.set_num_threads(arguments.threads)
    rows = []
    for name in arguments.names or MODELS:
        model, inputs = MODELS[name]()
        original = FirstOutput(model).eval()
        modules = original, through_onnx(original, inputs)
        rows.append((name, *median_seconds(modules, inputs, arguments.rounds)))
    print(f"torch {torch.__version__}, threads: {arguments.threads}")
    print(f"{'model':10}{'original':>12}{'exported':>12}{'ratio':>8}")
    for name, before, after in rows:
        print(f"{name:10}{before * 1e3:9.1f} ms{after * 1e3:9.1f} ms{after / before:8.2f}")
    return int(any(after > LIMIT * before for _, before, after in rows))


if __name__ == "__main__":
    sys.exit(main())
