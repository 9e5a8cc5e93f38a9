"""One suite for both engines: what passes on onnxruntime must pass on onnxsmith."""

import importlib
import json
import queue
import threading

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxsmith
from tests.support.models import assert_same, model, normal
from tests.support.sessions import BIAS, ENDLESS, FEEDS, MODEL, WEIGHTED, X, write_adapter


@pytest.fixture(scope="module", params=[onnxruntime, onnxsmith], ids=lambda x: x.__name__)
def ort(request):
    return request.param


@pytest.fixture(scope="module")
def errors(ort):
    ours = "onnxsmith.interfaces.onnxruntime.exceptions"
    theirs = "onnxruntime.capi.onnxruntime_pybind11_state"
    return importlib.import_module(ours if ort is onnxsmith else theirs)


@pytest.fixture(scope="module")
def session(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    return ort.InferenceSession(MODEL, options, ["CPUExecutionProvider"])


def test_the_model_is_described(session):
    def described(arguments):
        return [(x.name, x.type, x.shape) for x in arguments]

    session.get_inputs()[0].shape[0] = 1
    assert [x.name for x in session.get_output_memory_infos()] == ["Cpu", "Cpu"]
    floats, integers = ("tensor(float)", ["batch", 4]), ("tensor(int64)", [None])
    assert described(session.get_inputs()) == [("x", *floats), ("ids", *integers)]
    assert described(session.get_outputs()) == [("y", *floats), ("negated", *integers)]
    assert described(session.get_overridable_initializers()) == [("bias", "tensor(float)", [4])]
    facts = session.get_modelmeta()
    assert (facts.producer_name, facts.description, facts.version) == ("maker", "Adds.", 3)
    assert facts.custom_metadata_map == {"labels": "a\nb"}
    assert session.get_providers() == session._providers == ["CPUExecutionProvider"]
    assert session.get_provider_options() == {"CPUExecutionProvider": {}}
    assert (session._model_path, session._model_bytes) == (None, MODEL)


@pytest.mark.parametrize("names", [None, [], ["negated"], ["negated", "y"]])
@pytest.mark.parametrize("more", [{}, {"bias": np.ones(4, "f")}, {"ids": [0, 1, 2]}])
def test_a_call(session, names, more):
    results = {"y": X + more.get("bias", BIAS), "negated": -np.arange(3)}
    assert_same(session.run(names, FEEDS | more), [results[name] for name in names or results])


def test_a_scalar_input_takes_any_shape(ort):
    proto = model("(float x) => (float y) {y = Neg(x)}")
    session = ort.InferenceSession(proto.SerializeToString())
    for x in np.ones((), "f"), np.ones(1, "f"), X:
        assert_same(session.run(None, {"x": x}), [-x])


def test_errors_have_their_types(ort, errors, session, tmp_path):
    def opened(graph):
        return ort.InferenceSession(model(graph).SerializeToString())

    added = opened("(float[n] a, float[m] b) => (float[n] y) {y = Add(a, b)}")
    for kind, mistake in [
        (ValueError, lambda: session.run(None, {"x": X})),
        (errors.InvalidArgument, lambda: session.run(["negate"], FEEDS)),
        (errors.InvalidArgument, lambda: session.run(None, FEEDS | {"z": X})),
        (errors.InvalidArgument, lambda: session.run(None, FEEDS | {"x": X.astype("d")})),
        (errors.InvalidArgument, lambda: session.run(None, FEEDS | {"x": X[0]})),
        (errors.Fail, lambda: added.run(None, {"a": normal(2), "b": normal(3)})),
        (TypeError, lambda: session.run("negated", FEEDS)),
        (TypeError, lambda: session.run(None, FEEDS, {})),
        (TypeError, lambda: ort.InferenceSession(3)),
        (errors.NoSuchFile, lambda: ort.InferenceSession(tmp_path / "absent.onnx")),
        (errors.InvalidProtobuf, lambda: ort.InferenceSession(b"abc")),
        (errors.InvalidGraph, lambda: opened("(float x) => (float y) {y = Frob(x)}")),
        (RuntimeError, lambda: ort.SessionOptions().get_session_config_entry("absent")),
        (RuntimeError, lambda: ort.OrtValue.ortvalue_from_numpy(X, "cuda")),
        (RuntimeError, lambda: session.io_binding().bind_cpu_input("z", X)),
        (RuntimeError, lambda: session.run_with_iobinding(session.io_binding())),
        (ValueError, lambda: session.run_with_iobinding(added.io_binding())),
    ]:
        with pytest.raises(kind) as caught:
            mistake()
        assert ort is onnxruntime or isinstance(caught.value, onnxsmith.OnnxsmithError)


def test_harmless_options_are_taken(ort):
    options, run_options = ort.SessionOptions(), ort.RunOptions()
    options.intra_op_num_threads = -1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    run_options.add_run_config_entry("some.key", "1")
    assert run_options.get_run_config_entry("some.key") == "1"
    providers = [("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})]
    session = ort.InferenceSession(MODEL, options, providers, provider="a misspelt keyword")
    session.set_providers(["CPUExecutionProvider"])
    assert_same(session.run(["y"], FEEDS, run_options), [X + BIAS])


def test_a_value_shares_its_arrays_memory(ort, session):
    value = ort.OrtValue.ortvalue_from_numpy(array := X.copy())
    assert value.data_ptr() == array.ctypes.data == value.numpy().ctypes.data
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 4], "tensor(float)", 1)
    assert (value.device_name(), value.tensor_size_in_bytes()) == ("cpu", 32)
    value.update_inplace(-X)
    assert_same([array, ort.OrtValue.from_dlpack(array).numpy()], [-X, -X])
    assert_same(session.run(["y"], FEEDS | {"x": value}), [BIAS - X])
    ids = ort.OrtValue.ortvalue_from_shape_and_type([0], onnx.TensorProto.INT64)
    (y,) = session.run_with_ort_values(["y"], {"x": value, "ids": ids})
    assert_same([y.numpy()], [BIAS - X])


def test_a_binding_reads_and_writes_in_place(ort, session):
    x, y, binding = X.copy(), np.zeros_like(X), ort.IOBinding(session)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("ids", np.arange(3))
    binding.bind_output("negated")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        assert_same([y, *binding.copy_outputs_to_cpu()], [x + BIAS, -np.arange(3), x + BIAS])
    assert binding.get_outputs()[1].data_ptr() == y.ctypes.data
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_shape_and_type([3, 4], np.float32))
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)


