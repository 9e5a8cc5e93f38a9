import numpy as np
import pytest

from onnxsmith.passes import optimise, recognise
from tests.support.models import check, model, normal
from tests.support.passes import ints, only, rewritten, scalars, work

CONSTANTS = scalars(
    c=0.5, zero=0, minus=-1, inf=-np.inf, least=np.finfo(np.float32).min, big=-1e9, small=-1e4
) | ints(folded=[6, -1, 4], square=[6, 5, 5], heads=[2, 3, 5, -1])
PRODUCT = "kt = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, kt) "
FINISH = " p = Softmax(z) y = MatMul(p, v)"


def recognised(body, extra="", **weights):
    inputs = (
        "float[2,3,5,4] q, float[2,3,5,4] k, float[2,3,5,4] v, float[2,1,1,5] m, bool[5,5] keep"
    )
    proto = model(f"({inputs}) => (float[2,3,5,4] y{extra}) {{{body}}}", **CONSTANTS, **weights)
    keep = np.tri(5, 5, 0, bool)
    keep[2] = False
    q, k, v = (normal(2, 3, 5, 4, seed=seed) * 6 for seed in range(3))
    return rewritten(recognise, proto, q=q, k=k, v=v, m=normal(2, 1, 1, 5), keep=keep)


@pytest.mark.parametrize(
    ("scores", "scale"),
    [
        (PRODUCT + "z = Identity(s)", 1),
        (PRODUCT + "z = Div(s, c)", 2),
        (PRODUCT + "t = Mul(c, s) z = Add(m, t)", 0.5),
        ("a = Mul(q, c) kt = Transpose<perm=[0,1,3,2]>(k) b = Mul(kt, c) z = MatMul(a, b)", 0.25),
        ("a = Div(k, c) kt = Transpose<perm=[0,1,3,2]>(a) z = MatMul(q, kt)", 2),
    ],
)
def test_the_scale_is_found_wherever_it_is(scores, scale):
    graph = recognised(scores + FINISH)
    assert work(graph, views=True) == {"attention": 1}
    assert only(graph, "attention").params["scale"] == scale


@pytest.mark.parametrize(
    "masks",
    [
        "t = Add(s, m) z = Mul(t, c)",
        "z = Where(keep, s, least)",
        "z = Where(keep, s, big)",
        "z = Where(keep, s, small)",
        "hide = Not(keep) z = Where(hide, big, s)",
        "t = Where(keep, s, least) z = Add(t, m)",
        "t = Add(s, m) z = Where(keep, t, least)",
    ],
)
def test_masks_also_over_a_whole_row(masks):
    assert not {"softmax", "matmul"} & set(work(recognised(PRODUCT + masks + FINISH)))


def test_the_guard_against_masked_rows():
    guard = "p = Softmax(z) n = IsNaN(p) g = Where(n, zero, p) y = MatMul(g, v)"
    graph = recognised(PRODUCT + "z = Where(keep, s, inf) " + guard)
    assert only(graph, "attention").params["zero_nan_rows"]


@pytest.mark.parametrize(
    ("body", "extra"),
    [
        (PRODUCT + "z = Where(keep, s, zero)" + FINISH, ""),
        (PRODUCT + "z = Mul(s, m)" + FINISH, ""),
        (PRODUCT + "p = Softmax<axis=2>(s) y = MatMul(p, v)", ""),
        (PRODUCT + "z = Add(s, m)" + FINISH, ", float[2,3,5,5] p"),
        (PRODUCT + "z = Add(s, m)" + FINISH, ", float[2,3,5,5] s"),
    ],
)
def test_what_is_left_alone(body, extra):
    assert "attention" not in work(recognised(body, extra))


def test_heads_folded_into_the_batch():
    graph = recognised("""
        a = Reshape(q, folded) b = Reshape(k, folded) d = Reshape(v, folded)
        bt = Transpose<perm=[0,2,1]>(b) s = MatMul(a, bt) t = Reshape(s, heads) u = Add(t, m)
        z = Reshape(u, square) p = Softmax(z) o = MatMul(p, d) y = Reshape(o, heads)""")
    assert work(graph, views=True) == {"attention": 1}


