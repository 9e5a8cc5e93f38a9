"""Every operator serves all sizes of its inputs from one build."""

import onnx
import pytest

from onnxsmith.engine.preparing import prepare
from tests.support.batches import batches
from tests.support.symbolic import operators, symbolic_cases
from tests.support.symbolic_seeds import SIZELESS

OPERATORS = [operator for operator in operators() if operator not in SIZELESS]
SHARES = [OPERATORS[start : start + 30] for start in range(0, len(OPERATORS), 30)]


def count_builds(variants):
    """Each variant that can run is one trace, and on cpu one run of the C compiler."""
    return sum(variant.run is not None for variant in variants.loaded())


def test_no_operator_is_left_out():
    standard = {schema.name for schema in onnx.defs.get_all_schemas()}
    assert standard - SIZELESS - {"Gradient"} == set(OPERATORS)


@pytest.mark.parametrize("operator", OPERATORS)
def test_reference(operator):
    assert symbolic_cases(operator)
    for case in symbolic_cases(operator):
        variants = prepare(case.model, "reference")
        for feeds, outputs in case.runs:
            case.assert_outputs(variants.run(feeds), outputs)
        assert count_builds(variants) == 1


@pytest.mark.parametrize("share", SHARES, ids=lambda share: f"{share[0]}-{share[-1]}")
def test_cpu(share):
    for batch in batches(case for operator in share for case in symbolic_cases(operator)):
        variants = prepare(batch.model(), "cpu")
        batch.check(variants.run)
        assert count_builds(variants) == 1
