"""Export a model to torch, load what was written, and compare it with onnxruntime."""

import io
import runpy
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import onnx
import torch

import onnxsmith
from tests.support.models import assert_same, run_onnxruntime


@dataclass
class Exported:
    folder: Path
    source: str
    module: torch.nn.Module

    def run(self, feeds):
        with torch.no_grad():
            results = self.module(*map(torch.tensor, feeds.values()))
        return [x.detach().numpy() for x in (results if isinstance(results, tuple) else [results])]

    def layers(self):
        """The classes of torch's own layers that the model holds."""
        kinds = {kind for layer in self.module.modules() for kind in type(layer).__mro__}
        return {kind.__name__ for kind in kinds if kind.__module__.startswith("torch.nn")}


def exported(proto, *feeds, root, rtol=1e-4, atol=1e-5, **options):
    folder = Path(tempfile.mkdtemp(dir=root))
    onnxsmith.export(proto, folder, to="torch", **options)
    file = folder / "model.py"
    result = Exported(folder, file.read_text(), runpy.run_path(str(file))["load"]())
    for inputs in feeds:
        assert_same(result.run(inputs), run_onnxruntime(proto, inputs), rtol, atol)
    return result


def from_torch(module, example, axes=None, opset=17):
    """The module as the TorchScript exporter writes it. `example` has the inputs by name."""
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(),
            tuple(map(torch.tensor, example.values())),
            file,
            input_names=list(example),
            dynamic_axes=axes,
            opset_version=opset,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())
