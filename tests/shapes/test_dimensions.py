"""Symbolic dimensions against plain integer arithmetic, on seeded random formulas."""

import itertools
import operator
import random
from fractions import Fraction

import pytest

from onnxsmith import shapes
from onnxsmith.shapes import symbol
from onnxsmith.targets.c.sizes import Sizes

#: `k` is a number read from data, which may be negative.
SYMBOLS = {"a": symbol("a"), "b": symbol("b", 0, 9), "k": symbol("k", -7, 7)}
SIZES = [
    dict(zip(SYMBOLS, values))
    for values in itertools.product([0, 1, 2, 5, 64], [0, 1, 3, 9], [-7, -1, 0, 2])
]
COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
#: Each operation on dimensions, and the same on integers.
OPERATIONS = [
    *((op, op) for op in (operator.add, operator.sub, operator.mul) * 2),
    (operator.floordiv, operator.floordiv),
    (operator.mod, operator.mod),
    (shapes.minimum, min),
    (shapes.maximum, max),
    (shapes.ceil_div, lambda a, b: -(-a // b)),
    (shapes.trunc_div, lambda a, b: int(Fraction(a, b))),
    (lambda a, b: shapes.indicator(shapes.lt(a, b)), lambda a, b: int(a < b)),
    (lambda a, b: shapes.choose(shapes.eq(a, 1), b, a), lambda a, b: b if a == 1 else a),
]


def formula(rng, depth):
    """A dimension, and its true value at each of SIZES; None where it divides by zero."""
    if depth == 0 or rng.random() < 0.15:
        if rng.random() < 0.4:
            number = rng.choice([-3, -1, 1, 2, 2, 3, 4, 6])
            return number, [number] * len(SIZES)
        name = rng.choice("aabbk")
        return SYMBOLS[name], [sizes[name] for sizes in SIZES]
    (left, lefts), (right, rights) = formula(rng, depth - 1), formula(rng, depth - 1)
    symbolic, plain = rng.choice(OPERATIONS)

    def apply(a, b):
        try:
            return None if None in (a, b) else plain(a, b)
        except ZeroDivisionError:
            return None

    values = list(map(apply, lefts, rights))
    return (symbolic(left, right), values) if any(values) else (left, lefts)


def defined(values):
    return [(sizes, value) for sizes, value in zip(SIZES, values) if value is not None]


@pytest.fixture(scope="module")
def formulas():
    rng = random.Random(0)
    return [formula(rng, 3) for _ in range(400)]


def test_simplification_keeps_the_value(formulas):
    for dim, values in formulas:
        for sizes, value in defined(values):
            assert shapes.evaluate(dim, sizes) == value, (dim, sizes)


def test_the_printed_form_is_python(formulas):
    for dim, values in formulas:
        code = compile(shapes.format_dim(dim), "<dim>", "eval")
        for sizes, value in defined(values):
            assert eval(code, {}, sizes) == value, (dim, sizes)


def test_the_c_form_has_the_same_value(formulas):
    helpers = {"size_min": min, "size_max": max, "size_div": operator.floordiv}
    helpers |= {"SMITH_TRY": bool, "smith_check_size": min, "context": 0}
    for dim, values in formulas[:100]:
        writer = Sizes()
        result = f"result = {writer.formula(dim)}"
        program = "\n".join([*writer.preparation(), result]).replace("n->", "")
        assert "//" not in program
        for sizes, value in defined(values)[::7]:
            scope = {writer.variable(name)[3:]: size for name, size in sizes.items()}
            exec(program, helpers, scope)
            assert scope["result"] == value, (program, sizes)


def test_bounds_hold(formulas):
    for dim, values in formulas:
        low, high = shapes.bounds(dim)
        assert all(low <= value <= high for _, value in defined(values)), dim


def test_substitution_keeps_the_value(formulas):
    for dim, values in formulas[:150]:
        for sizes, value in defined(values)[::13]:
            half = shapes.substitute(dim, {"a": sizes["a"]})
            assert shapes.substitute(half, sizes) == value, (dim, sizes)


@pytest.mark.parametrize("name", COMPARISONS)
def test_what_is_proved_is_true(formulas, name):
    for (a, lefts), (b, rights) in itertools.pairwise(formulas[:200]):
        condition = getattr(shapes, name)(a, b)
        outcomes = {COMPARISONS[name](*pair) for pair in zip(lefts, rights) if None not in pair}
        assert condition.holds is None or outcomes <= {condition.holds}, condition


def test_equal_polynomials_are_one_value():
    a, b = SYMBOLS["a"], SYMBOLS["b"]
    assert {(a + b) * (a - b)} == {a * a - b * b}
    assert (a + 1) - a == 1
    assert shapes.exact_div(12 * a * b + 6 * a, 2 * b + 1) == 6 * a
    assert shapes.exact_div(a + 1, b) is None
    assert ((a + 1) // 2 + 1) // 2 == (a + 3) // 4


def test_unknown_is_neither_true_nor_false():
    a, b = SYMBOLS["a"], SYMBOLS["b"]
    assert [shapes.eq(a, other).holds for other in (a, a + 1, b)] == [True, False, None]
    with pytest.raises(TypeError):
        bool(shapes.eq(a, b))


def test_narrowing_keeps_every_valid_size():
    rng = random.Random(1)
    for _ in range(150):
        dim = shapes.substitute(formula(rng, 2)[0], {"b": 3, "k": -1})
        condition = getattr(shapes, rng.choice(list(COMPARISONS)))(dim, rng.randrange(20))
        found = shapes.narrowed({"a": SYMBOLS["a"]}, [condition]).get("a", SYMBOLS["a"])
        low, high = shapes.bounds(found)
        assert all(low <= n <= high for n in range(80) if condition.evaluate({"a": n})), condition


def test_narrowing_shortens_formulas():
    a = SYMBOLS["a"]
    ranges = shapes.narrowed({"a": a}, [shapes.le(a, 512), shapes.ge(2 * a - 1, 0)])
    assert shapes.bounds(ranges["a"]) == (1, 512)
    assert str(shapes.substitute(shapes.minimum(shapes.maximum(a, 1), 512), ranges)) == "a"
