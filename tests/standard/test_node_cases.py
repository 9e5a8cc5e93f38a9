"""The standard's own node tests, through `onnxsmith.backend`.

All of them run on cpu with `ONNXSMITH_TEST_SAMPLE=all pytest tests/standard`.
"""

import pytest

import onnxsmith
from tests.support.standard import node_cases, sample, stays_in_python


def check(case, target):
    prepared = onnxsmith.backend.prepare(case.model, target=target)
    for feeds, outputs in case.runs:
        case.assert_outputs(prepared.run(feeds), outputs)
    return prepared.compiled


@pytest.mark.parametrize("name", node_cases())
def test_reference(name):
    check(node_cases()[name], "reference")


@pytest.mark.parametrize("name", sample(node_cases(), one_in=50))
def test_cpu(name):
    case = node_cases()[name]
    assert not check(case, "cpu").interpreted or stays_in_python(case)
