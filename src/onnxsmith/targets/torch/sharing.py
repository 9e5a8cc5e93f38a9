"""Which weights are tied, and which an exporter merged only because they were equal."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnxsmith.core.dtypes import Array
from onnxsmith.core.evaluator import static_value
from onnxsmith.targets.torch.syntax import Stored


def array_of(stored: Stored) -> Array:
    array = static_value(stored.node)
    return np.require(array if stored.arrange is None else stored.arrange(array), requirements="C")


def is_shared_on_purpose(stored: Stored) -> bool:
    """Not if it holds one number throughout, as the biases and scales of new layers do."""
    array = static_value(stored.node)
    return array.size > 1 and bool((array != array.flat[0]).any())


def restore_copies(graph: ir.Graph) -> None:
    """Give each Identity of a float weight that layers also read directly a weight of its own.

    That is how `torch.onnx.export` stores layers that were cloned. Tied ones read a single name.
    """
    for weight in list(graph.initializers.values()):
        tensor = weight.const_value
        if tensor is None or not tensor.dtype.is_floating_point() or weight.is_graph_input():
            continue
        readers = weight.consumers()
        aliases = [node for node in readers if node.op_identifier()[:2] == ("", "Identity")]
        for node in aliases if len(aliases) < len(readers) else ():
            if node.graph is graph and not (alias := node.outputs[0]).is_graph_output():
                _replace(graph, node, alias, tensor)


def _replace(graph: ir.Graph, node: ir.Node, alias: ir.Value, tensor: ir.TensorProtocol) -> None:
    copy = ir.LazyTensor(
        lambda: tensor, tensor.dtype, ir.Shape(tensor.shape.numpy()), name=alias.name
    )
    value = ir.val(alias.name, const_value=copy)
    alias.replace_all_uses_with(value)
    graph.remove(node, safe=True)
    graph.register_initializer(value)
