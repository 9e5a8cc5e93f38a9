import onnx

from onnxsmith.operators.survey import is_supported
from scripts import document_operators


def test_every_version_of_every_operator_is_supported():
    missing = {
        schema.name
        for schema in onnx.defs.get_all_schemas_with_history()
        if not is_supported(schema.domain, schema.name, schema.since_version)
    }
    assert missing == {"Gradient"}  # It differentiates a graph, which is no work for inference.


def test_each_kernel_of_onnxruntime_is_supported_or_explained():
    explained = {name for names in document_operators.REMAINING for name in names.split()}
    assert document_operators.unsupported_kernels() <= explained
    assert not any(is_supported("com.microsoft", name, 1) for name in explained)


def test_the_page_of_operators_is_current():
    hint = "run `python scripts/document_operators.py`"
    assert document_operators.PAGE.read_text() == document_operators.page(), hint
