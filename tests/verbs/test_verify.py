import numpy as np
import onnx
import pytest

import onnxsmith
from onnxsmith.operators.registry import DEFINITIONS, Definition
from tests.support.models import model, normal

CHAIN = """(float[n,4] x) => (float[n,4] y) {
    [first] a = Add(x, w)
    [second] b = Tanh(a)
    [third] c = %s(b, w)
    [fourth] d = Sigmoid(c)
    [fifth] y = Add(d, a)
}"""
W = normal(4)


@pytest.mark.parametrize("against", ["reference", "onnxruntime"])
def test_native_code_agrees_at_several_sizes(against):
    result = onnxsmith.verify(model(CHAIN % "Mul", w=W), against)
    assert result
    assert [trial.shapes["x"] for trial in result.trials] == [[1, 4], [2, 4], [3, 4]]
    assert (result.divergence, result.first_nan) == (None, None)


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_the_first_wrong_node_is_named_and_saved(target, monkeypatch, tmp_path):
    monkeypatch.setitem(DEFINITIONS, ("", "Mul"), Definition("", "Mul", lambda a, b: a - b))
    proto = model(CHAIN % "Mul", w=W)
    result = onnxsmith.verify(proto, "onnxruntime", target=target, output=tmp_path / "report")
    assert not result
    assert result.divergence.startswith("node 'third' (Mul)")
    saved = onnx.load(result.saved / "model.onnx")
    onnx.checker.check_model(saved, full_check=True)
    assert [node.name for node in saved.graph.node] == ["third"]
    inputs = dict(np.load(result.saved / "inputs.npz"))
    assert not onnxsmith.verify(saved, "onnxruntime", target="reference", inputs=inputs)


def test_a_fault_that_needs_its_neighbour_is_saved_with_it(monkeypatch, tmp_path):
    def mul(a, b):
        return a - b if a.node.op == "tanh" else a * b

    monkeypatch.setitem(DEFINITIONS, ("", "Mul"), Definition("", "Mul", mul))
    onnxsmith.verify(model(CHAIN % "Mul", w=W), "onnxruntime", target="reference", output=tmp_path)
    assert [n.name for n in onnx.load(tmp_path / "model.onnx").graph.node] == ["second", "third"]


def test_a_report_does_not_replace_the_model(tmp_path):
    onnx.save(first := model(CHAIN % "Mul", w=W), path := tmp_path / "model.onnx")
    with pytest.raises(onnxsmith.OnnxsmithError, match="the model is read from it"):
        onnxsmith.verify(path, model(CHAIN % "Sub", w=W), target="reference", output=tmp_path)
    assert onnx.load(path) == first


def test_two_models_part_at_the_node_that_differs():
    first, second = model(CHAIN % "Mul", w=W), model(CHAIN % "Sub", w=W)
    assert "'third'" in onnxsmith.verify(first, second, target="reference").divergence
    assert onnxsmith.verify(first, second, target="reference", tolerance=10)


def test_the_first_nan_is_found():
    proto = model("(float[n] x) => (float[n] y) {a = Neg(x) [root] b = Sqrt(a) y = Exp(b)}")
    for x, place in (1, "node 'root' (Sqrt)"), (np.nan, "input 'x'"):
        inputs = {"x": np.float32([x])}
        result = onnxsmith.verify(proto, "onnxruntime", target="reference", inputs=inputs)
        assert result.trials[0].ok
        assert result.first_nan.startswith(place)


@pytest.mark.parametrize("against", ["reference", "onnxruntime"])
def test_what_follows_a_draw_is_compared_on_the_same_numbers(against):
    graph = """(float[n,3] x) => (float[n,3] y) {
        [noise] a = RandomNormalLike<scale = 2.0>(x)
        b = RandomUniform<shape = [3], low = 1.0, high = 4.0>()
        p = Sigmoid(x)
        c = Bernoulli(p)
        y = Sum(a, b, c)
    }"""
    result = onnxsmith.verify(model(graph), against)
    assert result, result
    assert (result.fixed_draws, result.random) == (["noise", "b", "c"], [])