@pytest.mark.parametrize(
    ("scores", "mask", "operands", "offset"),
    [
        ("Add(s, w)", np.zeros((5, 5), "f"), 3, None),
        ("Add(s, w)", np.triu(np.full((5, 5), -np.inf, "f"), 1), 4, None),
        ("Where(w, s, inf)", np.ones((5, 5), bool), 3, None),
        ("Where(w, s, least)", np.tri(5, 5, 0, bool), 3, 0),
        ("Where(w, s, small)", np.tri(5, 5, 0, bool), 4, None),
        ("Where(w, s, inf)", np.tri(5, 5, 1, bool), 4, None),
    ],
)
def test_constant_masks(scores, mask, operands, offset):
    node = only(optimise(recognised(f"{PRODUCT} z = {scores} {FINISH}", w=mask)), "attention")
    assert (len(node.inputs), node.params["causal_offset"]) == (operands, offset)


def test_repeated_key_heads_are_shared():
    text = """(float[1,6,n,4] q, float[1,2,t,4] x) => (float[1,6,n,4] y) {
        u = Unsqueeze(x, axis) e = Expand(u, times) v = Reshape(e, shape)
        kt = Transpose<perm=[0,1,3,2]>(v) z = MatMul(q, kt) p = Softmax(z) y = MatMul(p, v)}"""
    proto = model(text, **ints(axis=[2], times=[1, 1, 3, 1, 1], shape=[1, 6, -1, 4]))
    graph = rewritten(recognise, proto, q=normal(1, 6, 3, 4), x=normal(1, 2, 5, 4))
    assert work(graph, views=True) == {"attention": 1}


@pytest.mark.parametrize("lead", [(), (2,), (2, 3, 2)])
def test_any_rank_with_a_softmax_in_another_type(lead):
    sizes = "".join(f"{size}," for size in lead)
    text = f"""(float16[{sizes}n,4] q, float16[{sizes}4,5] k, float16[{sizes}5,3] v,
        float[{sizes}1,5] m) => (float16[{sizes}n,3] y) {{
        s = MatMul(q, k) f = Cast<to=1>(s) z = Add(f, m) p = Softmax(z) h = Cast<to=10>(p)
        y = MatMul(h, v)}}"""
    shapes = {"q": (2, 4), "k": (4, 5), "v": (5, 3)}
    feeds = {name: normal(*lead, *shape, dtype=np.float16) for name, shape in shapes.items()}
    graph = rewritten(recognise, model(text), **feeds, m=normal(*lead, 1, 5))
    assert set(work(graph)) == {"attention", "cast"}


def masked(condition):
    inputs = ", ".join(f"float[1,2,3,3] {name}" for name in "qkv")
    body = "s = MatMul(q, k) z = Where(keep, s, big)" + FINISH
    proto = model(f"({inputs}, {condition} keep) => (float[1,2,3,3] y) {{{body}}}", **CONSTANTS)
    return proto, {name: normal(1, 2, 3, 3, seed=seed) for seed, name in enumerate("qkv")}


@pytest.mark.parametrize("keep", [True, False])
def test_one_flag_as_the_mask(keep):
    proto, feeds = masked("bool")
    assert "attention" in work(rewritten(recognise, proto, **feeds, keep=np.array(keep)))


@pytest.mark.parametrize("fill", ["big", "inf"])
@pytest.mark.parametrize("rows", ["1", "n"])
def test_nothing_in_a_key_shows_through_a_mask_that_replaces_its_scores(fill, rows):
    proto = model(
        f"""(float[1,2,n,8] q, float[1,2,8,19] k, float[1,2,19,8] v, bool[{rows},19] keep,
            float[19] m) => (float[1,2,n,8] y) {{
        s = MatMul(q, k)  t = Where(keep, s, {fill})  z = Add(t, m) {FINISH}}}""",
        **CONSTANTS,
    )
    feeds = []
    for n in 1, 3, 21:
        keep, k = normal(n if rows == "n" else 1, 19) < 1, normal(1, 2, 8, 19)
        keep[:, [0, 7, 18]], k[..., [0, 7, 18]] = False, [1e10, np.inf, np.nan]
        q, v = normal(1, 2, n, 8), normal(1, 2, 19, 8)
        feeds.append({"q": q, "k": k, "v": v, "keep": keep, "m": normal(19)})
    check(proto, *feeds, target="cpu")
