"""Every operator serves all sizes of its inputs from one build."""

import onnx
import pytest

from onnxsmith.tools.compile import prepare
from tests.support.standard import sample
from tests.support.symbolic import operators, symbolic_cases
from tests.support.symbolic_seeds import SIZELESS

OPERATORS = [operator for operator in operators() if operator not in SIZELESS]


def check(case, target):
    variants = prepare(case.model, target)
    for feeds, outputs in case.runs:
        case.assert_outputs(variants.run(feeds), outputs)
    # Each stage that can run is one trace, and on cpu one run of the C compiler.
    assert sum(stage.run is not None for stage in variants.stages()) == 1


def test_no_operator_is_left_out():
    standard = {schema.name for schema in onnx.defs.get_all_schemas()}
    assert standard - SIZELESS - {"Gradient"} == set(OPERATORS)


@pytest.mark.parametrize("operator", OPERATORS)
def test_reference(operator):
    assert symbolic_cases(operator)
    for case in symbolic_cases(operator):
        check(case, "reference")


@pytest.mark.parametrize("operator", sample(OPERATORS, one_in=14))
def test_cpu(operator):
    for case in symbolic_cases(operator):
        check(case, "cpu")