@pytest.mark.parametrize(("scale", "after", "ok"), [(2, "Neg", 1), (3, "Neg", 0), (2, "Abs", 0)])
def test_two_random_models_get_the_same_draws(scale, after, ok):
    graph = "(float[n] x) => (float[n] y) {r = RandomNormalLike<scale = %d.0>(x) y = %s(r)}"
    result = onnxsmith.verify(model(graph % (2, "Neg")), model(graph % (scale, after)))
    assert result.ok == ok
    assert not result.unchecked


QUANTISED = """(float[n,64] x) => (float[n,64] y) {
    a = MatMul(x, w)  p = QuantizeLinear(a, step)  b = DequantizeLinear(p, step)
    c = MatMul(b, w)  q = QuantizeLinear(c, step)  d = DequantizeLinear(q, step)
    y = Mul(d, one)
}"""


@pytest.mark.parametrize(("error", "ok"), [(0, True), (0.2, False)])
def test_quantised_values_may_fall_either_way_but_hide_no_fault(error, ok, monkeypatch):
    def product(a, b):  # Off by rounding, as in another order of summing.
        return a @ b * (1 + 2.0**-21)

    monkeypatch.setitem(DEFINITIONS, ("", "MatMul"), Definition("", "MatMul", product))
    monkeypatch.setitem(
        DEFINITIONS, ("", "Mul"), Definition("", "Mul", lambda a, b: a * (b + error))
    )
    proto = model(QUANTISED, w=normal(64, 64) / 8, step=np.float32(0.02), one=np.float32(1))
    result = onnxsmith.verify(
        proto, "onnxruntime", target="reference", inputs={"x": normal(4000, 64)}
    )
    assert result.ok == ok
    assert ("rounding inside" in str(result)) == ok


@pytest.mark.parametrize(("switch", "test"), [("bool", "Identity(s)"), ("int64", "Equal(s, rate)")])
@pytest.mark.parametrize("wrong", ["a = Neg", "b = Abs"])
def test_each_branch_that_an_input_picks_is_tried(switch, test, wrong):
    graph = f"""(float[8] x, {switch} s) => (float[8] y) {{
        c = {test}
        y = If(c) <then_branch = t () => (a) {{a = Neg(x)}},
                   else_branch = e () => (b) {{b = Abs(x)}}>
    }}"""
    pair = (
        model(x, rate=np.int64(16000)) for x in (graph, graph.replace(wrong, wrong[:4] + "Sin"))
    )
    assert not onnxsmith.verify(*pair, target="reference").ok


@pytest.mark.parametrize(("error", "ok"), [(2.0**-20, True), (2.0**-12, False)])
def test_a_model_of_tokens_may_magnify_rounding_but_no_more(error, ok, monkeypatch):
    def product(a, b):
        return a @ b * (1 + error)

    monkeypatch.setitem(DEFINITIONS, ("", "MatMul"), Definition("", "MatMul", product))
    graph = "(int64[50] ids) => (y) {e = Gather(table, ids) p = MatMul(e, w) y = Sub(p, offset)}"
    offset = np.float32([0, 999.99] * 32)  # Every other result cancels, nearly.
    weights = {"table": np.ones((9, 1), "f"), "w": 1000 + normal(1, 64) / 100, "offset": offset}
    result = onnxsmith.verify(model(graph, **weights), "onnxruntime", target="reference")
    assert result.ok == ok
    assert ("rounding inside" in str(result)) == ok


def test_other_random_outputs_are_left_out_and_reported():
    proto = model("""(float[n,9] x) => (float[n,9] y, int32[n,9] r) {
        y = Neg(x)
        r = Multinomial<sample_size = 9>(x)
    }""")
    result = onnxsmith.verify(proto, "onnxruntime", target="reference")
    assert result.ok
    assert result.random == ["r"]


