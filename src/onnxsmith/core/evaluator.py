"""Run a graph with NumPy. This is the reference target, and how constants are folded."""

from __future__ import annotations

import re
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnxsmith.core.composite import Composite
from onnxsmith.core.dtypes import FLOAT32, FLOAT64, Array, DType, convert, is_narrow_float
from onnxsmith.core.graph import Graph, Literal, Node, Requirement, TensorType, TupleType, ancestors
from onnxsmith.errors import InputError, OnnxsmithError, ResourceError
from onnxsmith.shapes import Expr, evaluate

#: These see narrow floats as they are stored. All others compute with them in float32, and
#: leave the rounding to the next of these or to the graph's outputs.
_EXACT = frozenset(["cast", "bitcast", "host"])
_MOVES = frozenset(["reshape", "transpose", "broadcast", "slice", "gather", "item"])

Sizes = dict[str, int]


class Evaluator:
    """Holds the random state. With one `seed`, equivalent graphs make the same draws."""

    def __init__(self, seed: int | None = None) -> None:
        self._seed = int(np.random.default_rng().integers(2**63)) if seed is None else seed
        self._draws: Counter[object] = Counter()

    def run(
        self, graph: Graph, arrays: Sequence[Array], sizes: Mapping[str, int] | None = None
    ) -> list[Array]:
        """The outputs. They may share memory with the inputs and with the graph's constants."""
        with np.errstate(all="ignore"):
            results = self._run(graph, arrays, dict(sizes or {}))
        return [stored(array, node.dtype) for array, node in zip(results, graph.outputs)]

    def _run(self, graph: Graph, arrays: Sequence[Array], sizes: Sizes) -> list[Array]:
        values: dict[Node, Any] = dict(zip(graph.inputs, arrays))
        for node in graph.inputs:
            _bind(node, values[node], sizes)
        _test(graph.guards.get(None, ()), sizes)
        outputs = set(graph.outputs)
        for node in graph.nodes[len(graph.inputs) :]:
            values[node] = self.compute(node, [values[source] for source in node.inputs], sizes)
            if node.binds:
                _bind(node, values[node], sizes)
                _test(graph.guards.get(node, ()), sizes)
            for source in set(node.inputs):
                if graph.readers[source][-1] is node and source not in outputs:
                    del values[source]
        return [values[node] for node in graph.outputs]

    def compute(self, node: Node, operands: list[Any], sizes: Sizes) -> Any:
        """The value of one node."""
        try:
            return self._compute(node, operands, sizes)
        except InputError as error:
            if node.subgraphs or not node.origins or str(node.origins[0]) in str(error):
                raise
            raise InputError(f"{node.origins[0]}: {error}") from None
        except (MemoryError, OverflowError, ValueError) as error:
            if isinstance(error, ValueError) and not re.search(
                "too big|too large|Maximum allowed", str(error)
            ):
                raise
            place = f"{node.origins[0]}: " if node.origins else ""
            raise ResourceError(f"{place}not enough memory for {node.type}") from None

    def _compute(self, node: Node, operands: list[Any], sizes: Sizes) -> Any:
        params = {key: _resolve(value, sizes) for key, value in node.params.items()}
        if isinstance(node.primitive, Composite):
            results = self._run(node.primitive.body, operands, sizes)
            return tuple(results) if isinstance(node.type, TupleType) else results[0]
        if node.op == "if":
            branch = params["then" if operands[0] else "otherwise"]
            return tuple(self._run(branch, operands[1:], sizes))
        if node.op == "loop":
            return self._loop(node, operands, params["trips"], sizes)
        if node.op == "random":
            return self._random(params["shape"], params["distribution"], params["seed"])
        if node.op in _EXACT and not params.get("carries"):
            operands = [stored(array, source.dtype) for array, source in zip(operands, node.inputs)]
        elif node.op not in _MOVES:
            operands = [x.astype(FLOAT32) if is_narrow_float(x.dtype) else x for x in operands]
        assert node.primitive.compute is not None
        result = node.primitive.compute(*operands, **params)
        if isinstance(node.type, TupleType):
            return result
        if node.dtype.hasobject:
            return np.asarray(result, node.dtype)
        result = np.asarray(result)
        if is_narrow_float(node.dtype):
            return convert(result, FLOAT32) if result.dtype == FLOAT64 else result
        return convert(result, node.dtype)

    def _loop(self, node: Node, operands: list[Array], trips: int | None, sizes: Sizes) -> Any:
        body, count = node.params["body"], node.params["carried"]
        proceed, carried, captured = operands[0], operands[1 : 1 + count], operands[1 + count :]
        stacks: list[list[Array]] = [[] for _ in body.outputs[1 + count :]]
        step = 0
        while proceed and (trips is None or step < trips):
            proceed, *results = self._run(body, [np.array(step), *carried, *captured], sizes)
            carried = results[:count]
            for stack, array in zip(stacks, results[count:]):
                if stack and stack[0].shape != array.shape:
                    place = f"{node.origins[0]}: " if node.origins else ""
                    raise InputError(f"{place}a stacked output changes its shape between steps")
                stack.append(array)
            step += 1
        unset = sizes | dict.fromkeys(node.binds, 0)
        stacked = [
            np.stack(stack) if stack else np.empty(_resolve(result.shape, unset), result.dtype)
            for stack, result in zip(stacks, node.result_types[count:])
        ]
        return (*carried, *stacked)

    def _random(self, shape: tuple[int, ...], distribution: str, seed: int | None) -> Array:
        key = shape, distribution, seed
        self._draws[key] += 1
        entropy = [self._seed if seed is None else 0, zlib.crc32(repr(key).encode())]
        generator = np.random.default_rng([*entropy, self._draws[key]])
        draw = generator.random if distribution == "uniform" else generator.standard_normal
        return np.asarray(draw(shape, dtype=np.float32))


