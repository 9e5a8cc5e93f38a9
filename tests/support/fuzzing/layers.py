"""Random layers that the standard's cases lack: large enough for kernels, quantised, contributed.

Each function adds one to a `Sketch`.
"""

import ml_dtypes
import numpy as np

from tests.support import forests
from tests.support.fuzzing.sketch import Sketch

MS = "com.microsoft."
LAYERS = []


def random_layer(random):
    """A model and its feeds."""
    sketch = Sketch(random)
    sketch.size("n", 1, 1, 2, 3)
    sketch.size("s", 1, 2, 5, 13, 37)
    return random.choice(LAYERS)(sketch) or sketch.finish()


def layer(function):
    LAYERS.append(function)
    return function


def _activate(d, y):
    if op := d.pick(None, None, "Relu", "Sigmoid", "Gelu", "LeakyRelu", "Softmax", "HardSwish"):
        d.node(op, y)


def _window(d, rank):
    """The names of an image's sizes, a kernel that fits them, and attributes."""
    kernel = [d.pick(1, 2, 3, 3, 3, 5)] * rank
    attributes = {"pads": [d.pick(0, kernel[0] // 2, kernel[0] // 2) for _ in range(2 * rank)]}
    if d.pick(True, False):
        attributes["strides"] = [d.pick(1, 2, 3) for _ in kernel]
        attributes["dilations"] = [d.pick(1, 1, 2) for _ in kernel]
    for name in "hwd"[:rank]:
        d.size(name, *((9, 10, 14) if rank > 1 else (9, 40, 131)))
    return "hwd"[:rank], kernel, attributes


def _groups(d):
    """Their number, and the channels of each on both sides."""
    wide = d.pick(3, 16, 64, 80)
    return d.pick((1, wide, wide), (1, wide, 5), (wide, 1, 1), (2, 6, 17), (8, 1, 2))


@layer
def convolution(d):
    (image, kernel, attributes), (groups, reads, writes) = _window(d, d.pick(1, 2, 2)), _groups(d)
    x, bias = d.input("n", groups * reads, *image), d.maybe(d.weight(groups * writes))
    if d.pick(True, True, False):
        op, weights = "Conv", d.weight(groups * writes, reads, *kernel)
    else:
        op, weights = "ConvTranspose", d.weight(groups * reads, writes, *kernel)
    _activate(d, d.node(op, x, weights, bias, group=groups, **attributes))


@layer
def residual_block(d):
    rank, width = d.pick(1, 2), d.pick(32, 64, 80)
    x = d.input("n", width, *_window(d, rank)[0])
    y = d.node("Conv", x, d.weight(width, width, *[3] * rank), pads=[1] * 2 * rank)
    y = d.node("BatchNormalization", y, *(d.scale(width) for _ in range(4)))
    d.node(d.pick("GlobalAveragePool", "Relu"), d.node("Add", y, x))


@layer
def pool(d):
    image, kernel, attributes = _window(d, d.pick(1, 2, 2, 3))
    x, op = d.input("n", d.pick(1, 7, 32), *image), d.pick("MaxPool", "AveragePool", "LpPool")
    d.node(op, x, kernel_shape=kernel, ceil_mode=d.pick(0, 1), **attributes)


@layer
def product(d):
    depth, width = d.pick(1, 37, 128), d.pick(1, 16, 131)
    right = d.pick(d.weight(depth, width), d.input("n", depth, width))
    _activate(d, d.node("Add", d.node("MatMul", d.input("n", "s", depth), right), d.weight(width)))


@layer
def normalisation(d):
    x = d.input("n", "s", width := d.pick(1, 20, 67))
    scale, other = d.weight(width), d.input("n", "s", width)
    op, *operands = d.pick(
        ("LayerNormalization", scale, d.maybe(scale)),
        ("RMSNormalization", scale),
        (MS + "SkipLayerNormalization", other, scale, scale, d.maybe(scale)),
        (MS + "SkipSimplifiedLayerNormalization", other, scale),
        (MS + "BiasGelu", scale),
        (MS + "FastGelu", scale),
    )
    d.node(op, x, *operands)


@layer
def recurrence(d):
    (op, gates), hidden = d.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1)), d.pick(3, 16, 41)
    direction = d.pick("forward", "reverse", "bidirectional")
    rows = 1 + (direction == "bidirectional"), gates * hidden
    weights = d.weight(*rows, 9), d.weight(*rows, hidden), d.weight(rows[0], 2 * rows[1])
    lengths = d.maybe(d.input("n", dtype=np.int32, between=(1, d.sizes["s"])))
    operands = d.input("s", "n", 9), *weights, lengths, d.maybe(d.input(rows[0], "n", hidden))
    d.node(op, *operands, hidden_size=hidden, direction=direction, outputs=2)


@layer
def forest(d):
    roots = [forests.grow(d.rng, d.pick(1, 3, 6), 3, np.float32) for _ in range(d.pick(1, 9))]
    model = forests.as_model(roots, 3, d.pick(*forests.AGGREGATES), np.float32)
    return model, {"x": forests.rows(d.rng, d.pick(1, 70), np.float32)}


def _heads(d):
    """The heads of queries and of keys, and the width of one. Adds the past and total lengths."""
    d.size("t", d.size("p", 0, 3, 40) + d.sizes["s"])
    return *d.pick((1, 1), (4, 2), (3, 3)), d.pick(16, 32)


@layer
def attention(d):
    heads, shared, width = _heads(d)
    q, k, v = (d.input("n", count, "s", width) for count in (heads, shared, shared))
    mask = d.pick(None, d.input("n", 1, "s", "t"), d.input("s", "t", dtype=bool, between=(0, 9)))
    past = [d.input("n", shared, "p", width) for _ in "kv"]
    d.node("Attention", q, k, v, mask, *past, is_causal=d.pick(0, 1), outputs=3)


@layer
def spelt_out_attention(d):
    heads, _, width = _heads(d)
    k = d.node("Transpose", d.input("n", heads, "t", width), perm=[0, 1, 3, 2])
    scores = d.node("Mul", d.node("MatMul", d.input("n", heads, "s", width), k), np.float32(0.2))
    shares = d.node("Softmax", d.node("Add", scores, d.input("n", 1, 1, "t")), axis=-1)
    d.node("MatMul", shares, d.input("n", heads, "t", width))


@layer
def group_query_attention(d):
    heads, shared, width = _heads(d)
    total, rotary = d.sizes["t"], d.pick(0, 1)
    operands = [d.input("n", "s", count * width) for count in (heads, shared, shared)]
    operands += [d.input("n", shared, "p", width) for _ in "kv"]
    operands += [d.input("n", dtype=np.int32, between=(total - 1, total - 1))]
    operands += [d.input(dtype=np.int32, between=(total, total))]
    operands += [d.weight(80, width // 2) for _ in range(2 * rotary)]
    options = {"num_heads": heads, "kv_num_heads": shared, "local_window_size": d.maybe(4)}
    d.node(MS + "GroupQueryAttention", *operands, do_rotary=rotary, outputs=3, **options)


@layer
def contributed_attention(d):
    heads, _, width = _heads(d)
    hidden = heads * width
    x, bias = d.input("n", "s", hidden), d.weight(3 * hidden)
    mask = d.maybe(d.input("n", dtype=np.int32, between=(1, d.sizes["s"])))
    codes = d.input("n", "s", 8, dtype=np.uint8), d.weight(8, 3 * hidden, dtype=np.int8)
    op, *operands = d.pick(
        ("Attention", x, d.weight(hidden, 3 * hidden), bias, mask),
        ("MultiHeadAttention", x, x, x, bias, mask),
        ("QAttention", *codes, bias, d.scale() / 9, d.scale() / 9, mask, np.uint8(120)),
    )
    d.node(MS + op, *operands, num_heads=heads, unidirectional=d.pick(0, 1))


@layer
def embedding(d):
    ids = d.input("n", "s", dtype=np.int32, between=(0, 9))
    tables = d.weight(10, 32), d.weight(40, 32), None, d.weight(32), d.weight(32)
    x = d.node(MS + "EmbedLayerNormalization", ids, None, *tables, outputs=2)
    positions = d.input("n", "s", dtype=np.int64, between=(0, 39))
    angles = d.weight(40, 8), d.weight(40, 8)
    d.node(MS + "RotaryEmbedding", x, positions, *angles, interleaved=d.pick(0, 1))


@layer
def fused_product(d):
    x, weights = d.input("s", 24), d.weight(19, 24)
    d.node(MS + "FusedMatMul", x, weights, transB=1, alpha=0.5)
    d.node(MS + "FusedGemm", x, weights, d.weight(19), transB=1, activation="Relu")


@layer
def packed_weights(d):
    bits, block, depth, width = d.pick(2, 4, 4, 8), d.pick(16, 32), d.pick(64, 150), d.pick(5, 67)
    blocks = -(-depth // block)
    codes = d.weight(width, blocks, block * bits // 8, dtype=np.uint8)
    zeros = d.maybe(d.weight(width, -(-blocks * bits // 8), dtype=np.uint8))
    scales, options = d.scale(width, blocks), {"bits": bits, "block_size": block}
    if d.pick(True, True, False):
        x = d.input("n", "s", depth)
        _activate(
            d, d.node(MS + "MatMulNBits", x, codes, scales, zeros, K=depth, N=width, **options)
        )
    else:
        ids = d.input("n", "s", dtype=np.int64, between=(-width, width - 1))
        d.node(MS + "GatherBlockQuantized", codes.reshape(width, -1), ids, scales, zeros, **options)


@layer
def dequantised_weights(d):
    dtype, block = d.pick(np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4), d.pick(0, 32)
    shape = (5, 133) if block else (133,)
    operands = d.weight(150, 133, dtype=dtype), d.scale(*shape), d.weight(*shape, dtype=dtype)
    weights = d.node("DequantizeLinear", *operands, axis=int(not block), block_size=block)
    if d.pick(True, True, False):
        _activate(d, d.node("MatMul", d.input("s", 150), weights))
    else:
        d.node("Gather", weights, d.input("n", "s", dtype=np.int64, between=(-150, 149)))


def _grid(d, dtype):
    """A scale and a zero point."""
    return d.scale(), d.weight(dtype=dtype)


@layer
def integer_convolution(d):
    (image, kernel, attributes), (groups, reads, writes) = _window(d, d.pick(1, 2, 2)), _groups(d)
    dtype, attributes["group"] = d.pick(np.uint8, np.int8), groups
    x, grid = d.input("n", groups * reads, *image, dtype=dtype), _grid(d, dtype)
    codes = d.weight(groups * writes, reads, *kernel, dtype=np.int8, between=d.maybe((-64, 63)))
    scales, zeros = d.scale(len(codes)) / 50, np.zeros(len(codes), np.int8)
    match d.pick("ConvInteger", "QLinearConv", "Conv"):
        case "ConvInteger":
            d.node("ConvInteger", x, codes, grid[1], **attributes)
        case "QLinearConv":
            bias = d.maybe(d.weight(len(codes), dtype=np.int32, between=(-999, 999)))
            d.node("QLinearConv", x, *grid, codes, scales, zeros, *grid, bias, **attributes)
        case "Conv":
            weights = d.node("DequantizeLinear", codes, scales, zeros, axis=0)
            y = d.node("Conv", d.node("DequantizeLinear", x, *grid), weights, **attributes)
            d.node("QuantizeLinear", d.pick(y, d.node("Relu", y)), *grid)


@layer
def integer_product(d):
    depth, width, dtype = d.pick(8, 67, 160), d.pick(3, 37), d.pick(np.uint8, np.int8)
    x, grid = d.input("s", depth, dtype=dtype), _grid(d, dtype)
    codes = d.weight(depth, width, dtype=np.int8, between=d.maybe((-64, 63)))
    scales, zeros, bias = d.scale(width) / 50, np.zeros(width, np.int8), d.weight(width)
    d.node(
        *d.pick(
            ("MatMulInteger", x, codes, grid[1]),
            ("QLinearMatMul", x, *grid, codes, scales, zeros, *grid),
            (MS + "QGemm", x, *grid, codes, scales, zeros, None, *grid),
            (MS + "MatMulIntegerToFloat", x, codes, grid[0], scales, grid[1], zeros, bias),
            (MS + "DynamicQuantizeMatMul", d.input("n", "s", depth), codes, scales, zeros, bias),
        )
    )


@layer
def quantised_elementwise(d):
    x, other = (d.input("n", 8, "s", dtype=np.uint8) for _ in range(2))
    grid, result = _grid(d, np.uint8), _grid(d, np.uint8)
    op, operands, attributes = d.pick(
        (d.pick("Add", "Mul"), (x, *grid, other, *grid, *result), {}),
        (d.pick("Sigmoid", "LeakyRelu", "GlobalAveragePool"), (x, *grid, *result), {}),
        ("Softmax", (x, *grid, *result), {"axis": 1, "opset": 13}),
        ("AveragePool", (x, *grid, *result), {"kernel_shape": [3], "pads": [1, 1]}),
        ("Concat", (*result, x, *grid, other, *grid), {"axis": 1}),
    )
    d.node(f"{MS}QLinear{op}", *operands, **attributes)