def test_an_asynchronous_call(session):
    answers = queue.SimpleQueue()

    def receive(outputs, tag, problem):
        answers.put(([x.copy() for x in outputs], tag, problem))

    session.run_async(["y"], FEEDS, receive, "good")
    outputs, tag, problem = answers.get(timeout=60)
    assert (tag, problem) == ("good", "")
    assert_same(outputs, [X + BIAS])
    session.run_async(["y"], wrong := FEEDS | {"x": X[0]}, receive, wrong)
    assert "rank" in answers.get(timeout=60)[2]


def test_terminate_ends_a_call_on_another_thread(ort, errors):
    session, options, caught = ort.InferenceSession(ENDLESS), ort.RunOptions(), []

    def call():
        with pytest.raises(errors.Fail, match="terminate flag") as error:
            session.run(None, {"x": np.ones((), "f"), "go": np.array(True)}, options)
        caught.append(error)

    (caller := threading.Thread(target=call, daemon=True)).start()
    caller.join(0.1)
    options.terminate = True
    caller.join(60)
    assert caught
    options.terminate = False
    assert session.run(None, {"x": np.ones((), "f"), "go": np.array(False)}, options) == [1]


def test_a_profile(ort, tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "calls")
    session = ort.InferenceSession(MODEL, options)
    for _ in range(2):
        session.run(None, FEEDS)
    with open(path := session.end_profiling()) as file:
        events = json.load(file)
    assert path.startswith(options.profile_file_prefix) and session.end_profiling() == ""
    assert [event["name"] for event in events].count("model_run") == 2
    assert all({"pid", "tid", "ts", "dur", "ph"} <= event.keys() for event in events)
    nodes = {event["name"]: event["args"]["op_name"] for event in events if event["cat"] == "Node"}
    assert nodes == {"add_kernel_time": "Add", "negate_kernel_time": "Neg"}


def test_the_optimised_model_is_saved(ort, tmp_path):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    proto = model("(float[4] x) => (float[4] y) {same = Identity(x) y = Neg(same)}")
    ort.InferenceSession(proto.SerializeToString(), options)
    assert [x.op_type for x in onnx.load(options.optimized_model_filepath).graph.node] == ["Neg"]


def test_an_initializer_and_a_dimension_are_overridden(ort):
    options, ones = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(np.ones(4, "f"))
    options.add_initializer("w", ones)
    options.add_free_dimension_override_by_name("batch", 2)
    options.add_free_dimension_override_by_name("of_another_model", 1)
    for engine in ort, onnxsmith:  # Ours takes onnxruntime's own options too.
        session = engine.InferenceSession(WEIGHTED, options)
        assert session.get_inputs()[0].shape == [2, 4]
        assert_same(session.run(None, {"x": X}), [X + 1])


@pytest.mark.parametrize("source", ["a folder", "arrays", "files in memory"])
def test_external_data_for_a_model_in_bytes(ort, tmp_path, source):
    proto, options = onnx.load_from_string(WEIGHTED), ort.SessionOptions()
    onnx.save(proto, tmp_path / "m", save_as_external_data=True, size_threshold=0, location="data")
    value, content = ort.OrtValue.ortvalue_from_numpy(BIAS), (tmp_path / "data").read_bytes()
    if source == "a folder":
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(tmp_path))
    elif source == "arrays":
        options.add_external_initializers(["w"], [value])
    else:
        options.add_external_initializers_from_files_in_memory(["data"], [content], [len(content)])
    session = ort.InferenceSession((tmp_path / "m").read_bytes(), options)
    assert_same(session.run(None, {"x": X}), [X + BIAS])


def test_an_adapter(ort, session, tmp_path):
    adapter, options = ort.LoraAdapter(), ort.RunOptions()
    adapter.Load(write_adapter(tmp_path, bias=-BIAS))
    options.add_active_adapter(adapter)
    for one in session, onnxsmith.InferenceSession(MODEL):
        assert_same(one.run(["y"], FEEDS, options), [X - BIAS])
        assert_same(one.run(["y"], FEEDS, ort.RunOptions()), [X + BIAS])


def test_a_seed_makes_draws_repeat(ort, monkeypatch):
    monkeypatch.setattr("onnxsmith.runtime.library._seeds", None)
    content = model("() => (float[8] y) {y = RandomUniform<shape = [8]>()}").SerializeToString()
    draws = []
    for seed in 1, 1, 2:
        ort.set_seed(seed)
        draws += [ort.InferenceSession(content).run(None, {})[0].tolist()]
    assert draws[0] == draws[1] != draws[2]
