"""Small networks that between them use each kind of kernel of the GPU target."""

import ml_dtypes
import numpy as np

from tests.support.models import generator, model, normal

_NAMES = {"float32": "float", "float16": "float16", "bfloat16": "bfloat16"}


def encoder(layers, hidden, heads, dtype=np.float16):
    """BERT's layers, spelt as its exports are. They share their weights."""
    type, width = _NAMES[np.dtype(dtype).name], hidden // heads
    sides = dict.fromkeys("qkvo", (hidden, hidden))
    sides |= {"u": (hidden, 4 * hidden), "d": (4 * hidden, hidden)}
    weights = {f"w{name}": normal(*shape) / shape[0] ** 0.5 for name, shape in sides.items()}
    weights |= {f"b{name}": normal(shape[1]) / 4 for name, shape in sides.items()}
    weights |= {"gain": 1 + normal(hidden) / 8, "shift": normal(hidden) / 8, "root": width**0.5}

    def dense(name, source):
        return f"m{name}# = MatMul({source}, w{name})  {name}# = Add(m{name}#, b{name})"

    layer = f"""
        {dense("q", "x#")}  {dense("k", "x#")}  {dense("v", "x#")}
        q4# = Reshape(q#, apart)  qh# = Transpose<perm = [0, 2, 1, 3]>(q4#)
        k4# = Reshape(k#, apart)  kh# = Transpose<perm = [0, 2, 3, 1]>(k4#)
        v4# = Reshape(v#, apart)  vh# = Transpose<perm = [0, 2, 1, 3]>(v4#)
        qk# = MatMul(qh#, kh#)  scaled# = Div(qk#, root)  masked# = Add(scaled#, mask)
        p# = Softmax(masked#)  pv# = MatMul(p#, vh#)
        c4# = Transpose<perm = [0, 2, 1, 3]>(pv#)  c# = Reshape(c4#, together)
        {dense("o", "c#")}  r# = Add(o#, x#)  n# = LayerNormalization(r#, gain, shift)
        {dense("u", "n#")}  g# = Gelu(u#)  {dense("d", "g#")}
        s# = Add(d#, n#)  x@ = LayerNormalization(s#, gain, shift)"""
    body = "".join(layer.replace("#", str(n)).replace("@", str(n + 1)) for n in range(layers))
    return model(
        f"""({type}[b, n, {hidden}] x0, {type}[b, 1, 1, n] mask)
            => ({type}[b, n, {hidden}] x{layers}) {{{body}}}""",
        apart=[0, 0, heads, width],
        together=[0, 0, hidden],
        **{name: np.asarray(array).astype(dtype) for name, array in weights.items()},
    )


def encoder_inputs(batch, length, hidden, dtype=np.float16):
    mask = np.where(generator([batch, length]).random([batch, 1, 1, length]) < 0.2, -1e4, 0)
    return {"x0": normal(batch, length, hidden).astype(dtype), "mask": mask.astype(dtype)}


def residual_block(dtype=np.float32):
    """With a pool and a depthwise convolution, which are loops."""
    type, pads = _NAMES[np.dtype(dtype).name], "pads = [1, 1, 1, 1]"
    weights = {"w": normal(32, 3, 3, 3) / 5, "d": normal(32, 1, 3, 3) / 3}
    weights |= {"p": normal(32, 32, 1, 1) / 6, "b": normal(32)}
    return model(
        f"""({type}[n, 3, h, 16] x) => ({type}[n, 32, 1, 1] y) {{
            c = Conv<pads = [0, 1, 1, 2]>(x, w, b)  r = Relu(c)
            m = MaxPool<kernel_shape = [3, 3], strides = [2, 2], {pads}>(r)
            e = Conv<group = 32, {pads}>(m, d, b)  f = Relu(e)
            g = Conv(f, p, b)  s = Add(g, m)  t = Relu(s)  y = GlobalAveragePool(t)}}""",
        **{name: array.astype(dtype) for name, array in weights.items()},
    )


