"""A keyword of the wrong kind is an error that names it, in every verb."""

from functools import partial

import pytest

import onnxsmith
from tests.support.models import model, normal

MODEL = model("(float[n] x) => (float[n] y) {inner = Neg(x) y = Relu(inner)}")
CONVERT = partial(onnxsmith.convert, opset=13)
EXPORT = partial(onnxsmith.export, folder="unused", to="torch")


@pytest.mark.parametrize(
    ("verb", "keyword", "value"),
    [
        (onnxsmith.simplify, "dims", [1]),
        (onnxsmith.simplify, "inputs", 3),
        (onnxsmith.simplify, "output", 3),
        (onnxsmith.infer_shapes, "shapes", [1, 2]),
        (onnxsmith.inspect, "values", ["x"]),
        (onnxsmith.verify, "inputs", [normal(2)]),
        (onnxsmith.verify, "seed", -1),
        (onnxsmith.verify, "tolerance", "1e-3"),
        (CONVERT, "without", [["Erf"]]),
        (EXPORT, "outputs", 3),
        (EXPORT, "folder", None),
    ],
)
def test_a_keyword_of_the_wrong_kind(verb, keyword, value):
    with pytest.raises(onnxsmith.OnnxsmithError, match=keyword):
        verb(MODEL, **{keyword: value})


def test_one_name_counts_as_a_list():
    assert [x["name"] for x in onnxsmith.inspect(MODEL, outputs="inner")["outputs"]] == ["inner"]


def test_a_sequence_cannot_become_an_initializer():
    proto = model("(seq(float[2]) s) => (float[?] y) {y = ConcatFromSequence<axis=0>(s)}")
    with pytest.raises(onnxsmith.OnnxsmithError, match="'s' is no tensor"):
        onnxsmith.simplify(proto, values={"s": [normal(2)]})
