import numpy as np
import pytest

from onnxsmith.engine import segments
from onnxsmith.engine.preparing import prepare
from onnxsmith.engine.tracing import interpreter
from onnxsmith.errors import InputError
from tests.support.models import assert_same, check, model, normal, run_onnxruntime

# Its sizes are formulas, come from data, and are needed far from where they are known.
TANGLE = model(
    """(float[n,4] x, int64[1] count) => (y, z, w, x) {
        twice = Concat<axis = 0>(x, x)
        positive = Greater(twice, zero)
        places = NonZero(positive)
        top, order = TopK(twice, count)
        product = MatMul(twice, w)
        size = Shape(places)
        ones = ConstantOfShape<value = float[1] {1}>(size)
        total = ReduceSum<keepdims = 0>(product)
        y = Mul(ones, total)
        z = Softmax(top)
    }""",
    zero=np.float32(0),
    w=normal(4, 5),
)


@pytest.mark.parametrize("seed", range(20))
def test_any_cut_computes_the_same(seed):
    graph = prepare(TANGLE, "reference").first.graph
    coins = dict(zip(graph.nodes, np.random.default_rng(seed).random(len(graph.nodes)) < 0.6))
    pieces = segments.cut(graph, lambda node: bool(coins[node]))
    run = segments.chain(graph, pieces, [interpreter(piece.graph) for piece in pieces])
    for rows, count in (3, 2), (1, 4):
        feeds = {"x": normal(rows, 4), "count": np.array([count])}
        assert_same(run(list(feeds.values())), run_onnxruntime(TANGLE, feeds))
    with pytest.raises(InputError, match="TopK"):
        run([normal(3, 4), np.array([5])])


def test_strings_run_between_native_segments_and_are_reported():
    proto = model(
        """(int64[n] x, string[n] suffix) => (string[?] text, float[?] y) {
            doubled = Add(x, x)
            both = Concat<axis = 0>(doubled, x)
            [spell] digits = Cast<to = 8>(both)
            [repeat] suffixes = Concat<axis = 0>(suffix, suffix)
            [join] text = StringConcat(digits, suffixes)
            [read] numbers = Cast<to = 1>(text)
            y = Sqrt(numbers)
        }"""
    )
    feeds = [{"x": np.arange(n), "suffix": np.array([".5"] * n, object)} for n in (3, 1)]
    compiled = check(proto, *feeds, target="cpu")
    named = {entry.split("'")[1] for entry in compiled.interpreted}
    assert named == {"spell", "repeat", "join", "read"}
    with pytest.raises(InputError, match="'suffix' must hold strings, not dict"):
        compiled.run({"x": np.arange(1), "suffix": np.array([{}], object)})
