"""Write single operators for `speed.py`: `python benchmarks/get_operators.py FOLDER`."""

import sys
from pathlib import Path

import numpy as np
import onnx

generator = np.random.default_rng(0)


class Constant(np.ndarray):
    """An operand that is stored in the model. All others are inputs."""


def const(value, dtype=None):
    return np.asarray(value, dtype).view(Constant)


def real(*shape, dtype="f"):
    return generator.standard_normal(shape).astype(dtype)


def unit(*shape):
    return generator.uniform(0.01, 0.99, shape).astype("f")


def index(limit, *shape):
    return generator.integers(limit, size=shape)


def weight(*shape):
    return const(real(*shape) / np.prod(shape[1:]) ** 0.5, "f")


def corners(count, side):
    first = unit(count, 2) * 0.75
    return np.hstack([first, first + unit(count, 2) / 4]) * np.float32(side)


def cases():
    """By name: the operator with its attributes, and its operands."""
    image, matrix, small = real(1, 48, 112, 112), real(384, 1024), real(1, 96, 40, 40)
    for name in [
        "Log",
        "Tan",
        "Asin",
        "Atan",
        "Sinh",
        "Asinh",
        "Atanh",
        "Cos",
        "Sqrt",
        "Round",
        "Reciprocal",
    ]:
        yield name.lower(), name, unit(384, 1024)
    for name in [
        "Softplus",
        "Mish",
        "Elu",
        "Selu",
        "Erf",
        "HardSwish",
        "Softsign",
        "Hardmax",
        "Sign",
    ]:
        yield name.lower(), name, matrix
    for name in ["ReduceSum", "ReduceMin", "ReduceL2", "ReduceLogSumExp"]:
        for place, axes in ("rows", [3]), ("channels", [1]), ("all", [0, 1, 2, 3]):
            yield f"{name.lower()}_{place}", name, image, const(axes)
    yield "reduce_short_rows", "ReduceMean", real(100_000, 4), const([1])
    yield "reduce_few_columns", "ReduceSum", real(100_000, 12), const([0])
    yield "reduce_vector", "ReduceMax", real(1_000_000)
    yield "argmax_vocabulary", "ArgMax<axis=1>", real(8, 50_257)
    yield "argmin_classes", "ArgMin<axis=1>", real(20_000, 20)
    yield "pow", "Pow", unit(384, 1024), matrix
    yield "mod", "Mod", index(10**6, 384, 1024), const(97)
    yield "fmod", "Mod<fmod=1>", matrix * 50, const(3, "f")
    yield "divide_integers", "Div", index(10**6, 384, 1024).astype("i"), const(7, "i")
    yield "where", "Where", matrix > 0, matrix, real(1024)
    yield "to_half", "Cast<to=10>", matrix
    yield "from_half", "Cast<to=1>", matrix.astype("e")
    yield "quantize", "QuantizeLinear", image, const(0.05, "f"), const(128, "B")
    yield "dynamic_quantize", "DynamicQuantizeLinear", matrix
    yield "prelu", "PRelu", image, weight(48, 1, 1)
    yield "transpose", "Transpose", real(1024, 1024)
    yield "to_channels_last", "Transpose<perm=[0,2,3,1]>", image
    yield "swap_heads", "Transpose<perm=[0,2,1,3]>", real(4, 197, 12, 64)
    yield "space_to_depth", "SpaceToDepth<blocksize=2>", image
    yield "depth_to_space", "DepthToSpace<blocksize=2>", image
    yield "concat", "Concat<axis=1>", image, image
    yield "tile", "Tile", real(64, 100), const([8, 16])
    yield "pad_edge", 'Pad<mode="edge">', image, const([0, 0, 2, 2] * 2)
    yield "pad_zeros", "Pad", image, const([0, 0, 1, 1] * 2)
    yield "strided_slice", "Slice", image, *map(const, ([0, 1], [112] * 2, [2, 3], [2, 2]))
    yield "trilu", "Trilu", real(4, 512, 512)
    yield "embedding", "Gather", real(30_000, 256), index(30_000, 8, 128)
    yield "gather_columns", "Gather<axis=1>", matrix, index(1024, 500)
    yield "gather_nd", "GatherND", real(200, 200, 16), index(200, 20_000, 2)
    yield "scatter_nd", "ScatterND", matrix, generator.permutation(384)[:64, None], real(64, 1024)
    yield "one_hot", "OneHot", index(500, 2000), const(500), const([0, 1], "f")
    yield "compress", "Compress<axis=0>", real(20_000, 16), real(20_000) > 0
    yield "nonzero", "NonZero", real(8, 256, 256) > 1
    yield "top_k", "TopK", real(64, 8400), const([100])
    yield "top_k_channels", "TopK<axis=1>", small, const([3])
    yield "sort", "TopK", real(16, 10_000), const([10_000])
    yield "cumsum_leading", "CumSum", unit(1024, 384), const(0)
    yield (
        "suppression",
        "NonMaxSuppression",
        corners(3000, 640)[None],
        unit(1, 20, 3000),
        *(const([100]), const([0.5], "f"), const([0.6], "f")),
    )
    yield "softmax_short", "Softmax", real(50_000, 8)
    yield "log_softmax_channels", "LogSoftmax<axis=1>", image
    yield "lp_normalization", "LpNormalization", matrix
    yield "mean_variance", "MeanVarianceNormalization", image
    yield "lrn", "LRN<size=5>", small
    yield "batch_norm", "BatchNormalization", image, *(const(unit(48)) for _ in range(4))
    yield "max_pool", "MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>", image
    yield "max_pool_wide", "MaxPool<kernel_shape=[13,13], pads=[6,6,6,6]>", small
    yield "max_pool_places", "MaxPool<kernel_shape=[2,2], strides=[2,2]>", image
    yield "average_pool", "AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>", image
    yield "average_pool_huge", "AveragePool<kernel_shape=[28,28], strides=[28,28]>", image
    yield "lp_pool", "LpPool<kernel_shape=[2,2], strides=[2,2]>", image
    yield "global_max_pool", "GlobalMaxPool", image
    yield "resize_nearest", "Resize", small, None, const([1, 1, 2, 2], "f")
    yield (
        "resize_down",
        'Resize<mode="linear">',
        real(1, 3, 1080, 1920),
        None,
        None,
        const([1, 3, 360, 640]),
    )
    yield (
        "grid_sample",
        'GridSample<padding_mode="border">',
        real(1, 3, 256, 256),
        unit(1, 256, 256, 2),
    )
    yield (
        "max_roi_pool",
        "MaxRoiPool<pooled_shape=[7,7]>",
        small,
        np.pad(corners(64, 39), [(0, 0), (1, 0)]),
    )
    yield "col2im", "Col2Im<strides=[2,2]>", real(1, 32 * 9, 961), const([63, 63]), const([3, 3])
    yield "conv_5x5", "Conv<pads=[2,2,2,2]>", small, weight(96, 96, 5, 5)
    yield "conv_strided", "Conv<strides=[2,2], pads=[1,1,1,1]>", image, weight(96, 48, 3, 3)
    yield "conv_odd_channels", "Conv<pads=[1,1,1,1]>", real(1, 36, 80, 80), weight(36, 36, 3, 3)
    yield "conv_pointwise", "Conv", image, weight(96, 48, 1, 1)
    yield "conv_large_depthwise", "Conv<group=96, pads=[15,15,15,15]>", small, weight(96, 1, 31, 31)
    yield "conv_multiplier", "Conv<group=48, pads=[1,1,1,1]>", image, weight(96, 1, 3, 3)
    yield (
        "conv_transpose_line",
        "ConvTranspose<strides=[8], pads=[4,4]>",
        real(1, 256, 200),
        weight(256, 128, 16),
    )
    yield "matmul_vector", "MatMul", real(2048, 2048), real(2048)
    yield "matmul_tiny_batches", "MatMul", real(20_000, 3, 3), real(20_000, 3, 3)
    yield "matmul_transposed", "Gemm<transB=1>", real(256, 512), real(384, 512)
    yield (
        "matmul_integers",
        "MatMul",
        index(9, 256, 256).astype("i"),
        index(9, 256, 256).astype("i"),
    )
    yield "einsum", 'Einsum<equation="bhqd,bhkd->bhqk">', real(2, 8, 200, 64), real(2, 8, 200, 64)
    yield "determinants", "Det", real(2000, 4, 4)
    yield "dft", "DFT<axis=1>", real(64, 1024, 2)
    yield (
        "lstm",
        "LSTM<hidden_size=256>",
        real(50, 8, 128),
        weight(1, 1024, 128),
        const(real(1, 1024, 256) / 16),
    )
    yield (
        "gru_reset_first",
        "GRU<hidden_size=128>",
        real(80, 2, 64),
        weight(1, 384, 64),
        const(real(1, 384, 128) / 12),
    )
    yield (
        "rnn",
        "RNN<hidden_size=128>",
        real(80, 2, 64),
        weight(1, 128, 64),
        const(real(1, 128, 128) / 12),
    )


_OUTPUTS = {"top_k": 2, "top_k_channels": 2, "sort": 2, "max_pool_places": 2, "dynamic_quantize": 3}


def write(folder, operator, operands):
    names = ["" if operand is None else f"in{place}" for place, operand in enumerate(operands)]
    outputs = ", ".join(f"out{place}" for place in range(_OUTPUTS.get(folder.name, 1)))
    listed = ", ".join(name or '""' for name in names)
    graph = f"g () => ({outputs}) {{{outputs} = {operator}({listed})}}"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 19]> {graph}')
    inputs = []
    for name, operand in zip(names, operands):
        if isinstance(operand, Constant):
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(operand), name))
        elif name:
            kind = onnx.helper.np_dtype_to_tensor_dtype(operand.dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, operand.shape))
            inputs.append(operand)
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(onnx.shape_inference.infer_shapes(model), folder / "model.onnx")
    np.savez(folder / "set_0.npz", **{f"in{place}": array for place, array in enumerate(inputs)})


if __name__ == "__main__":
    for name, operator, *operands in cases():
        write(Path(sys.argv[1]) / name, operator, operands)
