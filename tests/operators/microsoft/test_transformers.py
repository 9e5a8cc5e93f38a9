"""The operators of optimised transformers, against onnxruntime."""

import numpy as np
import onnx
import pytest

from onnxsmith.errors import InputError, ModelError, OnnxsmithError, UnsupportedError
from tests.support.layers import Input, Layer, integers
from tests.support.models import normal

TOKENS = {"n": [1, 2, 3], "s": [5, 1, 4], "m": [2, 4, 6]}
CACHE = {"n": [1, 2, 2], "s": [3, 1, 4], "p": [0, 5, 2], "t": [3, 6, 6]}
ANGLES = np.cos(normal(16, 8)), np.sin(normal(16, 8))


def ends_then_starts(rng, shape, sizes):
    return [sizes["s"]] * sizes["n"] + list(rng.integers(0, sizes["s"], sizes["n"]))


MASKS = [
    None,
    Input("n", np.int32, integers(1, "s")),
    Input("m", np.int32, ends_then_starts),
    Input("n,s", np.int32, integers(0, 3)),
    Input("n,s,s", np.int32, integers(0, 3)),
]


@pytest.mark.parametrize("mask", MASKS)
def test_attention(layer, mask):
    inputs = "n,s,6", normal(6, 20) / 2, normal(20), mask, None, "1,2,s,s"
    built = layer("Attention", *inputs, num_heads=2, qkv_hidden_sizes=[8, 8, 4])
    # Scores near the -10000 of a fully masked row are good to a thousandth in float32.
    built.check(**TOKENS, atol=3e-3)


def test_attention_with_a_past(layer):
    mask = Input("n,t", np.int32, lambda rng, shape, _: np.indices(shape)[1] != 1)
    inputs = "n,s,6", normal(6, 24) / 2, normal(24), mask, "2,n,2,p,4"
    layer("Attention", *inputs, num_heads=2, unidirectional=1, scale=0.3, outputs=2).check(**CACHE)


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("outputs", [3, 4])
def test_multi_head_attention_with_a_past(layer, unidirectional, outputs):
    inputs = "n,s,8", "n,s,8", "n,s,8", normal(24), None, "n,1,s,t", "n,2,p,4", "n,2,p,4"
    options = {"num_heads": 2, "unidirectional": unidirectional, "outputs": outputs}
    built = layer("MultiHeadAttention", *inputs, **options)
    # onnxruntime cannot infer the type of the scores.
    built.model.graph.output[-1].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    built.check(**CACHE)


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("memory", ["n,t,8", "n,2,t,4"])
def test_cross_attention(layer, memory, unidirectional):
    inputs = "n,s,8", memory, memory, normal(24), Input("n", np.int32, integers(1, "t"))
    layer("MultiHeadAttention", *inputs, num_heads=2, unidirectional=unidirectional).check(**CACHE)


def test_packed_inputs_attend_as_separate_ones_do(layer):
    separate = layer("MultiHeadAttention", *["n,s,8"] * 3, num_heads=2).check(**TOKENS)

    def judge(packed):
        parts = {f"in{i}": packed[:, :, :, i].reshape(*packed.shape[:2], 8) for i in range(3)}
        return separate.compiled.run(parts)

    layer("MultiHeadAttention", "n,s,2,3,4", num_heads=2).check(judge=judge, **TOKENS)


def grouped(layer, *extra, packed=False, last=None, **options):
    last = Input("n", np.int32, last or (lambda rng, shape, sizes: np.full(shape, sizes["t"] - 1)))
    total = Input("", np.int32, lambda rng, shape, sizes: sizes["t"])
    inputs = ["n,s,128", None, None] if packed else ["n,s,64", "n,s,32", "n,s,32"]
    inputs += ["n,2,p,16", "n,2,p,16", last, total, *extra]
    options = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, **options}
    return layer("GroupQueryAttention", *inputs, **options)


#: A prompt, a step, a later chunk, and a step in a buffer with room to spare.
DECODING = {"n": [2, 2, 1, 2], "s": [5, 1, 3, 1], "p": [0, 5, 4, 9], "t": [5, 6, 7, 4]}


@pytest.mark.parametrize(
    ("extra", "options"),
    [
        ([], {}),
        ([], {"causal": 0}),
        ([], {"local_window_size": 2, "softcap": 1.5, "scale": 0.4}),
        ([], {"smooth_softmax": 1}),
        ([], {"qk_output": 1, "outputs": 4}),
        ([], {"qk_output": 2, "outputs": 4}),
        (ANGLES, {"do_rotary": 1, "packed": True}),
        ([*ANGLES, Input("n,s", np.int64, integers(0, 9))], {"do_rotary": 1}),
        (ANGLES, {"do_rotary": 1, "rotary_interleaved": 1}),
        ([None, None, None, "n,1,s,t", normal(4)], {}),
    ],
)
def test_group_query_attention(layer, extra, options):
    grouped(layer, *extra, **options).check(**DECODING)


