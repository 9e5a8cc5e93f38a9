"""Core primitives at old opsets: onnxruntime runs what is written, and NumPy says what is right."""

import math

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from onnxsmith.core import control, ops
from onnxsmith.core.builder import Builder
from onnxsmith.core.graph import TensorType
from onnxsmith.core.tensor import Tensor, elementwise
from onnxsmith.files.elements import dtype_to_onnx
from onnxsmith.shapes import maximum, symbol
from onnxsmith.targets.onnx import Assembler, Limits, Names, Value, Writer, lower, to_tensor
from tests.support.models import assert_same, normal, run_onnxruntime

OPSETS = pytest.mark.parametrize("opset", [7, 9, 11, 18])


def written(function, arrays, opset, without=()):
    """The function as a model, in which the inputs share a symbolic first axis."""
    types = [TensorType(x.dtype, (symbol("n"), *x.shape[1:])) for x in arrays]
    with Builder() as builder:
        result = function(*(Tensor(builder.input(type)) for type in types))
    graph = ir.Graph([], [], nodes=[], opset_imports={"": opset}, name="g")
    names, values = Names(), []
    for index, type in enumerate(types):
        kind = ir.DataType(dtype_to_onnx(type.dtype))
        graph.inputs.append(ir.val(f"x{index}", kind, ["n", *type.shape[1:]]))
        values.append(Value(type.dtype, type.shape, existing=graph.inputs[-1]))

    def constant(array):
        value = ir.Value(name=names.fresh("c"), const_value=to_tensor(array))
        graph.register_initializer(value)
        return value

    write = Writer(opset, Limits(without=frozenset(without)))
    outputs = [write.copy(*lower(builder.finish([result.node]), values, write))]
    nodes, (output,) = Assembler(opset, names, "t", constant).assemble(outputs)
    output.dtype = ir.DataType(dtype_to_onnx(result.dtype))
    output.shape = ir.Shape([None] * result.rank)
    graph.extend(nodes)
    graph.outputs.append(output)
    proto = ir.to_proto(ir.Model(graph, ir_version=8))
    onnx.checker.check_model(proto, full_check=True)
    return proto


def check(function, expected, arrays, opset, without=(), lengths=(None, 1, 0), atol=1e-6):
    proto = written(function, arrays, opset, without)
    for length in lengths:
        part = [x[:length] for x in arrays]
        with np.errstate(all="ignore"):
            want = expected(*part)
        got = run_onnxruntime(proto, {f"x{index}": x for index, x in enumerate(part)})
        assert_same(got, [want], 1e-5, atol)


REALS = np.float32([-np.inf, -89, -2.5, -1, -0.5, -1e-9, 0, 1e-5, 0.3, 0.5, 1, 1.5, 1e30, np.nan])


@pytest.mark.parametrize("name", ["round", "sign", "isnan", "log1p", "expm1", "sinh", "cosh"])
def test_real_functions_that_opset_7_lacks(name):
    check(lambda x: elementwise(name, x), getattr(np, name), [REALS], 7, atol=0)


@pytest.mark.parametrize("name", ["sinh", "cosh", "tanh"])
def test_inverse_hyperbolic_functions(name):
    check(lambda x: elementwise(f"a{name}", x), getattr(np, f"arc{name}"), [REALS], 7, atol=0)


def test_erf_without_erf():
    x = np.concatenate([REALS, np.linspace(-4, 4, 201, dtype=np.float32)])
    check(ops.erf, lambda x: np.float32([math.erf(v) for v in x]), [x], 13, ["Erf"])


@OPSETS
@pytest.mark.parametrize(
    ("name", "expected"),
    [("eq", np.equal), ("le", np.less_equal), ("lt", np.less), ("max", np.maximum)],
)
def test_comparisons_keep_nan_and_large_integers_apart(name, expected, opset):
    whole = np.int64([-(2**63), -(2**60) - 1, -(2**60), -1, 0, 2**60, 2**60 + 1, 2**63 - 1])
    for values in REALS, whole, np.int32([-(2**31), -1, 2**24 + 1, 2**31 - 1]):
        pairs = [x.ravel() for x in np.meshgrid(values, values)]
        check(lambda a, b: elementwise(name, a, b), expected, pairs, opset)


