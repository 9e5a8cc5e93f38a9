from functools import partial

import pytest

from tests.support.layers import Layer


@pytest.fixture(params=["reference", "cpu"])
def layer(request):
    """Builds a node of the com.microsoft domain, on each target."""
    build = partial(Layer, target=request.param)
    return lambda op, *inputs, **options: build(f"com.microsoft.{op}", *inputs, **options)
