import pickle

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxsmith
from onnxsmith.errors import InputError, OnnxsmithWarning, UnsupportedError
from tests.support.models import assert_same, model, normal

PROTO = model(
    """(float[batch,4] x, int64[?] ids, float[4] bias) => (float[batch,4] y, int64[?] negated)
    {y = Add(x, bias) negated = Neg(ids)}""",
    bias=normal(4),
)
PROTO.producer_name, PROTO.doc_string, PROTO.model_version = "maker", "Adds.", 3
onnx.helper.set_model_props(PROTO, {"labels": "a\nb"})
MODEL = PROTO.SerializeToString()
FEEDS = {"x": normal(2, 4), "ids": np.arange(3)}


@pytest.fixture(scope="module")
def sessions():
    providers = ["CPUExecutionProvider"]
    return [
        e.InferenceSession(MODEL, e.SessionOptions(), providers) for e in (onnxsmith, onnxruntime)
    ]


@pytest.mark.parametrize("getter", ["get_inputs", "get_outputs", "get_overridable_initializers"])
def test_arguments_are_described_as_onnxruntime_does(sessions, getter):
    ours, theirs = ([(a.name, a.type, a.shape) for a in getattr(s, getter)()] for s in sessions)
    assert ours == theirs


def test_metadata_is_onnxruntimes(sessions):
    ours, theirs = (session.get_modelmeta() for session in sessions)
    assert vars(ours) == {name: getattr(theirs, name) for name in vars(ours)}
    assert sessions[0].get_providers() == sessions[1].get_providers()


@pytest.mark.parametrize("names", [None, [], ["negated"], ["negated", "y"]])
@pytest.mark.parametrize("more", [{}, {"bias": np.ones(4, np.float32)}, {"ids": [1, 2]}])
def test_calls_give_what_onnxruntime_gives(sessions, names, more):
    assert_same(*(session.run(names, FEEDS | more) for session in sessions))


def test_a_session_pickles(sessions):
    assert_same(
        pickle.loads(pickle.dumps(sessions[0])).run(None, FEEDS), sessions[1].run(None, FEEDS)
    )


def test_an_unknown_output_is_named(sessions):
    with pytest.raises(InputError, match=r"no output 'negate' \(did you mean 'negated'"):
        sessions[0].run(["negate"], FEEDS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("negated", FEEDS), "list of names or None, not str"),
        ((FEEDS, None), "list of names or None, not dict"),
        ((1, FEEDS), "list of names or None, not int"),
        ((None, FEEDS, {}), "must be RunOptions"),
        ((None, FEEDS, onnxsmith.RunOptions(terminate=True)), "terminate"),
    ],
)
def test_a_mistaken_call_is_explained(sessions, arguments, message):
    with pytest.raises(InputError, match=message):
        sessions[0].run(*arguments)


@pytest.mark.parametrize("engine", [onnxsmith, onnxruntime])
def test_harmless_options_are_accepted_and_others_refused(engine):
    options = engine.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = engine.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.execution_mode = engine.ExecutionMode.ORT_PARALLEL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    assert onnxsmith.InferenceSession(MODEL, sess_options=options).run(
        None, FEEDS, engine.RunOptions()
    )
    options.optimized_model_filepath = "optimised.onnx"
    with pytest.raises(UnsupportedError, match="optimized_model_filepath"):
        onnxsmith.InferenceSession(MODEL, options)


def test_a_dimension_can_be_overridden():
    options = onnxsmith.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    options.add_free_dimension_override_by_name("of_another_model", 1)
    assert onnxsmith.InferenceSession(MODEL, options).get_inputs()[0].shape == [2, 4]


def test_another_provider_is_a_warning():
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    with pytest.warns(OnnxsmithWarning, match="CUDAExecutionProvider is not available"):
        onnxsmith.InferenceSession(MODEL, providers=providers)
    with pytest.raises(InputError, match="names or pairs"):
        onnxsmith.InferenceSession(MODEL, providers=[None])
