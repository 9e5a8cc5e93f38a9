"""Names and text from the model stay text, and any amount of either still gives tidy source."""

import ast

import numpy as np
import pytest

from tests.support.models import model, normal

AWKWARD = [
    '"""\nraise SystemExit\n"""',
    "x\\",
    "class",
    "torch",
    "self",
    "forward",
    "training.0.to",
    "F.{0}",
    "0",
    "__init__",
    "größe/\u202e²/",
    "very_" * 40 + "long",
]


@pytest.mark.parametrize("name", AWKWARD, ids=ascii)
def test_any_name_will_do(export, name):
    text = """(float[n,3] x, float[n,3] z) => (float[n,3] y) {
        a = MatMul(x, w) b = Mul(a, g) y = Add(b, z)}"""
    proto = model(text, w=normal(3, 3), g=normal(3))
    renamed = {
        "x": name,
        "z": f"{name} ",
        "w": f"{name}.weight",
        "g": f"{name}.{name}",
        "a": f"{name}!",
    }
    graph = proto.graph
    for node in graph.node:
        node.name = f"/{name}/{name}/{node.op_type}"
        for names in node.input, node.output:
            names[:] = [renamed.get(old, old) for old in names]
    for item in *graph.input, *graph.initializer:
        item.name = renamed[item.name]
    for item in *graph.input, *graph.output:
        item.type.tensor_type.shape.dim[0].dim_param = name
    proto.doc_string = f"{name}\nimport onnx"
    result = export(proto, {name: normal(2, 3), f"{name} ": normal(2, 3, seed=1)})
    kinds = {type(statement) for statement in ast.parse(result.source).body[1:]}
    assert kinds <= {ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef}


def test_chosen_names_are_kept(export):
    text = """(float[2] pixels) => (float[2] score) {
        centred = Sub(pixels, offset) val_3 = Abs(centred) score = Exp(val_3)}"""
    source = export(model(text, offset=normal(2)), {"pixels": normal(2)}).source
    assert "centred = pixels - self.offset" in source
    assert "val_3" not in source


def test_many_inputs_and_outputs(export):
    names = [f"a_rather_long_input_name_{index}" for index in range(12)]
    inputs = ", ".join(f"float[size_of_{name}] {name}" for name in names)
    outputs = ", ".join(f"float[?] {name}_out" for name in names)
    body = " ".join(f"{name}_out = Add({name}, total)" for name in names)
    text = f"""({inputs}) => ({outputs}, int64[1] size) {{
        all = Concat<axis=0>({", ".join(names)}) size = Shape(all)
        total = ReduceSum(all) {body}}}"""
    export(model(text), {name: normal(index + 1) for index, name in enumerate(names)})


def test_a_deep_graph(export):
    body = " ".join(f"v{index + 1} = Sin(v{index})" for index in range(1500))
    export(model(f"(float[2] v0) => (float[2] v1500) {{{body}}}"), {"v0": normal(2)})


def test_requirements_are_tested(export):
    text = "(float[n] x) => (float[2,?] y) {y = Reshape(x, shape)}"
    result = export(model(text, shape=np.array([2, -1])), {"x": normal(4)})
    with pytest.raises(ValueError, match="cannot reshape"):
        result.run({"x": normal(3)})
