"""Models to free the sizes of, for operators whose node tests are missing or have no sizes."""

import numpy as np

from tests.support.models import model, normal
from tests.support.standard import Case

#: No input of these has a dimension that may vary.
SIZELESS = {
    *("BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix", "Range", "Constant"),
    *("RandomNormal", "RandomUniform", "CastMap", "DictVectorizer", "DequantizePacked"),
}

_X = normal(3, 2, seed=0)
_FLAGS = np.float32([[0, 1], [1, 1], [1, 0]])
_TREE = """nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [1, 0, 0],
    nodes_modes = ["BRANCH_LT", "LEAF", "LEAF"], nodes_values = [0.0, 0.0, 0.0],
    nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0], {0}_treeids = [0, 0],
    {0}_nodeids = [1, 2], {0}_ids = [0, 0], {0}_weights = [0.25, 0.75]"""
_VECTORS = """kernel_type = "RBF", kernel_params = [0.5, 0.0, 0.0], rho = [0.1],
    support_vectors = [0.0, 1.0, -1.0, 0.5], coefficients = [1.0, -1.0]"""
_SEQUENCE = "minus = Neg(x) s = SequenceConstruct(x, minus) one = Constant <value_int = 1> ()"

#: Operator -> the body of a graph from `x` to `y`, and the input if it is not `_X`.
_BODIES = {
    # The random operators are used in ways that leave nothing to chance.
    "Bernoulli": ("drawn = Bernoulli(x) square = Mul(drawn, drawn) y = Sub(square, drawn)", _FLAGS),
    "RandomNormalLike": "y = RandomNormalLike <mean = 2.0, scale = 1e-9> (x)",
    "RandomUniformLike": "y = RandomUniformLike <low = 2.0, high = 2.000001> (x)",
    "Multinomial": """drawn = Multinomial <dtype = 7> (x) classes = Shape <start = 1> (x)
        valid = Less(drawn, classes) y = Cast <to = 1> (valid)""",
    "ConstantOfShape": "shape = Shape(x) y = ConstantOfShape(shape)",
    "Expand": "flat = Flatten <axis = 2> (x) size = Shape <end = 1> (x) y = Expand(flat, size)",
    "AffineGrid": (
        """batch = Shape <end = 1> (x) rest = Constant <value_ints = [1, 4, 5]> ()
        size = Concat <axis = 0> (batch, rest) y = AffineGrid(x, size)""",
        normal(4, 2, 3, seed=0),
    ),
    "MaxRoiPool": (
        """rois = Constant <value = float[1, 5] {0, 0, 0, 3, 2}> ()
        y = MaxRoiPool <pooled_shape = [2, 2]> (x, rois)""",
        normal(2, 3, 4, 5, seed=0),
    ),
    "SoftmaxCrossEntropyLoss": (
        "labels = ArgMin <axis = 1, keepdims = 0> (x) y = SoftmaxCrossEntropyLoss(x, labels)",
        normal(3, 2, 4, seed=0),
    ),
    "If": """total = ReduceSum <keepdims = 0> (x) zero = Constant <value_float = 0.0> ()
        positive = Less(zero, total)
        y = If(positive) <then_branch = a () => (float[] u) {u = Concat <axis = 0> (x, x)},
            else_branch = b () => (float[] v) {v = Transpose(x)}>""",
    "Optional": "maybe = Optional(x) y = OptionalGetElement(maybe)",
    "OptionalGetElement": "maybe = Optional(x) y = OptionalGetElement(maybe)",
    "OptionalHasElement": "box = Optional(x) has = OptionalHasElement(box) y = Where(has, x, x)",
    "SequenceInsert": f"""{_SEQUENCE} t = SequenceInsert(s, x, one)
        y = ConcatFromSequence <axis = 0> (t)""",
    "ConcatFromSequence": f"{_SEQUENCE} y = ConcatFromSequence <axis = 1, new_axis = 1> (s)",
    "SequenceAt": f"{_SEQUENCE} y = SequenceAt(s, one)",
    "SequenceConstruct": f"{_SEQUENCE} y = ConcatFromSequence <axis = 0> (s)",
    "SequenceErase": f"{_SEQUENCE} t = SequenceErase(s) y = ConcatFromSequence <axis = 0> (t)",
    "SequenceEmpty": """s = SequenceEmpty() t = SequenceInsert(s, x)
        y = ConcatFromSequence <axis = 0> (t)""",
    "SequenceLength": "s = SplitToSequence(x) n = SequenceLength(s) y = Cast <to = 1> (n)",
    "CategoryMapper": """n = Cast <to = 7> (x)
        word = ai.onnx.ml.CategoryMapper <cats_int64s = [0], cats_strings = ["a"]> (n)
        m = ai.onnx.ml.CategoryMapper <cats_int64s = [5], cats_strings = ["a"]> (word)
        y = Cast <to = 1> (m)""",
    "FeatureVectorizer": "y = ai.onnx.ml.FeatureVectorizer <inputdimensions = [2, 2]> (x, x)",
    "Imputer": ("y = ai.onnx.ml.Imputer <imputed_value_floats = [5.0]> (x)", _FLAGS),
    "Normalizer": 'y = ai.onnx.ml.Normalizer <norm = "L1"> (x)',
    "OneHotEncoder": ("y = ai.onnx.ml.OneHotEncoder <cats_int64s = [1, 0, 2]> (x)", _FLAGS),
    "Scaler": "y = ai.onnx.ml.Scaler <offset = [1.0], scale = [2.0]> (x)",
    "LinearRegressor": """y = ai.onnx.ml.LinearRegressor
        <coefficients = [1.0, 2.0], intercepts = [0.5]> (x)""",
    "LinearClassifier": """label, y = ai.onnx.ml.LinearClassifier <classlabels_ints = [0, 1],
        coefficients = [1.0, 2.0, -1.0, 0.5], intercepts = [0.5, 0.0]> (x)""",
    "SVMRegressor": f"y = ai.onnx.ml.SVMRegressor <n_supports = 2, {_VECTORS}> (x)",
    "SVMClassifier": f"""label, y = ai.onnx.ml.SVMClassifier <classlabels_ints = [0, 1],
        vectors_per_class = [1, 1], prob_a = [-2.0], prob_b = [0.1], {_VECTORS}> (x)""",
    "TreeEnsembleRegressor": f"""y = ai.onnx.ml.TreeEnsembleRegressor
        <n_targets = 1, {_TREE.format("target")}> (x)""",
    "TreeEnsembleClassifier": f"""label, y = ai.onnx.ml.TreeEnsembleClassifier
        <classlabels_int64s = [0, 1], {_TREE.format("class")}> (x)""",
    "ZipMap": "y = ai.onnx.ml.ZipMap <classlabels_int64s = [3, 4]> (x)",
}


def _seed(operator, entry):
    body, x = entry if isinstance(entry, tuple) else (entry, _X)
    result = "seq(map(int64, float))" if operator == "ZipMap" else "float[]"
    graph = f"(float{list(x.shape)} x) => ({result} y) {{{body}}}"
    return Case(operator, model(graph, domains={"ai.onnx.ml": 3}), [({"x": x}, None)])


SEEDS = {operator: _seed(operator, entry) for operator, entry in _BODIES.items()}
