"""Every one of the standard's own node tests on both targets, through `onnxsmith.backend`."""

import pytest

import onnxsmith
from tests.support.batches import batches
from tests.support.standard import node_cases, stays_in_python


@pytest.mark.parametrize("name", node_cases())
def test_reference(name):
    case = node_cases()[name]
    prepared = onnxsmith.backend.prepare(case.model, target="reference")
    for feeds, outputs in case.runs:
        case.assert_outputs(prepared.run(feeds), outputs)


@pytest.mark.parametrize("batch", batches(node_cases().values()), ids=str)
def test_cpu(batch):
    prepared = onnxsmith.backend.prepare(batch.model(), target="cpu")
    batch.check(prepared.run)
    assert not prepared.compiled.interpreted or stays_in_python(batch.cases[0])
