"""Valid models with a few things changed: attributes, shapes, types, wiring, opsets or bytes."""

import copy
import re
from functools import cache

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from tests.support.fuzzing import values
from tests.support.fuzzing.layers import random_layer
from tests.support.random_graphs import random_model
from tests.support.standard import node_cases

_TYPES = [np.float32, np.float64, np.float16, np.int64, np.int32, np.int8, np.uint8, np.bool_]
_WORDS = b",\xff,SAME_UPPER,SAME_LOWER,VALID,reflect,wrap,cubic,linear,max,ii,...i->i".split(b",")


def mutant(random):
    """A model, which may be bytes, and feeds that fitted the original."""
    model, feeds = _original(random)
    for _ in range(random.choice([0, 1, 1, 1, 1, 1, 2, 2, 3])):
        random.choice(_MOVES)(random, model, feeds)
    if random.random() < 0.08:
        return values.mutate_bytes(random, model.SerializeToString()), feeds
    return model, feeds


def is_erratic(model):
    """Whether it draws random numbers, or has an attribute that is not finite as a float16."""
    if isinstance(model, bytes):
        model = onnx.load_from_string(model)
    nodes = [node for graph in _graphs(model.graph) for node in graph.node]
    return any(
        re.search("Random|Bernoulli|Multinomial|Dropout", str(node.op_type))
        or not all(abs(attribute.f) < 6e4 for attribute in node.attribute)
        for node in nodes
    )


def fit_their_names(ports, feeds):
    """Whether sizes of one name are equal. `compile` does not require that, but the others do."""
    shapes = [(port.shape or (), getattr(feeds.get(port.name), "shape", ())) for port in ports]
    sizes = {pair for declared, given in shapes for pair in zip(declared, given)}
    return len(sizes) == len(dict(sizes))


def are_moderate(model, feeds):
    """Whether these and the weights are far from infinite. If not, the order of a sum matters."""
    if isinstance(model, bytes):
        return False
    arrays = [*filter(_is_array, feeds), *map(numpy_helper.to_array, model.graph.initializer)]
    return all((abs(x.astype(float)) < 1e6).all() for x in arrays if "float" in x.dtype.name)


@cache
def _cases_by_operator():
    """So that an operator with a hundred cases is picked no more often than one with two."""
    groups = {}
    for _, case in sorted(node_cases().items()):
        if len(case.model.graph.node) < 30 and case.model.ByteSize() < 20_000:
            groups.setdefault(case.model.graph.node[-1].op_type, []).append(case)
    return list(groups.values())


def _original(random):
    if (source := random.random()) < 0.35:
        return random_layer(random)
    if source < 0.43:
        model, runs = random_model(random.randrange(2**32))
        return model, random.choice(runs)
    case = random.choice(random.choice(_cases_by_operator()))
    model, feeds = copy.deepcopy(case.model), dict(case.runs[0][0])
    constant, symbolic = random.choice([0, 0.5, 1]), random.choice([0, 0, 0.5, 1])
    for index, info in enumerate(list(model.graph.input)):
        if not _is_array(feeds.get(info.name)) or not info.type.HasField("tensor_type"):
            continue
        if random.random() < (constant if index else constant / 5):
            model.graph.initializer.append(numpy_helper.from_array(feeds.pop(info.name), info.name))
            model.graph.input.remove(info)
            continue
        for axis, size in enumerate(info.type.tensor_type.shape.dim):
            if random.random() < symbolic:
                size.dim_param = f"n{index}_{axis}"
    return model, feeds


def _is_array(value):
    return isinstance(value, np.ndarray) and value.dtype.kind not in "SU"


def _graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _node(random, model):
    nodes = [node for graph in _graphs(model.graph) for node in graph.node]
    return random.choice(nodes or [onnx.NodeProto()])


@cache
def _offered_attributes(op_type, domain):
    """The type of each, by name."""
    if onnx.defs.has(op_type, domain):
        found = onnx.defs.get_schema(op_type, domain).attributes
    else:
        schemas = (s for s in get_all_operator_schema() if (s.name, s.domain) == (op_type, domain))
        found = next((schema.attributes for schema in schemas), {})
    return {name: attribute.type.value for name, attribute in found.items()}


