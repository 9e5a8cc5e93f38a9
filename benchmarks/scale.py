"""How each job grows with a model: `python benchmarks/scale.py LAYERS WIDTH`.

The model is a stack of dense layers, each of four nodes and a square matrix, with external data.
Each job has a process and an empty cache of its own. Its processor time includes the C compiler's.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

import onnxsmith

JOBS = {
    "compile": lambda model, output: onnxsmith.compile(model),
    "simplify": lambda model, output: onnxsmith.simplify(model, output=output),
    "convert": lambda model, output: onnxsmith.convert(model, opset=13, output=output),
    "export to torch": lambda model, output: onnxsmith.export(model, output, to="torch"),
}


def write_model(path: Path, layers: int, width: int) -> None:
    rng, nodes, weights = np.random.default_rng(0), [], []
    with open(path.with_suffix(".data"), "wb") as data:

        def weight(*shape: int) -> str:
            array = rng.random(shape, np.float32) - np.float32(0.5)
            tensor = onnx.TensorProto(name=f"w{len(weights)}", dims=shape)
            tensor.data_type, tensor.data_location = tensor.FLOAT, tensor.EXTERNAL
            place = {"location": f"{path.stem}.data", "offset": data.tell(), "length": array.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            data.write(array.data)
            weights.append(tensor)
            return tensor.name

        def node(op_type: str, *others: str) -> None:
            last, result = f"x{len(nodes)}", f"x{len(nodes) + 1}"
            nodes.append(helper.make_node(op_type, [last, *others], [result]))

        for _ in range(layers):
            node("MatMul", weight(width, width))
            node("Add", weight(width))
            node("Relu")
            node("RMSNormalization", weight(width))
    first, last = (
        helper.make_tensor_value_info(f"x{index}", onnx.TensorProto.FLOAT, ["batch", width])
        for index in (0, len(nodes))
    )
    graph = helper.make_graph(nodes, "stack", [first], [last], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)])
    path.write_bytes(model.SerializeToString())


def measure(job: str, model: Path) -> tuple[float, float]:
    """Processor seconds, and the most megabytes resident, with the pages of mapped files."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ONNXSMITH_CACHE"] = scratch
        JOBS[job](model, Path(scratch, "output"))
    return sum(os.times()[:4]), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layers", type=int)
    parser.add_argument("width", type=int)
    arguments, context = parser.parse_args(), multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):
        write_model(model := Path(scratch, "model.onnx"), arguments.layers, arguments.width)
        for job in JOBS:
            seconds, megabytes = pool.submit(measure, job, model).result()
            print(f"{job}: {seconds:.0f} s, {megabytes:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
