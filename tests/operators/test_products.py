"""Matrix products, determinants and Fourier transforms, against NumPy."""

import numpy as np
import pytest

import onnxsmith
from tests.support.models import assert_same, check, model, normal


def run(node, opset=21, weights=None, symbolic=True, **feeds):
    """Run one node. Every size but 1 and 2 is a symbol of its own."""

    def declared(name, array):
        free = symbolic and array.dtype.kind == "f"
        sizes = [f"{name}{i}" if free and n > 2 else str(n) for i, n in enumerate(array.shape)]
        kind = {"float32": "float", "float64": "double"}.get(array.dtype.name, array.dtype.name)
        return f"{kind}[{','.join(sizes)}] {name}"

    graph = f"({', '.join(declared(*item) for item in feeds.items())}) => (y) {{y = {node}}}"
    proto = model(graph, opset, **(weights or {}))
    return onnxsmith.compile(proto, target="reference").run(feeds)[0]


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("abc,cda->db", [(3, 4, 5), (5, 6, 3)]),
        ("ij,jk,kl,l", [(3, 4), (4, 5), (5, 6), (6,)]),
        ("...ij,...j->...i", [(3, 1, 4, 5), (1, 6, 5)]),
        ("i...i", [(3, 4, 3)]),
        ("iji,jj->ij", [(3, 4, 3), (4, 4)]),
        ("aB,c", [(3, 4), (5,)]),
        ("ij,jk->ik", [(3, 1), (4, 5)]),
        ("ij,jk->ik", [(3, 0), (0, 5)]),
        ("ij,k->", [(3, 4), (5,)]),
    ],
)
def test_einsum(equation, shapes):
    feeds = {name: normal(*shape) for name, shape in zip("abcd", shapes)}
    got = run(f'Einsum <equation="{equation}"> ({", ".join(feeds)})', **feeds)
    assert_same(got, np.einsum(equation, *feeds.values()))


@pytest.mark.parametrize("equation", ["ij->k", "ij->ii", "i->i", "ij,j", "i.j"])
def test_a_bad_equation_is_quoted(equation):
    with pytest.raises(onnxsmith.OnnxsmithError, match=r"'i"):
        run(f'Einsum <equation="{equation}"> (a)', a=normal(3, 3))


def test_gemm_ignores_c_when_beta_is_zero():
    a, b = normal(3, 4), normal(4, 5)
    got = run("Gemm <beta=0.0> (a, b, c)", a=a, b=b, c=np.full(5, np.nan, np.float32))
    assert_same(got, a @ b)


def test_grouped_products_with_a_group_that_no_row_chose():
    x, w, bias = normal(5, 3), normal(4, 6, 3), normal(4, 6)
    groups = np.array([[0, 3], [3, 3], [1, 0], [0, 1], [3, 1]])
    got = run("GroupedMatMul <transB=1> (x, w, g, b)", 29, x=x, w=w, g=groups, b=bias)
    assert_same(got, np.einsum("mk,msnk->msn", x, w[groups]) + bias[groups])


@pytest.mark.parametrize("size", [0, 1, 3, 8])
def test_determinants_with_pivoting_and_singular_matrices(size):
    x = normal(3, size, size, dtype=np.float64)
    x[0, :1, :1] = x[1, :, :1] = 0
    assert_same(run("Det(x)", x=x), np.linalg.det(x))


def as_pairs(spectrum):
    return np.stack([spectrum.real, spectrum.imag], -1)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(("given", "length"), [(7, 7), (7, 12), (9, 4), (1000, 1200), (521, 521)])
def test_fourier_transforms(given, length, symbolic):
    z = normal(2, given, 2, dtype=np.float64)
    signal = z[..., 0] + 1j * z[..., 1]

    def dft(attributes, x):
        return run(f"DFT {attributes} (x, n)", 20, {"n": length}, symbolic, x=x)

    assert_same(dft("", z), as_pairs(np.fft.fft(signal, length)))
    assert_same(dft("<inverse=1>", z), as_pairs(np.fft.ifft(signal, length)))
    assert_same(dft("<onesided=1>", z[..., :1]), as_pairs(np.fft.rfft(signal.real, length)))
    assert_same(dft("<onesided=1, inverse=1>", z), np.fft.irfft(signal, length)[..., None])


def test_stft_of_any_length():
    graph = "(float[b,n,1] x) => (float[b,?,?,2] y) {y = STFT(x, step, window)}"
    proto = model(graph, step=3, window=normal(8))
    check(proto, {"x": normal(2, 30, 1)}, {"x": normal(1, 8, 1)}, atol=1e-4)


def test_mel_filters_of_a_speech_model():
    graph = "(int64 bands) => (float[?,?] y) {y = MelWeightMatrix(bands, length, rate, low, high)}"
    proto = model(graph, length=400, rate=16000, low=np.float32(20), high=np.float32(7600))
    check(proto, {"bands": np.array(80)}, {"bands": np.array(13)})


@pytest.mark.parametrize(("alpha", "size"), [(1e-8, 30000), (1e5, 0.01), ("inf", 1)])
def test_a_factor_that_half_precision_cannot_hold(alpha, size):
    graph = f"(float16[1,n] x) => (y) {{y = Gemm <alpha = {alpha}, transB = 1> (x, x)}}"
    check(model(graph), {"x": np.full((1, 4), size, np.float16)}, rtol=2e-3)