def test_the_reference_does_not_judge_itself():
    with pytest.raises(onnxsmith.OnnxsmithError, match="own judge"):
        onnxsmith.verify(model(CHAIN % "Mul", w=W), target="reference")


def test_an_output_that_is_listed_twice():
    proto = model("(float[n] x) => (float[n] y, float[n] y) {y = Neg(x)}")
    assert onnxsmith.verify(proto, "onnxruntime", target="reference")


def test_a_sequence_as_a_fixed_value():
    proto = model("(seq(float[4]) s) => (float[?] y) {y = ConcatFromSequence<axis=0>(s)}")
    assert onnxsmith.verify(proto, "onnxruntime", target="reference", values={"s": [W, W]})


DETECTOR = """(float[1,4,50] b, float[1,%d,50] s) => (y) {
    unit = Sigmoid(b) boxes = Mul(unit, pixels) p = Sigmoid(s) scores = Mul(p, gain)
    y = Concat<axis=1>(boxes, scores)
}"""
ML = {"ai.onnx.ml": 3}


def between(first, second, **options):
    return onnxsmith.verify(first, second, target="reference", **options)


@pytest.mark.parametrize(("classes", "gain"), [(80, 1), (1, 1), (1, 0.002)])
def test_boxes_do_not_excuse_scores(classes, gain):
    right, halved = (
        model(DETECTOR % classes, pixels=np.float32(640), gain=np.float32(x))
        for x in (gain, gain / 2)
    )
    assert between(right, "onnxruntime")
    assert "'scores'" in between(right, halved).divergence


@pytest.mark.parametrize("allowed", [2, 99])
def test_masked_logits_do_not_excuse_the_others(allowed):
    text = "(float[1,100] x) => (y) {logits = %s(x) y = Where(allowed, logits, low)}"
    mask = {"allowed": np.arange(100) < allowed, "low": np.float32(-1e9)}
    assert not between(model(text % "Neg", **mask), model(text % "Exp", **mask))


def test_an_output_that_is_tiny_throughout_is_judged():
    text = "(float[n] x) => (y) {y = Mul(x, k)}"
    assert not between(model(text, k=np.float32(1e-9)), model(text, k=np.float32(2e-9)))


def test_what_is_mostly_rounding_error_is_not_held_against_a_model():
    text = """(float[9,9] x) => (y) {
        a = Mul(x, k) b = Div(a, k) rest = Sub(%s, x) y = Concat<axis=0>(rest, rest, x)}"""
    assert between(model(text % "x", k=np.float32(3.3)), model(text % "b", k=np.float32(3.3)))


@pytest.mark.parametrize(
    "body",
    [
        "l = Log(x) total = ReduceSum(l) a = Mul(x, k) y = Add(a, total)",
        "keep = Greater(x, least) a = Mul(x, k) y = Compress(a, keep)",
        "a = Sub(x, least) b = Relu(a) y = Mul(b, k)",
    ],
)
def test_inputs_are_drawn_until_the_outputs_show_something(body):
    first, second = (
        model(f"(float[64] x) => (y) {{{body}}}", k=np.float32(k), least=np.float32(50))
        for k in (1, 2)
    )
    assert between(first, first)
    assert between(first, second).divergence


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("a = Exp(x) b = Neg(a) c = Sub(b, one) y = Sqrt(c)", "output 'y'"),
        ("keep = IsNaN(x) y = Compress(x, keep)", "output 'y'"),
        ("a = Flatten<axis = 0>(x) y = Multinomial<sample_size = 30>(a)", "random"),
        (
            "a = Sin(x) y = ai.onnx.ml.OneHotEncoder<cats_int64s=[7]>(b) b = Cast<to=7>(a)",
            "category of the OneHotEncoder",
        ),
    ],
)
def test_agreement_on_nothing_is_not_ok(body, reason):
    proto = model(f"(float[n] x) => (y) {{{body}}}", domains=ML, one=np.float32(1))
    result = between(proto, "onnxruntime")
    assert not result.ok
    assert reason in result.unchecked
    assert "Not checked" in str(result)