@pytest.mark.parametrize(
    ("dtype", "opset"), [("int8", 11), ("uint16", 11), ("int64", 11), ("int64", 7)]
)
@pytest.mark.parametrize("name", ["and", "or", "xor"])
def test_bitwise_operators_by_arithmetic(name, dtype, opset):
    info = np.iinfo(dtype)
    a, b = np.random.default_rng(0).integers(info.min, info.max, (2, 20), dtype)
    check(lambda a, b: elementwise(name, a, b), getattr(np, f"bitwise_{name}"), [a, b], opset)


@OPSETS
def test_integer_arithmetic(opset):
    a, b = np.int64([-7, 7, -7, 3, 2**40 + 1, -1]), np.int64([2, 5, 3, 39, 1, 70])
    check(lambda a, b: a % -b, lambda a, b: a % -b, [a, b], opset)
    check(lambda a, b: a >> b, np.right_shift, [a, b], opset)
    check(lambda a, b: a << b, np.left_shift, [a, b], opset)
    if opset < 12:  # Later ones have Pow for integers.
        check(lambda a, b: a**b, np.power, [a, b], opset)


def test_floats_from_their_bits():
    bits = np.arange(0, 2**16, 128, dtype=np.uint16) | np.uint16([0, 1] * 256)
    bits = np.append(bits, np.uint16([0x7C00, 0xFC00]))
    check(lambda x: ops.bitcast(x, np.dtype("float16")), lambda x: x.view("float16"), [bits], 11)


@OPSETS
def test_views_of_any_size(opset):
    x = normal(5, 3)
    check(lambda x: x[::-2, 1:], lambda x: x[::-2, 1:], [x], opset)
    check(lambda x: x[2:-1], lambda x: x[2:-1], [x], opset)
    check(lambda x: x.mT.reshape([x.size]), lambda x: x.T.ravel(), [x], opset)
    check(
        lambda x: ops.pad(x, [x.shape[0], 0], [1, 2], 7.0),
        lambda x: np.pad(x, [(len(x), 1), (0, 2)], constant_values=7),
        [x],
        opset,
    )
    check(
        lambda x: x[:, None].broadcast_to([x.shape[0], x.shape[0], 3]),
        lambda x: np.repeat(x[:, None], len(x), 1),
        [x],
        opset,
    )


@OPSETS
def test_sizes_round_down_and_survive_a_divisor_of_zero(opset):
    def sizes(n, greater):
        return [(n - 4) // 3, greater(n - 2, 1), n * n // greater(n, 1)]

    check(
        lambda x: ops.from_dims([*sizes(x.shape[0], maximum), 7 // x.shape[0]]),
        lambda x: np.int64([*sizes(len(x), max), 7 // len(x) if len(x) else 0]),
        [normal(5)],
        opset,
    )


@OPSETS
def test_indexing_by_data(opset):
    x, index = normal(5, 3), np.int64([-1, 0, 0, 2, -5])

    def added(x, index):
        np.add.at(result := x.copy(), index, x)
        return result

    def scatter(x, index):
        return ops.scatter(x, x, index, combine="add")

    lengths = (None, 0)
    check(scatter, added, [x, index], opset, lengths=lengths)
    check(lambda x, i: ops.gather(x, i, i % 3), lambda x, i: x[i, i % 3], [x, index], opset)
    check(lambda x: ops.nonzero(x > 0), lambda x: np.flatnonzero(x > 0), [x], opset)
    check(lambda x: ops.cumulative("mul", x, 0), lambda x: x.cumprod(0), [x], opset)


@OPSETS
def test_branches_and_loops(opset):
    def function(x):
        def step(index, state):
            (y,) = control.cond(ops.sum(state[0]) > 0, lambda: [-x], lambda: [state[0] + 2])
            return control.Iteration([y], [y])

        return control.loop(step, [x], trips=x.shape[0])[1][0]

    def expected(x):
        steps, y = np.zeros((len(x), *x.shape), x.dtype), x
        for index in range(len(x)):
            y = steps[index] = -x if y.sum() > 0 else y + 2
        return steps

    check(function, expected, [normal(4, 2)], opset)
