"""If, Loop and Scan, against onnxruntime."""

import numpy as np
import pytest

import onnxsmith
from onnxsmith import files
from onnxsmith.errors import InputError, ModelError, UnsupportedError
from onnxsmith.operators import trace_model
from onnxsmith.operators.walk import Walk
from tests.support.models import assert_same, check, model, normal

YES, NO = np.array(True), np.array(False)


def traced(proto, **options):
    return trace_model(files.load(proto), **options)


def primitives(proto):
    return [node.op for node in traced(proto).graph.walk()]


def branching(then, otherwise, inputs="float[n,3] x", output="float y"):
    """Each branch is text that writes `r`."""
    return model(f"""(bool c, {inputs}) => ({output.replace("float ", "float[] ")}) {{
        y = If(c) <then_branch = a () => (r) {{{then}}}, else_branch = b () => (r) {{{otherwise}}}>
    }}""")


def test_branches_read_outer_values_and_differ_in_size():
    proto = branching("r = Concat<axis = 0>(x, x)", "r = Neg(x)")
    check(proto, *({"c": c, "x": normal(n, 3)} for c in (YES, NO) for n in (0, 1, 4)))
    assert "if" in primitives(proto)


def test_a_branch_has_a_size_from_data():
    proto = branching("i = NonZero(x) r = Cast<to = 1>(i)", "r = Identity(x)")
    check(proto, *({"c": c, "x": np.maximum(normal(4, 3), 0)} for c in (YES, NO)))


def test_branches_of_different_rank_are_built_apart():
    proto = branching("r = ReduceSum<keepdims = 0>(x)", "r = Neg(x)")
    check(proto, *({"c": c, "x": normal(2, 3)} for c in (YES, NO, YES)))


def test_a_dead_branch_may_be_ill_typed():
    proto = model("""(float[n,3] x) => (float[n,3] y) <int64[1] axis = {1}, int64[1] one = {1}> {
        width = Shape<start = 1>(x)
        c = Equal(width, one)
        y = If(c) <then_branch = a () => (r) {r = Squeeze(x, axis)},
                   else_branch = b () => (r) {r = Neg(x)}>
    }""")
    x = normal(2, 3)
    assert_same(onnxsmith.compile(proto, target="reference").run({"x": x}), [-x])
    assert "if" not in primitives(proto)


@pytest.mark.parametrize("broken", ["then", "else"])
def test_an_ill_typed_branch_fails_only_when_taken(broken):
    sides = ["[product] r = MatMul(x, x)", "r = Neg(x)"][:: 1 if broken == "then" else -1]
    compiled = onnxsmith.compile(branching(*sides, "float[2,3] x"), target="reference")
    x, taken = normal(2, 3), np.array(broken == "then")
    assert_same(compiled.run({"c": np.array(not taken), "x": x}), [-x])
    with pytest.raises(InputError, match=r"product.*cannot multiply"):
        compiled.run({"c": taken, "x": x})


def test_a_requirement_of_a_branch_binds_only_there():
    proto = branching("s = Constant<value_ints = [2, 3]>() r = Reshape(x, s)", "r = Neg(x)")
    compiled = check(proto, {"c": NO, "x": normal(5, 3)}, {"c": YES, "x": normal(2, 3)})
    with pytest.raises(InputError, match="reshape"):
        compiled.run({"c": YES, "x": normal(5, 3)})


def test_branches_give_sequences_of_different_lengths():
    then, otherwise = "t = Transpose(x) r = SequenceConstruct(x, t)", "r = SequenceEmpty()"
    proto = branching(then, otherwise, output="seq(float[]) y")
    check(proto, *({"c": c, "x": normal(2, 3)} for c in (YES, NO)))


def test_branches_must_agree_in_type():
    with pytest.raises(ModelError, match=r"both float32.* and int64"):
        traced(branching("r = Neg(x)", "r = Cast<to = 7>(x)"))


def looping(body, node="m, c, x", outputs="float[] y, float[] all"):
    """The body reads `i` and `v`, and writes `go`, `w` and `each`."""
    return model(f"""(int64 m, bool c, float[n] x) => ({outputs}) {{
        y, all = Loop({node}) <body = b (int64 i, bool on, float[] v) => (go, w, each) {{{body}}}>
    }}""")


def loop_feeds(counts=(1, 4), flags=(YES,)):
    return [{"m": np.array(m), "c": c, "x": normal(3)} for m in counts for c in flags]


def test_a_loop_carries_a_growing_value():
    proto = looping(
        "go = Identity(on) w = Concat<axis = 0>(v, x) each = ReduceSum<keepdims = 0>(w)"
    )
    check(proto, *loop_feeds((0, 1, 4, -2), (YES, NO)))
    assert primitives(proto).count("loop") == 1


