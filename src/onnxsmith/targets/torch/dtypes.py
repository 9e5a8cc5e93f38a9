"""The element types that torch has, and which values follow `.half()`."""

from __future__ import annotations

from collections import Counter

from onnxsmith.core.dtypes import DType, is_float
from onnxsmith.core.graph import Graph, Node
from onnxsmith.targets.torch.syntax import Code, raw

_FULL = {"bool", "uint8", "int8", "int16", "int32", "int64"}
_FULL |= {"float16", "bfloat16", "float32", "float64"}
#: torch holds and casts these, and computes little with them.
_STORAGE = {"uint16", "uint32", "uint64"}
_STORAGE |= {"float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"}


def can_compute(dtype: DType) -> bool:
    return dtype.name in _FULL


def can_store(dtype: DType) -> bool:
    return dtype.name in _FULL or dtype.name in _STORAGE


def torch_dtype(dtype: DType) -> Code:
    return raw(f"torch.{dtype.name}")


def is_trainable(dtype: DType) -> bool:
    return is_float(dtype) and can_compute(dtype)


def main_dtype(graph: Graph) -> DType | None:
    """The commonest float type of the weights, or else of the inputs."""
    found = Counter(n.dtype for n in graph.walk() if n.op == "weight" and is_trainable(n.dtype))
    found = found or Counter(n.dtype for n in graph.inputs if is_trainable(n.dtype))
    return found.most_common(1)[0][0] if found else None


def bookkeeping(graph: Graph) -> set[Node]:
    """The floats that are made from integers and turn back into them, such as coordinates.

    They never meet the model's data, and half precision could not count past 2048.
    """
    floats = {n for n in graph.nodes if any(is_float(type.dtype) for type in n.result_types)}
    pending = [n for n in floats if n.op in ("input", "weight") or n.subgraphs]
    pending += floats.intersection(graph.outputs)
    data, met = set(pending), set[Node]()
    while pending:
        node = pending.pop()
        readers = set(graph.readers[node]) - met  # One with many inputs is walked only once.
        met |= readers
        # The two sides of a comparison meet without a float between them.
        for other in *node.inputs, *readers, *(x for reader in readers for x in reader.inputs):
            if other in floats and other not in data:
                data.add(other)
                if other.op != "constant" or other.shape:  # Both kinds share a plain number.
                    pending.append(other)
    return floats - data
