"""A sequence that is split off a tensor and read at constant places."""

import numpy as np
import pytest

from tests.support.converting import check_conversion, op_types
from tests.support.models import model, normal
from tests.support.simplifying import operators, simplified

CONSTANTS = {"zero": 0, "one": 1, "two": 2, "last": -1, "sizes": [2, 0, 3]}


def reading(split, places, length, opset=17):
    reads = " ".join(f"y{i} = SequenceAt(s, {place})" for i, place in enumerate(places))
    rank = "?" if "keepdims=0" in split else "?,?"
    outputs = ", ".join(f"float[{rank}] y{i}" for i in range(len(places)))
    nodes = f"s = SplitToSequence{split} {reads}"
    return model(f"(float[n,{length}] x) => ({outputs}) {{{nodes}}}", opset, **CONSTANTS)


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize(
    ("split", "places", "length", "left"),
    [
        ("<axis=1>(x, sizes)", ["zero", "one", "last"], 5, "Split"),
        ("<axis=-1>(x, two)", ["last", "zero", "two"], 5, "Split Identity"),
        ("<axis=1>(x, two)", ["last"], 5, "Slice"),
        ("<axis=1>(x, two)", ["zero", "two"], "m", "Slice Slice"),
        ("<axis=1>(x)", ["one", "last"], "m", "Slice Slice"),
        ("<axis=1, keepdims=0>(x)", ["one", "last"], "m", "Gather Gather"),
    ],
)
def test_it_folds_away(split, places, length, left, opset):
    proto, feeds = reading(split, places, length, opset), {"x": normal(3, 5)}
    assert operators(simplified(proto, feeds)) == left.split()
    for target in 9, 13:
        assert not any(
            "Sequence" in name for name in op_types(check_conversion(proto, target, feeds))
        )


def test_a_last_piece_of_unknown_size_stays():
    result = simplified(reading("<axis=1>(x, two)", ["last"], "m"), {"x": normal(3, 5)})
    assert operators(result) == ["SplitToSequence", "SequenceAt"]


def test_a_place_that_may_be_overridden_stays():
    nodes = "s = SplitToSequence(x)  y = SequenceAt(s, one)"
    proto = model(f"(float[3] x, int64 one) => (float[1] y) {{{nodes}}}", **CONSTANTS)
    feeds = {"x": normal(3), "one": np.array(2)}
    simplified(proto, feeds)
    check_conversion(proto, 13, feeds)


def test_it_is_counted_and_read_from_branches():
    graph = """(float[5] x, bool c) => (float[2] y, int64 count) {
        s = SplitToSequence(x, two)  count = SequenceLength(s)
        y = If(c) <then_branch = a () => (float[2] t) {t = SequenceAt(s, zero)},
                   else_branch = b () => (float[2] e) {e = SequenceAt(s, one)}>}"""
    feeds = [{"x": normal(5), "c": np.array(c)} for c in (True, False)]
    assert operators(simplified(model(graph, **CONSTANTS), *feeds)) == ["Split", "Constant", "If"]
    check_conversion(model(graph, **CONSTANTS), 10, *feeds)


def test_it_folds_in_a_function():
    text = """(float[n] x) => (float[?] y) {y = local.Second(x)}
        <domain: "local", opset_import: ["": 17]> Second (a) => (b) {
            two = Constant<value_int=2>()  one = Constant<value_int=1>()
            s = SplitToSequence(a, two)  b = SequenceAt(s, one)}"""
    check_conversion(model(text, 17, {"local": 1}), 10, {"x": normal(3)}, {"x": normal(6)})