@pytest.mark.parametrize("node", ["m, c, x", '"", c, x', 'm, "", x'])
def test_a_loop_stops_when_its_body_says(node):
    body = "two = Constant<value_int = 2>() go = Less(i, two) w = Add(v, x) each = Neg(w)"
    check(looping(body, node), *loop_feeds((1, 9)))


def test_sizes_in_a_loop_follow_its_counter():
    body = """go = Identity(on) zero = Constant<value_int = 0>() one = Constant<value_int = 1>()
        steps = Range(zero, i, one) w = Cast<to = 1>(steps) each = ReduceSum(v)"""
    check(looping(body), *loop_feeds())


def test_a_loop_whose_rank_grows_is_unrolled():
    body = """go = Identity(on) a = Constant<value_ints = [0]>() w = Unsqueeze(v, a)
        each = ReduceSum<keepdims = 0>(v)"""
    compiled, x = onnxsmith.compile(looping(body), target="reference"), normal(3)
    for count in 0, 1, 3:
        want = [x.reshape([1] * count + [3]), np.full(count, x.sum())]
        assert_same(compiled.run({"m": np.array(count), "c": YES, "x": x}), want)


def test_a_stacked_output_must_keep_its_shape():
    proto = looping("go = Identity(on) w = Concat<axis = 0>(v, x) each = Neg(w)")
    with pytest.raises(InputError, match="changes its shape"):
        onnxsmith.compile(proto, target="reference").run(loop_feeds()[1])


def test_a_rank_that_changes_until_data_says_is_refused():
    body = """a = Constant<value_ints = [0]>() w = Unsqueeze(v, a) each = ReduceSum<keepdims=0>(v)
        noise = RandomUniform<shape = [1]>() go = Less(noise, each)"""
    with pytest.raises(UnsupportedError, match="depends on data"):
        traced(looping(body, '"", "", x'))


def test_loops_and_branches_nest():
    inner = """w = Loop(i, on, v) <body = inner (int64 j, bool still, float[] u) => (again, t) {
        again = Identity(still) odd = Cast<to = 9>(j)
        t = If(odd) <then_branch = p () => (r) {r = Concat<axis = 0>(u, x)},
                     else_branch = q () => (r) {r = Neg(u)}> }>"""
    check(
        looping(f"go = Identity(on) {inner} each = ReduceSum<keepdims = 0>(w)"),
        *loop_feeds((0, 2, 5)),
    )


def test_a_loop_collects_a_sequence():
    proto = model("""(int64 m, float[n,2] x) => (seq(float[]) list, float[] joined) {
        empty = SequenceEmpty()
        last, list = Loop(m, "", x, empty) <body = b (int64 i, bool on, float[] v, seq(float[]) s)
                => (go, w, t) {
            go = Identity(on) w = Concat<axis = 1>(v, x) t = SequenceInsert(s, w) }>
        joined = ConcatFromSequence<axis = 1>(list)
    }""")
    check(proto, *({"m": np.array(m), "x": normal(n, 2)} for m in (1, 3) for n in (0, 1, 3)))


@pytest.mark.parametrize(
    "settings",
    [
        "",
        ", scan_input_directions = [1, 0], scan_output_directions = [1]",
        ", scan_input_axes = [-1, 1], scan_output_axes = [-1]",
    ],
)
def test_scan(settings):
    proto = model(f"""(float[n] start, float[n,n] a, float[n,n] b) => (float[n] end, float[] all) {{
        end, all = Scan(start, a, b) <num_scan_inputs = 2{settings},
            body = g (float[] s, float[] p, float[] q) => (t, each) {{
                product = Mul(s, p) t = Add(product, q) each = Sub(t, start) }}>
    }}""")
    sizes = 1, 4
    check(
        proto, *({"start": normal(n), "a": normal(n, n), "b": normal(n, n, seed=1)} for n in sizes)
    )


@pytest.mark.parametrize("direction", [0, 1])
def test_scan_8_stops_each_item_at_its_length(direction):
    graph = f"""(int64[b] lengths, float[b,2] start, float[b,t,2] x)
            => (float[] end, float[] all) {{
        end, all = Scan(lengths, start, x) <num_scan_inputs = 1, directions = [{direction}],
            body = g (float[2] s, float[2] p) => (float[2] u, float[2] each) {{
                u = Add(s, p) each = Neg(u) }}>
    }}"""
    feeds = {"lengths": np.array([4, 1, 3]), "start": normal(3, 2), "x": normal(3, 4, 2)}
    check(model(graph, opset=8), feeds)


