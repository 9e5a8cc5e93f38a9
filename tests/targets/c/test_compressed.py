"""Weights that stay compressed: the same numbers as expanding them gives, from fewer bytes."""

import ml_dtypes
import numpy as np
import pytest

import onnxsmith
from onnxsmith.targets.c import LEVELS
from tests.support import native
from tests.support.models import assert_same, check, generator, model, normal, run_onnxruntime

MICROSOFT = {"com.microsoft": 1}
#: None, few enough to unpack for each, and more than one task holds.
ROWS = 0, 1, 2, 3, 4, 13, 307


def codes(*shape, dtype=np.uint8, seed=None):
    info = ml_dtypes.iinfo(dtype)
    values = generator(shape, seed).integers(info.min, info.max + 1, shape)
    return values.astype(dtype)


def scales(*shape, seed=None):
    return normal(*shape, seed=seed) / np.float32(200)


def feeds(depth, dtype=np.float32):
    return [{"x": normal(rows, depth, dtype=dtype)} for rows in ROWS]


def generated(proto):
    return native.generate(proto, LEVELS["x86-64-v3"])


def kernels(proto):
    return [step.function for step in generated(proto).steps if hasattr(step, "function")]


def nbits(name, depth, columns, bits=4, block=32, zeros=None, level=0):
    """The node's text, and its weights."""
    blocks, seed = -(-depth // block), ord(name)
    weights = {
        f"{name}_codes": codes(columns, blocks, block * bits // 8, seed=seed),
        f"{name}_scales": scales(columns * blocks, seed=seed),
    }
    if zeros == "packed":
        weights[f"{name}_zeros"] = codes(columns * -(-blocks * bits // 8), seed=seed)
    elif zeros:
        weights[f"{name}_zeros"] = 8 + normal(columns * blocks)
    sizes = f"K={depth}, N={columns}, bits={bits}, block_size={block}, accuracy_level={level}"
    return f"{name} = com.microsoft.MatMulNBits<{sizes}>(x, {', '.join(weights)})\n", weights


@pytest.mark.parametrize(
    ("depth", "columns", "bits", "block", "zeros"),
    [
        (576, 192, 4, 128, "packed"),
        (301, 75, 4, 32, None),
        (96, 131, 4, 16, "float"),
        (600, 67, 8, 256, "packed"),
        (70, 129, 8, 32, None),
    ],
)
def test_matmul_nbits(depth, columns, bits, block, zeros):
    node, weights = nbits("y", depth, columns, bits, block, zeros)
    proto = model(f"(float[n,{depth}] x) => (float[n,?] y) {{{node}}}", 21, MICROSOFT, **weights)
    check(proto, *feeds(depth), target="cpu", atol=1e-4, threads=2)
    assert kernels(proto) == ["compressed_product"]
    assert generated(proto).weights.size < depth * columns * (bits + 4) / 8 * 2


@pytest.mark.parametrize(
    ("dtype", "attributes", "shape", "has_zero"),
    [
        (np.int8, "axis=1", (133,), False),
        (np.uint8, "axis=1", (), True),
        (np.uint8, "axis=0, block_size=16", (19, 133), True),
        (ml_dtypes.int4, "axis=0, block_size=64", (5, 133), True),
        (ml_dtypes.uint4, "axis=1", (133,), False),
    ],
)
def test_dequantised_weights_with_an_epilogue(dtype, attributes, shape, has_zero):
    weights = {"q": codes(299, 133, dtype=dtype), "s": scales(*shape)}
    weights |= {"z": codes(*shape, dtype=dtype, seed=1)} if has_zero else {}
    proto = model(
        f"""(float[n,299] x, float[n,133] r) => (float[n,133] y) {{
            w = DequantizeLinear<{attributes}>({", ".join(weights)})
            p = Gemm(x, w, b)  t = Add(p, r)  u = Relu(t)  y = Sqrt(u)
        }}""",
        **weights,
        b=normal(133),
    )
    inputs = [item | {"r": 20 * normal(len(item["x"]), 133)} for item in feeds(299)]
    check(proto, *inputs, target="cpu", atol=1e-3)
    assert kernels(proto) == ["compressed_product"]


@pytest.mark.parametrize(("axis", "block", "compressed"), [(1, 32, 1), (1, 6, 0), (0, 32, 0)])
def test_transposed_weights_and_blocks_that_the_kernel_lacks(axis, block, compressed):
    shape = [96, 192]
    shape[axis] //= block
    proto = model(
        f"""(float[n,192] x) => (float[n,96] y) {{
            w = DequantizeLinear<axis={axis}, block_size={block}>(q, s)  y = Gemm<transB=1>(x, w)
        }}""",
        q=codes(96, 192, dtype=np.int8),
        s=scales(*shape),
    )
    check(proto, *feeds(192), target="cpu", atol=1e-4)
    assert kernels(proto).count("compressed_product") == compressed


def exported_halves(dtype, columns=301):
    return normal(451, columns).astype(dtype).astype(np.float32)


def product(w, rows="n"):
    return model(f"(float[{rows},451] x) => (float[{rows},301] y) {{y = MatMul(x, w)}}", w=w)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_floats_that_came_from_halves_are_stored_so_and_lose_nothing(dtype):
    proto = product(w := exported_halves(dtype))
    compiled = check(proto, *feeds(451), target="cpu", atol=1e-4)
    for rows in np.eye(451, dtype=np.float32), np.eye(2, 451, 449, dtype=np.float32):
        assert_same(compiled.run({"x": rows}), [rows @ w], 0, 0)
    assert generated(proto).weights.size < 0.6 * w.nbytes


@pytest.mark.parametrize("value", [1 + 2.0**-12, 1e-30 / 3, np.nan])
def test_one_float_that_needs_its_bits_keeps_the_matrix_wide(value):
    w = exported_halves(np.float16)
    w[-1, -1] = value
    assert kernels(product(w)) == ["product"]


@pytest.mark.parametrize("rows", ["100", "n,50", "n,h,w"])
def test_floats_stay_wide_where_rows_are_always_many(rows):
    assert kernels(product(exported_halves(np.float16), rows)) == ["product"]


def test_siblings_are_narrowed_each_for_itself():
    proto = model(
        """(float[n,451] x) => (float[n,150] q, float[n,151] k, float[n,152] v) {
            q = MatMul(x, a)  k = MatMul(x, b)  v = MatMul(x, c)
        }""",
        a=normal(451, 150),
        b=exported_halves(np.float16, 151),
        c=exported_halves(ml_dtypes.bfloat16, 152),
    )
    check(proto, *feeds(451), target="cpu", atol=1e-4)
    assert sorted(kernels(proto)) == ["compressed_product", "compressed_product", "product"]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_widened_halves_are_exact_and_not_scaled_ahead(dtype):
    w, factors = normal(271, 125).astype(dtype), normal(125)
    w[:3, 0] = 6e-8, -3e-6, 65504
    proto = model(
        "(float[n,271] x) => (float[n,125] y) {v = Cast<to=1>(w)  p = MatMul(x, v)  y = Mul(p, f)}",
        w=w,
        f=factors,
    )
    compiled = onnxsmith.compile(proto)
    for inputs in feeds(271):
        want = inputs["x"] @ w.astype(np.float32) * factors
        assert_same(compiled.run(inputs), [want], atol=1e-4)
    for row in np.eye(3, 271, dtype=np.float32)[:, None]:
        assert_same(compiled.run({"x": row}), [row @ w.astype(np.float32) * factors], 0, 0)
    assert generated(proto).weights.size < 1.1 * w.nbytes


@pytest.mark.parametrize("level", ["x86-64-v4", "aarch64", "generic"])
def test_every_coding_with_other_tiles(level):
    node, weights = nbits("a", 301, 141, zeros="packed")
    proto = model(
        f"""(float[n,301] x) => (float[n,35] y) {{
            {node}  u = DequantizeLinear(q, s)  b = MatMul(a, u)
            v = Cast<to=1>(half)  c = MatMul(b, v)  w = Cast<to=1>(brain)  y = MatMul(c, w)
        }}""",
        21,
        MICROSOFT,
        **weights,
        q=codes(141, 67),
        s=scales(67) / 100,
        half=normal(67, 131, dtype=np.float16),
        brain=(normal(131, 35) / 100).astype(ml_dtypes.bfloat16),
    )
    assert native.kernels(proto, level=LEVELS[level]).count("compressed_product") == 4
    run = native.build(proto, LEVELS[level])
    for inputs in feeds(301):
        assert_same(run(inputs), run_onnxruntime(proto, inputs))


def expanded(weights, depth, block):
    """The float64 matrix of one MatMulNBits with packed zero points."""
    packed, scale, zeros = weights.values()
    values, zeros = (
        np.stack([a & 15, a >> 4], -1).reshape(len(packed), -1) for a in (packed, zeros)
    )
    scale = scale.reshape(len(packed), -1).astype(np.float64)
    zeros, scale = (np.repeat(a, block, 1)[:, :depth] for a in (zeros, scale))
    return ((values[:, :depth] - zeros.astype(np.float64)) * scale).T


@pytest.mark.parametrize(("depth", "block"), [(576, 128), (301, 32), (700, 256)])
def test_a_model_may_permit_fixed_point(depth, block):
    node, weights = nbits("p", depth, 275, block=block, zeros="packed", level=4)
    text = f"(float[n,{depth}] x, float[n,275] r) => (float[n,275] y) {{{node} y = Add(p, r)}}"
    proto, w = model(text, 21, MICROSOFT, **weights), expanded(weights, depth, block)
    assert kernels(proto) == ["fast_product"]
    assert "fast_product" not in native.kernels(proto, exact=True)
    compiled = onnxsmith.compile(proto, threads=2)
    for rows in 0, 1, 6, 8, 13, 307:
        x, r = normal(rows, depth), normal(rows, 275)
        x *= 4.0 ** (np.arange(rows)[:, None] % 9)
        x[2:3], x[3:4], x[4:5] = 0, 3e4, -3e4 * np.sign(w[:, 0])
        x[5:6, 1:] /= 1e4
        (y,) = compiled.run({"x": x, "r": r})
        # Each input and each weight moves by half a step at most, a step being 1/32,700 of a norm.
        moves = np.linalg.norm(x, axis=1, keepdims=True) * abs(w).sum(0)
        moves += abs(x).sum(1, keepdims=True) * np.linalg.norm(w, axis=0)
        want = x @ w + r
        assert (np.abs(y - want) <= moves / 65_400 + 1e-5 * abs(want) + 1e-6).all()
        # Rounding only the inputs to float16, as the least level permits, costs about 2e-4.
        assert np.linalg.norm((y - want)[6:]) <= 4e-4 * np.linalg.norm(want[6:])


@pytest.mark.parametrize("value", [np.inf, np.nan, 1e36, 1e-36])
def test_numbers_that_do_not_scale_stay_floats(value):
    node, weights = nbits("y", 256, 256, zeros="packed", level=4)
    proto = model(f"(float[n,256] x) => (float[n,256] y) {{{node}}}", 21, MICROSOFT, **weights)
    x = np.zeros((20, 256), np.float32)
    x[:, 3], x[17] = 1, np.where(np.arange(256) == 200, value, 0)
    with np.errstate(invalid="ignore"):
        want = (x[..., None] * expanded(weights, 256, 32)).sum(1).astype(np.float32)
    compiled = onnxsmith.compile(proto)
    for rows in slice(None), slice(16, 18):
        assert_same(compiled.run({"x": x[rows]}), [want[rows]], atol=1e-42)


@pytest.mark.parametrize("level", [0, 1])
def test_fixed_point_needs_permission(level):
    node, weights = nbits("y", 256, 256, level=level)
    proto = model(f"(float[n,256] x) => (float[n,256] y) {{{node}}}", 21, MICROSOFT, **weights)
    assert kernels(proto) == ["compressed_product"]


def test_float16_models():
    node, weights = nbits("a", 64, 80, zeros="packed")
    weights["a_scales"] = weights["a_scales"].astype(np.float16)
    proto = model(
        f"""(float16[n,64] x) => (float16[n,40] y) {{
            {node}  b = MatMul(a, w)  v = DequantizeLinear(q, s)  y = MatMul(b, v)
        }}""",
        21,
        MICROSOFT,
        **weights,
        w=normal(80, 33, dtype=np.float16),
        q=codes(33, 40, dtype=np.int8),
        s=np.float16(0.001),
    )
    check(proto, *feeds(64, np.float16)[1:], target="cpu", rtol=1e-2, atol=1e-2)
    assert kernels(proto) == ["compressed_product"] * 3


@pytest.mark.parametrize(("last", "calls"), [({"zeros": "packed"}, 1), ({"bits": 8}, 3)])
def test_siblings_merge_where_their_formats_agree(last, calls):
    nodes, weights = zip(nbits("q", 64, 70), nbits("k", 64, 33), nbits("v", 64, 33, **last))
    proto = model(
        f"(float[n,64] x) => (float[n,70] q, float[n,33] k, float[n,33] v) {{{''.join(nodes)}}}",
        21,
        MICROSOFT,
        **{name: array for some in weights for name, array in some.items()},
    )
    check(proto, *feeds(64), target="cpu", atol=1e-4)
    assert kernels(proto) == ["compressed_product"] * calls


def test_extreme_activations_give_what_the_expanded_weights_would():
    q, s = codes(40, 70, dtype=ml_dtypes.uint4), scales(70)
    z = np.full(70, 7).astype(ml_dtypes.uint4)
    proto = model(
        "(float[n,40] x) => (float[n,70] y) {w = DequantizeLinear(q, s, z)  y = MatMul(x, w)}",
        q=q,
        s=s,
        z=z,
    )
    x = np.zeros((3, 40), np.float32)
    x[:, 5] = np.inf, 1e37, 1e-33
    with np.errstate(invalid="ignore"):
        want = x[:, 5:6] * ((q[5].astype(np.float32) - 7) * s)
    assert_same(onnxsmith.compile(proto).run({"x": x}), [want], atol=1e-40)


@pytest.mark.parametrize(
    ("dtype", "expansion", "shape", "bytes_each"),
    [
        (np.int8, "DequantizeLinear<axis=0>(q, s, z)", (301,), 1.1),
        (np.uint8, "DequantizeLinear<axis=1>(q, s, z)", (259,), 1.1),
        (ml_dtypes.int4, "DequantizeLinear<axis=1, block_size=32>(q, s, z)", (301, 9), 0.8),
        (ml_dtypes.uint4, "DequantizeLinear<axis=0, block_size=32>(q, s, z)", (10, 259), 0.8),
        (np.float16, "Cast<to=1>(q)", None, 2.1),
    ],
)
def test_tables_are_gathered_from_as_they_are(dtype, expansion, shape, bytes_each):
    weights = {"q": normal(301, 259, dtype=np.float16)}
    if shape:
        weights = {"q": codes(301, 259, dtype=dtype), "s": scales(*shape)}
        weights["z"] = codes(*shape, dtype=dtype, seed=1)
    text = f"(int64[a,b] i) => (float[a,b,259] y) {{t = {expansion}  y = Gather(t, i)}}"
    proto = model(text, **weights)
    compiled = check(proto, {"i": np.array([[0, 300, -1], [-301, 31, -30]])}, target="cpu")
    assert generated(proto).weights.size < bytes_each * 301 * 259
    with pytest.raises(onnxsmith.OnnxsmithError, match="301 is out of range"):
        compiled.run({"i": np.array([[301]])})


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_any_axis_of_a_transposed_table(axis):
    proto = model(
        f"""(int64[n] i, int32 j) => (float[?,?,?] y, float[?,?] z) {{
            t = DequantizeLinear<axis=0, block_size=8>(q, s)  u = Transpose<perm=[2,0,1]>(t)
            y = Gather<axis={axis}>(u, i)  z = Gather<axis={axis}>(u, j)
        }}""",
        q=codes(37, 11, 13, dtype=ml_dtypes.int4),
        s=scales(5, 11, 13),
    )
    calls = [{"i": np.array(i, np.int64), "j": np.array(-3, np.int32)} for i in ([], [10, -11, 8])]
    check(proto, *calls, target="cpu")


def test_gather_block_quantized_holds_two_codes_in_a_byte():
    proto = model(
        """(int64[n] i) => (float[n,256] y) {
            y = com.microsoft.GatherBlockQuantized<block_size=64>(q, i, s)
        }""",
        21,
        MICROSOFT,
        q=codes(301, 256, dtype=ml_dtypes.int4),
        s=scales(301, 4),
    )
    check(proto, {"i": np.array([0, 300, -7])}, target="cpu")
    assert generated(proto).weights.size < 0.6 * 301 * 256
