"""Build a model of one node, and check it at several sizes with one compilation."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

import onnxsmith
from tests.support.models import assert_same, run_onnxruntime


@dataclass(frozen=True)
class Input:
    """An input of the model. `shape` reads as "n,3,h"; `fill(rng, shape, sizes)` gives its data."""

    shape: str
    dtype: type = np.float32
    fill: object = None

    @property
    def dims(self):
        return [int(d) if d.isdigit() else d for d in self.shape.split(",") if d]

    def draw(self, rng, sizes):
        shape = [sizes.get(dim, dim) for dim in self.dims]
        if self.fill:
            return np.asarray(self.fill(rng, shape, sizes), self.dtype).reshape(shape)
        if np.issubdtype(self.dtype, np.integer):
            return rng.integers(
                np.iinfo(self.dtype).min, np.iinfo(self.dtype).max, shape, self.dtype
            )
        return rng.standard_normal(shape).astype(self.dtype)


def integers(low, high):
    """Fills an input from `low` to `high` inclusive, which may be the name of a size."""
    return lambda rng, shape, sizes: rng.integers(low, sizes.get(high, high) + 1, shape)


def uniform(low, high):
    return lambda rng, shape, sizes: rng.uniform(low, high, shape)


class Layer:
    """An input is an `Input` or just its shape, an array for a constant, or None to omit it."""

    def __init__(self, op, *inputs, outputs=1, version=22, target="reference", **attributes):
        inputs = [Input(x) if isinstance(x, str) else x for x in inputs]
        names = ["" if x is None else f"in{i}" for i, x in enumerate(inputs)]
        self.inputs = {name: x for name, x in zip(names, inputs) if isinstance(x, Input)}
        wanted = range(outputs) if isinstance(outputs, int) else outputs
        results = [f"out{i}" if i in wanted else "" for i in range(max(wanted) + 1)]
        domain, _, op = op.rpartition(".")
        graph = helper.make_graph(
            [helper.make_node(op, names, results, domain=domain, **attributes)],
            op,
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype)), x.dims
                )
                for name, x in self.inputs.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in results if name],
            [
                onnx.numpy_helper.from_array(np.asarray(x), name)
                for name, x in zip(names, inputs)
                if name and name not in self.inputs
            ],
        )
        versions = {domain: 1, "": version}.items()
        imports = [helper.make_opsetid(*version) for version in versions]
        self.model = helper.make_model(graph, opset_imports=imports, ir_version=11)
        self.compiled = onnxsmith.compile(self.model, target=target)

    def feeds(self, **sizes):
        rng = np.random.default_rng(list(sizes.values()))
        return {name: x.draw(rng, sizes) for name, x in self.inputs.items()}

    def run(self, **sizes):
        return self.compiled.run(self.feeds(**sizes))

    def check(self, *, judge=None, rtol=1e-4, atol=1e-5, codes=0, **sizes):
        """Each size is a list with a value for each run. `judge` stands in for onnxruntime.

        Integers may be off by `codes`, for operators that leave their rounding open.
        """
        for values in zip(*sizes.values()) if sizes else [()]:
            feeds = self.feeds(**dict(zip(sizes, values)))
            want = judge(*feeds.values()) if judge else run_onnxruntime(self.model, feeds)
            got = self.compiled.run(feeds)
            if codes:
                assert [x.dtype for x in got] == [x.dtype for x in want]
                got, want = ([x.astype(np.float32) for x in side] for side in (got, want))
            assert_same(got, want, rtol, codes or atol)
        return self
