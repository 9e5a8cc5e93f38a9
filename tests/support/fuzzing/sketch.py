"""A valid model in the making, with feeds for it."""

import ml_dtypes
import numpy as np
from onnx import helper, numpy_helper

_OPSETS = {"": 23, "com.microsoft": 1}


class Sketch:
    """A shape lists numbers and names. A name has one size, which the model may leave open."""

    def __init__(self, random):
        self.random, self.rng = random, np.random.default_rng(random.randrange(2**32))
        self.nodes, self.inputs, self.weights, self.feeds = [], [], [], {}
        self.sizes, self._open = {}, random.choice([0, 0.7, 1])
        self._declared = {}

    def pick(self, *choices):
        return self.random.choice(choices)

    def maybe(self, value):
        return self.pick(value, None)

    def size(self, name, *choices):
        self.sizes[name] = size = self.pick(*choices)
        self._declared[name] = name if self.random.random() < self._open else size
        return size

    def numbers(self, shape, dtype=np.float32, between=None):
        shape = [self.sizes.get(size, size) for size in shape]
        if "float" not in np.dtype(dtype).name:
            low, high = between or (ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max)
            return np.asarray(self.rng.integers(low, high + 1, shape)).astype(dtype)
        drawn = self.rng.uniform(*between, shape) if between else self.rng.standard_normal(shape)
        return np.asarray(drawn).astype(dtype)

    def input(self, *shape, dtype=np.float32, between=None):
        name = f"x{len(self.inputs)}"
        self.feeds[name] = self.numbers(shape, dtype, between)
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        declared = [self._declared.get(size, size) for size in shape]
        self.inputs.append(helper.make_tensor_value_info(name, element, declared))
        return name

    def weight(self, *shape, dtype=np.float32, between=None):
        if "float" in np.dtype(dtype).name:
            between = between or (-0.3, 0.3)
        return self.numbers(shape, dtype, between)

    def scale(self, *shape):
        return self.weight(*shape, between=(0.01, 0.05))

    def node(self, op, *operands, outputs=1, **attributes):
        """An operand is a name, an array for a constant, or None. Returns the first output."""
        domain, _, op = op.rpartition(".")
        results = [f"{op}_{len(self.nodes)}_{index}" for index in range(outputs)]
        names = list(map(self._name, operands))
        self.nodes.append(helper.make_node(op, names, results, domain=domain, **attributes))
        return results[0]

    def _name(self, operand):
        if operand is None or isinstance(operand, str):
            return operand or ""
        self.weights.append(numpy_helper.from_array(np.asarray(operand), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def finish(self):
        """What nothing reads is an output."""
        read = {name for node in self.nodes for name in node.input}
        unread = [name for node in self.nodes for name in node.output if name not in read]
        outputs = list(map(helper.make_empty_tensor_value_info, unread))
        inputs = [info for info in self.inputs if info.name in read]
        graph = helper.make_graph(self.nodes, "sketch", inputs, outputs, self.weights)
        opsets = [helper.make_opsetid(*opset) for opset in _OPSETS.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=11)
        return model, {info.name: self.feeds[info.name] for info in inputs}