def stored(array: Array, dtype: DType) -> Array:
    """Round a value that was computed in float32 to its declared type."""
    return array if array.dtype == dtype else convert(array, dtype)


def static_value(node: Node) -> Array:
    """The value of a node that is the same in every call."""
    return stored(carried_value(node), node.dtype)


def carried_value(node: Node) -> Array:
    """The same as the next operation sees it: a narrow float may still be in float32."""
    if not node.static:
        raise OnnxsmithError(f"{node} is not a constant")
    if node.op == "constant":
        literal: Literal = node.params["value"]
        return literal.array
    evaluator, values, steps = Evaluator(0), dict[Node, Any](), ancestors([node])
    last_reader = {source: step for step in steps for source in step.inputs}
    with np.errstate(all="ignore"):
        for step in steps:
            values[step] = evaluator.compute(step, [values[source] for source in step.inputs], {})
            for source in set(step.inputs):
                if last_reader[source] is step:
                    del values[source]
    return np.asarray(values[node])


def _resolve(value: Any, sizes: Sizes) -> Any:
    if isinstance(value, Expr):
        return evaluate(value, sizes)
    return tuple(_resolve(item, sizes) for item in value) if isinstance(value, tuple) else value


def _bind(node: Node, value: Any, sizes: Sizes) -> None:
    if node.op == "size":
        sizes[node.binds[0]] = int(value)
    results = [value] if isinstance(node.type, TensorType) else value
    for name, (index, axis) in node.binding_sites().items():
        sizes[name] = results[index].shape[axis]


def _test(requirements: Sequence[Requirement], sizes: Sizes) -> None:
    for requirement in requirements:
        if not requirement.condition.evaluate(sizes):
            names = sorted(requirement.condition.symbols)
            found = ", ".join(f"{name} = {sizes[name]}" for name in names)
            raise InputError(f"{requirement}; here {found}" if found else str(requirement))
