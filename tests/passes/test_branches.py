import numpy as np
import pytest

from onnxsmith.passes import optimise
from tests.support.models import model, normal
from tests.support.passes import rewritten, work


@pytest.mark.parametrize("flag", [False, True])
@pytest.mark.parametrize(("reader", "searches"), [("Shape(a)", 0), ("Shape(c)", 1)])
def test_unread_results_of_an_if_are_not_computed(flag, reader, searches):
    proto = model(
        f"""(float[n] x, bool flag) => (float[?] y, int64[?] z) {{
            a, b, c = If(flag) <
                then_branch = t () => (p, q, r) {{p = Neg(x)  q = Exp(x)  r = NonZero(x)}},
                else_branch = e () => (p, q, r) {{p = Concat<axis = 0>(x, x)  q = Sin(x)
                    r = Constant<value = int64[1, 1] {{0}}>()}}>
            y = Abs(a)  z = {reader}
        }}"""
    )
    left = work(rewritten(optimise, proto, x=normal(3), flag=np.array(flag)))
    assert (left["exp"], left["sin"], left["nonzero"]) == (0, 0, searches)