def _attribute(random, model, feeds):
    """Change one that the node has, or that its schema offers."""
    node = _node(random, model)
    offered = _offered_attributes(node.op_type, node.domain)
    if offered and (not node.attribute or random.random() < 0.4):
        name = random.choice(sorted(offered))
        if all(attribute.name != name for attribute in node.attribute):
            node.attribute.add(name=name, type=offered[name])
    if not node.attribute:
        return _operand(random, model, feeds)
    attribute = node.attribute[-1] if random.random() < 0.3 else random.choice(node.attribute)
    move = random.random()
    if move < 0.05:
        return node.attribute.remove(attribute)
    if move < 0.1:
        attribute.type = random.choice(AttributeProto.AttributeType.values())
    attribute.i, attribute.f = values.integer(random), values.real(random)
    attribute.s = random.choice(_WORDS)
    values.mutate_list(random, attribute.ints, values.integer)
    values.mutate_list(random, attribute.floats, values.real)
    values.mutate_list(random, attribute.strings, lambda random: random.choice(_WORDS))
    if attribute.t.data_type:
        changed = values.mutate_array(random, numpy_helper.to_array(attribute.t))
        attribute.t.CopyFrom(numpy_helper.from_array(changed))
    return None


def _replace(model, feeds, change, names):
    """Change initializers and feeds. The inputs' declarations follow."""
    for tensor in model.graph.initializer:
        if tensor.name in names:
            changed = change(numpy_helper.to_array(tensor))
            tensor.CopyFrom(numpy_helper.from_array(changed, tensor.name))
    for info in model.graph.input:
        if info.name in names and _is_array(feeds.get(info.name)):
            feeds[info.name] = array = change(feeds[info.name])
            named = [size.dim_param for size in info.type.tensor_type.shape.dim] + [""] * array.ndim
            shape = [name or size for name, size in zip(named, array.shape)]
            element = helper.np_dtype_to_tensor_dtype(array.dtype)
            info.type.CopyFrom(helper.make_tensor_type_proto(element, shape))


def _operands(model):
    return [value.name for value in (*model.graph.input, *model.graph.initializer)] or [""]


def _operand(random, model, feeds):
    name = random.choice(_operands(model))
    _replace(model, feeds, lambda array: values.mutate_array(random, array), [name])


def _element_type(random, model, feeds):
    old, new = random.choice([np.float32, np.float32, np.int64]), random.choice(_TYPES)
    names = _operands(model) if random.random() < 0.8 else [random.choice(_operands(model))]
    with np.errstate(all="ignore"):
        _replace(model, feeds, lambda x: x.astype(new) if x.dtype == old else x, names)


def _declaration(random, model, feeds):
    graph = random.choice(list(_graphs(model.graph)))
    info = random.choice([*graph.input, *graph.output] or [onnx.ValueInfoProto()])
    tensor, move = info.type.tensor_type, random.randrange(6)
    if move == 0:
        info.ClearField("type")
    elif move == 1:
        tensor.ClearField("shape")
    elif move == 2:
        tensor.elem_type = random.randrange(32)
    elif move == 3:
        wrap = random.choice([helper.make_sequence_type_proto, helper.make_optional_type_proto])
        info.type.CopyFrom(wrap(info.type))
    elif move == 4:
        random.choice(tensor.shape.dim or [tensor.shape.dim.add()]).dim_value = values.integer(
            random
        )
    else:
        name = random.choice(["n", "", "?", "a b", "int", "2*n", "max"])
        random.choice(tensor.shape.dim or [tensor.shape.dim.add()]).dim_param = name


def _wiring(random, model, feeds):
    graphs = list(_graphs(model.graph))
    names = [name for graph in graphs for node in graph.node for name in node.output]
    names += ["", "new", *_operands(model)]
    node, graph, move = _node(random, model), random.choice(graphs), random.random()
    if move < 0.85:
        side = node.input if move < 0.65 else node.output
        values.mutate_list(random, side, lambda random: random.choice(names))
    elif move < 0.95 or not graph.output:
        graph.output.add(name=random.choice(names))
    else:
        del graph.output[random.randrange(len(graph.output))]


def _operator(random, model, feeds):
    node, other = _node(random, model), random.choice(_cases_by_operator())[0].model.graph.node[-1]
    node.op_type = other.op_type
    del node.attribute[:]
    node.attribute.extend(other.attribute)


def _opset(random, model, feeds):
    random.choice(model.opset_import).version = random.randint(
        0, onnx.defs.onnx_opset_version() + 1
    )


_MOVES = [_attribute] * 5 + [_operand] * 5
_MOVES += [_element_type, _declaration, _wiring, _operator, _opset]
