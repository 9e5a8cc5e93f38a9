import pytest

import onnxsmith
from tests.support.models import assert_same
from tests.support.random_graphs import random_model


@pytest.mark.parametrize("seed", range(30))
def test_random_models_agree_with_the_reference_target(export, seed):
    proto, feeds = random_model(seed)
    result, reference = export(proto), onnxsmith.compile(proto, target="reference")
    for inputs in feeds:
        assert_same(result.run(inputs), reference.run(inputs), atol=1e-4)