def test_sequences_of_different_lengths_decode_together(layer):
    built = grouped(layer, *ANGLES, do_rotary=1, last=lambda *_: [2, 5, 0])
    built.check(n=[3, 3], s=[1, 1], p=[5, 8], t=[6, 6])


def test_lengths_that_the_cache_cannot_hold_are_refused(layer):
    with pytest.raises(InputError, match="more tokens than the cache holds"):
        grouped(layer).run(n=1, s=1, p=2, t=9)
    with pytest.raises(UnsupportedError, match="windowed"):
        grouped(layer, sliding_window_cache=1, local_window_size=4)


@pytest.mark.parametrize("positions", [np.array([3]), Input("n,s", np.int64, integers(0, 15))])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ("n,s,32", {}),
        ("n,2,s,16", {"interleaved": 1, "scale": 2.0}),
        ("n,s,48", {"num_heads": 2, "rotary_embedding_dim": 16}),
    ],
)
def test_rotary_embedding(layer, shape, options, positions):
    layer("RotaryEmbedding", shape, positions, *ANGLES, **options).check(**TOKENS)


@pytest.mark.parametrize("skip", ["n,s,8", "s,8"])
def test_skip_normalisations(layer, skip):
    layer("SkipLayerNormalization", "n,s,8", skip, "8", "8", "8", outputs=[0, 3]).check(**TOKENS)
    layer("SkipSimplifiedLayerNormalization", "n,s,8", skip, "8", outputs=[0, 3]).check(**TOKENS)


@pytest.mark.parametrize("epsilon", [[0.5], "small"])
def test_an_attribute_of_the_wrong_type_is_named(layer, epsilon):
    with pytest.raises(ModelError, match="'epsilon' must be of type FLOAT"):
        layer("SkipSimplifiedLayerNormalization", "n,8", "n,8", "8", epsilon=epsilon)
    with pytest.raises(OnnxsmithError, match="Attention"):
        layer("Attention", "n,s,6", normal(6, 24), normal(24), num_heads=2, scale=epsilon)


def test_simplified_layer_normalization_in_the_default_domain():
    Layer("SimplifiedLayerNormalization", "n,s,8", "8", outputs=2).check(**TOKENS)


@pytest.mark.parametrize("positions", [None, Input("1,s", np.int32, integers(0, 5))])
def test_embed_layer_normalization(layer, positions):
    words, flags = Input("n,s", np.int32, integers(0, 9)), Input("n,s", np.int32, integers(0, 1))
    tables = normal(10, 8), normal(6, 8), normal(2, 8), normal(8), normal(8, seed=1)
    inputs = words, flags, *tables, flags, positions
    layer("EmbedLayerNormalization", *inputs, outputs=3).check(**TOKENS)


@pytest.mark.parametrize(
    ("op", "bias"), [("Gelu", []), ("BiasGelu", ["8"]), ("FastGelu", ["8"]), ("QuickGelu", [])]
)
def test_gelu_family(layer, op, bias):
    layer(op, "n,s,8", *bias).check(**TOKENS)


@pytest.mark.parametrize(
    ("a", "b", "options"),
    [
        ("n,4,s", "n,3,4", {"transA": 1, "transB": 1, "alpha": 0.5}),
        ("s,n,2,4", "3,n,2,4", {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
        ("4", "n,4,s", {"transA": 1}),
    ],
)
def test_fused_matmul(layer, a, b, options):
    layer("FusedMatMul", a, b, **options).check(**TOKENS)


def test_fused_gemm(layer):
    options = {"activation": "HardSigmoid", "activation_alpha": 0.3, "activation_beta": 0.4}
    layer("FusedGemm", "n,4", normal(3, 4), normal(3), transB=1, **options).check(**TOKENS)


@pytest.mark.parametrize(
    "options",
    [
        {"activation": "Relu"},
        {"activation": "Clip", "activation_params": [-0.5, 1.0]},
        {"activation": "LeakyRelu", "activation_params": [0.2]},
    ],
)
def test_fused_conv(layer, options):
    inputs = "n,2,s,5", normal(3, 2, 3, 3), normal(3), "n,3,s,5"
    layer("FusedConv", *inputs, pads=[1] * 4, **options).check(**TOKENS)