def quantised_product(bits, block, depth=96, columns=40, dtype=np.float32, zeros=True):
    """The model, and the matrix that its codes stand for."""
    kind = {4: ml_dtypes.uint4, 8: np.uint8} if zeros else {4: ml_dtypes.int4, 8: np.int8}
    low, type = 0 if zeros else -(1 << bits - 1), _NAMES[np.dtype(dtype).name]
    draw, blocks = generator([bits, block]), (-(-depth // block), columns)
    codes, zero = (draw.integers(low, low + (1 << bits), n) for n in ((depth, columns), blocks))
    zero, scale = zero * zeros, (normal(*blocks) / (8 << bits)).astype(dtype)
    proto = model(
        f"""({type}[n, {depth}] x) => ({type}[n, {columns}] y) {{
            w = DequantizeLinear<axis = 0, block_size = {block}>(codes, scale, zero)
            p = MatMul(x, w)  y = Relu(p)}}""",
        codes=codes.astype(kind[bits]),
        zero=zero.astype(kind[bits]),
        scale=scale,
    )
    rows = np.arange(depth) // block
    return proto, (codes - zero[rows]) * scale[rows].astype(np.float64)


def integer_product(depth=80, columns=48):
    return model(
        f"""(uint8[n, {depth}] x, uint8 zero) => (int32[n, {columns}] y) {{
            y = MatMulInteger(x, w, zero, zeros)}}""",
        w=generator([depth, columns]).integers(0, 256, (depth, columns), np.uint8),
        zeros=generator([columns]).integers(0, 256, columns, np.uint8),
    )


def attention(width, dtype=np.float32, causal=1):
    """Grouped heads, a cache, and a mask of booleans."""
    type = _NAMES[np.dtype(dtype).name]
    fresh, past = (f"{type}[b, 2, {length}, {width}]" for length in ("n", "past"))
    return model(
        f"""({type}[b, 6, n, {width}] q, {fresh} k, {fresh} v, bool[b, 1, n, all] mask,
             {past} keys, {past} values) => ({type}[b, 6, n, {width}] y) {{
            y, more_keys, more_values = Attention<is_causal = {causal}>(q, k, v, mask, keys, values)
        }}""",
        opset=23,
    )


def masked_decoder():
    """With positions and a mask that are worked out from the length of the cache."""
    cache, grown = "float[1, 2, past, 8]", "float[1, 2, t, 8]"
    return model(
        f"""(float[1, 2, n, 8] x, bool[1, total] shown, {cache} "past.key", {cache} "past.value")
            => (float[1, 2, n, 8] y, int64[t] seen,
                {grown} "present.key", {grown} "present.value") {{
            past = Shape<start = 2, end = 3>("past.key")  n = Shape<start = 2, end = 3>(x)
            end = Add(past, n)  first = Squeeze(past)  last = Squeeze(end)
            numbers = Range(first, last, one)  at = Gather(places, numbers)
            shape = Concat<axis = 0>(n, end)  mask = Expand(shown, shape)
            k = Add(x, at)  v = Neg(x)
            y, "present.key", "present.value" =
                Attention<is_causal = 1>(x, k, v, mask, "past.key", "past.value")
            flags = Cast<to = 7>(shown)  counts = CumSum(flags, one)
            seen = Squeeze(counts, zero)}}""",
        opset=23,
        places=normal(300, 8),
        one=1,
        zero=[0],
    )


def attention_inputs(length, past, width, dtype=np.float32):
    shapes = {"q": (6, length), "k": (2, length), "v": (2, length)}
    shapes |= {"keys": (2, past), "values": (2, past)}
    mask = generator([length, past]).random([2, 1, length, past + length]) < 0.8
    mask[..., 0] = True
    return {name: normal(2, *n, width).astype(dtype) for name, n in shapes.items()} | {"mask": mask}