def counting(body, inputs="float[n,3] x"):
    """A loop over the rows of `x`. The body reads the vectors `at` and `after`, and writes `r`."""
    graph = f"""({inputs}) => (y) {{
        n = Shape<end = 1>(x)
        y = Loop(n, "") <body = b (int64 i, bool on) => (go, r) {{
            go = Identity(on) at = Unsqueeze(i, zero) after = Add(at, one) {body}}}>}}"""
    return model(graph, zero=[0], one=[1], three=[3])


def test_a_slice_at_the_counter_has_length_1():
    proto = counting("s = Slice(x, at, after) r = Squeeze(s)")
    assert traced(proto).outputs[0].shape == ("n", 3)
    check(proto, {"x": normal(1, 3)}, {"x": normal(4, 3)})


def test_a_slice_at_the_counter_of_another_tensor_is_still_clamped():
    proto = counting("s = Slice(z, at, after) r = ReduceSum(s)", "float[n,3] x, float[m] z")
    check(proto, {"x": normal(4, 3), "z": normal(2)})


def test_a_slice_of_another_tensor_may_serve_as_a_size():
    body = """k = Slice(z, at, after) shape = Concat<axis = 0>(k, three)
        e = Expand(one, shape) r = ReduceSum<keepdims = 0>(e)"""
    proto = counting(body, "float[n,3] x, int64[m] z")
    assert "loop" in primitives(proto)
    check(proto, {"x": normal(3, 3), "z": np.array([4, 2])})


def test_the_pieces_of_an_even_split_have_its_size():
    body = """ones = ConstantOfShape<value = int64[1] {1}>(n) rows = SplitToSequence(x, ones)
        r = SequenceAt(rows, i)"""
    proto = counting(body)
    assert traced(proto).outputs[0].shape == ("n", 1, 3)
    check(proto, {"x": normal(4, 3)})


def test_a_state_that_the_first_step_broadcasts_has_a_formula():
    graph = """(int64 m, float[a] x, float[b] h) => (y, all) {
        y, all = Loop(m, "", h) <body = b (int64 i, bool on, v) => (go, w, each) {
            go = Identity(on) w = Add(v, x) each = Neg(w)}>}"""
    proto = model(graph)
    assert traced(proto).outputs[1].shape[1] == "max(a, b)*min(a, b, 1)"
    check(proto, *({"m": np.array(m), "x": normal(3), "h": normal(1)} for m in (1, 3)))
    feeds = {"m": np.array(0), "x": normal(3), "h": normal(1)}
    assert_same(onnxsmith.compile(proto, "reference").run(feeds)[0], feeds["h"])


def nodes_traced(proto, monkeypatch):
    calls, trace = [], Walk.trace
    with monkeypatch.context() as patch:
        patch.setattr(Walk, "trace", lambda *arguments: calls.append(0) or trace(*arguments))
        traced(proto)
    return len(calls)


def nested(level, depth, innermost):
    """`level` writes `w{outer}` from the nodes in `{inside}`, which write `w{k}`."""
    text = innermost.format(k=depth)
    for k in range(depth, 0, -1):
        text = level.format(k=k, outer=k - 1, inside=text)
    return model(f"(int64 m, bool c, float[2,3] x, float[n,3] v0) => (w0) {{{text}}}")


GROWING = """w{outer} = Loop(m, "", v{outer}) <body = b{k} (int64 i{k}, bool on{k}, v{k})
    => (go{k}, w{k}) {{go{k} = Identity(on{k}) {inside}}}>"""
ONE_SIDED = """w{outer} = If(c) <then_branch = a{k} () => (w{k}) {{{inside}}},
    else_branch = b{k} () => (z{k}) {{z{k} = MatMul(x, x)}}>"""


@pytest.mark.parametrize(
    ("level", "innermost"),
    [(GROWING, "w{k} = Concat<axis = 0>(v{k}, x)"), (ONE_SIDED, "w{k} = Neg(x)")],
)
def test_nesting_does_not_multiply_the_traces(level, innermost, monkeypatch):
    depth = 12
    assert nodes_traced(nested(level, depth, innermost), monkeypatch) < 2 * depth**2


@pytest.mark.parametrize("level", [GROWING, ONE_SIDED])
def test_a_rank_from_data_inside_a_subgraph_names_the_inner_node(level):
    innermost = """r = RandomUniform<shape = [1]>() axis = Cast<to = 7>(r)
        [culprit] w{k} = Unsqueeze(x, axis)"""
    with pytest.raises(UnsupportedError, match="'culprit'"):
        traced(nested(level, 2, innermost))
