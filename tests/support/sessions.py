"""The models that the tests of onnxruntime's interface share."""

import numpy as np
import onnx
import onnxruntime

from tests.support.models import model, normal

X, BIAS = normal(2, 4), normal(4)
FEEDS = {"x": X, "ids": np.arange(3)}

_proto = model(
    """(float[batch,4] x, int64[?] ids, float[4] bias) => (float[batch,4] y, int64[?] negated)
    {[add] y = Add(x, bias) [negate] negated = Neg(ids)}""",
    bias=BIAS,
)
_proto.producer_name, _proto.doc_string, _proto.model_version = "maker", "Adds.", 3
onnx.helper.set_model_props(_proto, {"labels": "a\nb"})
MODEL = _proto.SerializeToString()
WEIGHTED = model(
    "(float[batch,4] x) => (float[batch,4] y) {y = Add(x, w)}", w=BIAS
).SerializeToString()
ENDLESS = model("""(float x, bool go) => (float y) {
    y = Loop<body = step(int64 i, bool on, float a) => (bool again, float b) {
        again = Identity(on)  b = Cos(a)
    }>("", go, x)
}""").SerializeToString()


def write_adapter(folder, **arrays):
    adapter, path = onnxruntime.AdapterFormat(), str(folder / "tuned.onnx_adapter")
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(x) for name, x in arrays.items()}
    adapter.set_parameters(values)
    adapter.export_adapter(path)
    return path
