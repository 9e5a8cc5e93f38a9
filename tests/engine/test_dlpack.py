import numpy as np
import pytest
import torch

import onnxsmith
from tests.support.models import assert_same, model


class Foreign:
    """Offers the protocol and nothing else."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


class Unversioned(Foreign):
    def __init__(self, tensor):
        super().__init__(tensor)
        self.__dlpack__ = lambda stream=None: tensor.__dlpack__()


def widen(type, x):
    proto = model(f"({type}[n,m] x) => (y) {{y = Cast<to=1>(x)}}", opset=24)
    return onnxsmith.compile(proto, "reference").run({"x": x})[0]


@pytest.mark.parametrize("wrap", [Foreign, Unversioned, lambda x: x])
@pytest.mark.parametrize(
    "name",
    ["bfloat16", *(f"float8_{x}" for x in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"))],
)
def test_narrow_floats(name, wrap):
    x = torch.tensor([[0.5, 1, 2], [4, 8, 16]]).to(getattr(torch, name)).T
    type = name.replace("_", "").replace("fnu", "" if "e8" in name else "fnu")
    assert_same(widen(type, wrap(x)), x.float().numpy())


def test_lazy_zeros_are_zeros_and_no_other_memory():
    x = torch.ones(3, 4, requires_grad=True)
    (zeros,) = torch.autograd.grad(torch.sgn(x).sum(), x)
    assert_same(widen("float", zeros), np.zeros((3, 4), np.float32))
    with pytest.raises(onnxsmith.OnnxsmithError, match="'x' cannot be read"):
        widen("float", Foreign(zeros))