def test_an_output_may_be_constant_or_empty_by_design():
    text = "(float[4] x) => (a, b) {a = IsNaN(x) b = Slice(x, zero, zero)}"
    assert between(model(text, zero=[0]), "onnxruntime")


@pytest.mark.parametrize("rows", ["n", "1"])
@pytest.mark.parametrize(
    ("type", "attribute", "keys"),
    [
        ("string", "cats_strings", [f'"town {n}"' for n in range(6)]),
        ("int64", "cats_int64s", [str(n) for n in range(1990, 1996)]),
    ],
)
def test_every_category_is_reached(rows, type, attribute, keys):
    text = f"({type}[{rows},1] x) => (y) {{y = ai.onnx.ml.OneHotEncoder<{attribute}=[%s]>(x)}}"
    swapped = [*keys[:-2], keys[-1], keys[-2]]
    first, second = (model(text % ",".join(x), domains=ML) for x in (keys, swapped))
    assert between(first, first)
    assert between(first, second).divergence


def test_each_column_gets_its_own_categories():
    text = """(string[n,2] x) => (y) {
        a = Gather<axis=1>(x, left) b = Gather<axis=1>(x, right)
        p = ai.onnx.ml.OneHotEncoder<cats_strings=["Oslo", "Rome"], zeros=0>(a)
        q = ai.onnx.ml.OneHotEncoder<cats_strings=["red", "blue"], zeros=0>(b)
        y = Concat<axis=1>(p, q)}"""
    assert between(model(text, domains=ML, left=[0], right=[1]), "onnxruntime")


def test_a_map_holds_the_vocabulary():
    text = (
        "(map(string, float) x) => (y) {y = ai.onnx.ml.DictVectorizer<string_vocabulary=[%s]>(x)}"
    )
    first, second = (model(text % words, domains=ML) for words in ('"u", "v"', '"v", "u"'))
    assert between(first, first)
    assert between(first, second).divergence


def test_a_tree_is_tried_on_both_sides_of_its_splits():
    text = """(float[n,2] x) => (y) {y = ai.onnx.ml.TreeEnsembleRegressor<
        n_targets=1, nodes_treeids=[0,0,0,0,0], nodes_nodeids=[0,1,2,3,4],
        nodes_featureids=[0,0,1,0,0], nodes_values=[0.0,0.0,50000.0,0.0,0.0],
        nodes_modes=["BRANCH_LEQ","LEAF","BRANCH_LEQ","LEAF","LEAF"],
        nodes_truenodeids=[1,0,3,0,0], nodes_falsenodeids=[2,0,4,0,0], target_ids=[0,0,0],
        target_treeids=[0,0,0], target_nodeids=[1,3,4], target_weights=[1.0,2.0,%f]>(x)}"""
    first, second = (model(text % leaf, domains=ML) for leaf in (3, 4))
    assert between(first, "onnxruntime")
    assert between(first, second).divergence


def test_the_zeros_of_a_spectrum_may_hold_rounding_error():
    proto = model("(float[1,16,16,1] x) => (y) {y = DFT<axis=2>(x)}", opset=19)
    assert between(proto, "onnxruntime")


def test_corners_that_cancel_do_not_excuse_low_scores():
    text = """(float[2,2000] c, float[2,2000] w, float[8,2000] s) => (y) {
        centre = Mul(c, pixels) half = Mul(w, pixels) corner = Sub(centre, half)
        p = Sigmoid(s) scores = Mul(p, gain) y = Concat<axis=0>(corner, scores)}"""
    right, halved = (model(text, pixels=np.float32(640), gain=np.float32(x)) for x in (2e-3, 1e-3))
    assert between(right, "onnxruntime")
    assert not between(right, halved)
