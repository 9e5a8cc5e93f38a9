"""Small random models with symbolic sizes, and inputs for them at sizes 0, 1 and odd ones."""

from onnx import TensorProto, helper

from tests.support.random_graphs.basics import ELEMENTWISE, OTHERS, VIEWS
from tests.support.random_graphs.draft import FIXED, ONE, Draft, H, M, N, W, fixed, product
from tests.support.random_graphs.layers import PRODUCTS, WINDOWS

MOST_ELEMENTS = 150_000


def random_model(seed):
    """A model, and a list of feeds."""
    draft = Draft(seed)
    moves = ELEMENTWISE + VIEWS + OTHERS + PRODUCTS
    some = [fixed(draft.pick(*FIXED)) for _ in range(3)]
    if draft.chance(0.4):
        shape = draft.pick((N, some[0], H, W), (N, fixed(32), H, W), (N, some[0], W), (ONE, *some))
        moves += WINDOWS + ELEMENTWISE
    else:
        shape = [draft.pick(N, M, H, W, *some) for _ in range(draft.pick(1, 2, 2, 3, 3, 4))]
    draft.values.append(draft.input(shape))
    length = draft.random.randint(4, 12)
    while len(draft.values) < length:
        x = draft.values[-1] if draft.chance(0.75) else draft.pick(*draft.values)
        result = draft.pick(*moves)(draft, x)
        if result and max(product(result.shape)) <= MOST_ELEMENTS:
            draft.values.append(result)
    return _finish(draft)


def _finish(draft):
    """Keep what the values need. Those that nothing reads are outputs, and so are a few others."""
    needed, nodes = {x.name for x in draft.values}, []
    for node in reversed(draft.nodes):
        if node.output[0] in needed:
            nodes.insert(0, node)
            needed.update(_reads(node))
    read = {name for node in nodes if node.op_type != "Shape" for name in _reads(node)}
    outputs = [
        helper.make_tensor_value_info(x.name, TensorProto.FLOAT, [None] * x.rank)
        for x in draft.values[1:]
        if x.name not in read or draft.chance(0.1)
    ]
    inputs = [x for x in draft.inputs if x.name in needed]
    weights = [x for x in draft.weights if x.name in needed]
    graph = helper.make_graph(nodes, "random", inputs, outputs, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    return model, [{x.name: feeds[x.name] for x in inputs} for feeds in draft.feeds]


def _reads(node):
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)
