"""The keys that a model looks up, and the inputs that can bring them there."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import onnx_ir as ir

from onnxsmith import files

#: The attributes that list the keys which a node's first input is compared with.
_KEYS = {
    "OneHotEncoder": ("cats_strings", "cats_int64s"),
    "CategoryMapper": ("cats_strings", "cats_int64s"),
    "LabelEncoder": ("keys_strings", "keys_int64s", "keys_floats", "keys_tensor"),
    "DictVectorizer": ("string_vocabulary", "int64_vocabulary"),
    "TfIdfVectorizer": ("pool_strings", "pool_int64s"),
}
#: A key that goes into the first input of one of these comes out again.
_PASS_KEYS = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}
_PASS_KEYS |= {"Slice", "Split", "Gather", "ArrayFeatureExtractor", "Imputer"}
_PASS_KEYS |= {"StringNormalizer", "StringSplit", "Tokenizer"}
_LISTS = ir.AttributeType.INTS, ir.AttributeType.FLOATS, ir.AttributeType.STRINGS


class Column(NamedTuple):
    input: str
    #: On the last axis; None for all of the input.
    position: int | None


@dataclass(frozen=True, eq=False)
class Lookup:
    node: ir.Node
    #: What is looked up.
    operand: ir.Value
    keys: list[Any]


Keys: TypeAlias = dict[Column, list[Any]]


def keys_by_column(nodes: Iterable[ir.Node]) -> Keys:
    """What is worth feeding to each: its categories, and both sides of each split of a tree."""
    found: Keys = defaultdict(list)
    for node in nodes:
        for lookup in find_lookups([node]):
            for column in _columns(lookup.operand):
                found[column] += lookup.keys
        for column, threshold in _splits(node):
            margin = max(abs(threshold), 1) / 1000
            found[column] += threshold - margin, threshold, threshold + margin
    return {column: list(dict.fromkeys(keys)) for column, keys in found.items()}


def find_lookups(nodes: Iterable[ir.Node]) -> list[Lookup]:
    return [
        Lookup(node, operand, keys)
        for node in nodes
        for operand, keys in _operands_with_keys(node)
        if keys and _constant(operand) is None
    ]


def _operands_with_keys(node: ir.Node) -> Iterator[tuple[ir.Value, list[Any]]]:
    operands = list(filter(None, node.inputs))
    if node.op_type == "Equal":
        for operand, other in zip(operands, reversed(operands)):
            if (tensor := _constant(other)) is not None and tensor.dtype == ir.DataType.STRING:
                yield operand, _elements(tensor)
    elif node.op_type in _KEYS and operands:
        yield operands[0], _listed(node, *_KEYS[node.op_type])


def _splits(node: ir.Node) -> Iterator[tuple[Column, float]]:
    table = node.inputs[0] if node.op_type.startswith("TreeEnsemble") and node.inputs else None
    while table is not None and (source := table.producer()):
        table = source.inputs[0] if source.op_type in ("Identity", "Cast") else None
    if table is not None:
        thresholds = _listed(node, "nodes_values", "nodes_values_as_tensor", "nodes_splits")
        for feature, threshold in zip(_listed(node, "nodes_featureids"), thresholds):
            if math.isfinite(threshold):
                yield Column(table.name or "", feature), threshold


def _listed(node: ir.Node, *names: str) -> list[Any]:
    """The elements of those of these attributes that the node has."""
    items: list[Any] = []
    for attribute in filter(None, map(node.attributes.get, names)):
        if attribute.type == ir.AttributeType.TENSOR:
            items += _elements(attribute.value)
        elif attribute.type in _LISTS:
            items += attribute.value
    return items


def _columns(operand: ir.Value) -> list[Column]:
    columns, pending, seen = [], [operand], {operand}
    while pending:
        value = pending.pop()
        if (node := value.producer()) is None:
            columns.append(Column(value.name or "", None))
        elif picked := _picked_columns(node):
            columns += picked
        elif node.op_type in _PASS_KEYS or node.op_type == "Concat":
            sources = node.inputs if node.op_type == "Concat" else node.inputs[:1]
            pending += (fresh := [x for x in sources if x is not None and x not in seen])
            seen.update(fresh)
    return columns


def _picked_columns(node: ir.Node) -> list[Column]:
    """Exporters take a table apart, and give each of its columns an encoder of its own."""
    if node.op_type not in ("ArrayFeatureExtractor", "Gather") or len(node.inputs) != 2:
        return []
    table, index = node.inputs
    if table is None or index is None or table.producer() or (tensor := _constant(index)) is None:
        return []
    last_axis = -1, len(table.shape or ()) - 1
    if node.op_type == "Gather" and node.attributes.get_int("axis", 0) not in last_axis:
        return []
    return [Column(table.name or "", position) for position in _elements(tensor)]


def _constant(value: ir.Value) -> ir.TensorProtocol | None:
    return ir.convenience.get_const_tensor(value)


def _elements(tensor: ir.TensorProtocol) -> list[Any]:
    return list(files.to_array(tensor).ravel().tolist())
