"""`onnxsmith.compile`."""

from __future__ import annotations

from typing import Unpack

from onnxsmith.engine.compiled_model import CompiledModel
from onnxsmith.engine.preparing import prepare
from onnxsmith.engine.source import Model
from onnxsmith.options import CompileKeywords


def compile(model: Model, target: str = "cpu", **options: Unpack[CompileKeywords]) -> CompiledModel:
    """Make a model ready to run. One build serves every size of its symbolic dimensions.

    Args:
        model: A path, bytes or a `ModelProto`. It is never modified.
        target: "cpu" for native code, "gpu", "gpu-emulated" to test that without a device, or
            "reference" for NumPy, which needs no C compiler.
        dims: Sizes for named dimensions, such as `{"batch": 1}`.
        shapes: Shapes that replace those of inputs. A name or None leaves a size free.
        values: Inputs to make constants. They are then left out of calls.
        inputs: The names of values that become inputs. What computes them is cut off.
        outputs: The names of the values to compute, in place of the model's outputs.
        state: Outputs that become inputs of the next call in a `stream`, such as
            `{"present.*": "past.*"}`. Both are then left out of calls.
        weights: "float16", "int8" or "int4", to compress large matrices and embedding tables.
            It changes the results.
        precision: "fast" multiplies in 16 bits where that is quicker, with about float16's
            accuracy. The reference target ignores it.
        threads: How many work on one call; by default, the physical cores available.
        exact: Use no method that rounds more than a plain sum, such as Winograd's.
    """
    return CompiledModel(prepare(model, target, **options))
