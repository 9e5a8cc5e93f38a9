"""Fetch the models that the benchmarks use: `python benchmarks/get_models.py FOLDER`.

Writes FOLDER/minilm and FOLDER/resnet50, each with a model.onnx. Needs the `bench` extra.
"""

import shutil
import sys
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download


def minilm(path):
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


def resnet50(path):
    network = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    torch.onnx.export(
        network.eval(),
        (torch.randn(2, 3, 224, 224),),
        path,
        output_names=["logits"],
        dynamic_shapes=({0: "batch"},),
        verbose=False,
    )


if __name__ == "__main__":
    for write in minilm, resnet50:
        folder = Path(sys.argv[1], write.__name__)
        folder.mkdir(parents=True, exist_ok=True)
        write(folder / "model.onnx")
