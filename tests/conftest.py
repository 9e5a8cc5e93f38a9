import os
import signal

import pytest

from onnxsmith.targets import c
from tests.support.models import restart_draws


def pytest_configure():
    # Workers inherit it. They fill the cores, so the threads of BLAS and torch would only spin.
    os.environ.setdefault("OMP_NUM_THREADS", "1")


# A module's constants, the fixtures and the test itself each draw from seeds of their own.
def pytest_collectstart():
    restart_draws(200)


def pytest_runtest_setup():
    restart_draws(100)


def pytest_runtest_call():
    restart_draws(0)


@pytest.fixture(scope="session", autouse=True)
def _cache_of_the_tests(tmp_path_factory):
    """The tests neither read nor fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONNXSMITH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_raises():
    """A shell starts a background job with SIGINT ignored, and its children would inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """The graphs that the C target has been asked to build, starting from an empty cache."""
    monkeypatch.setenv("ONNXSMITH_CACHE", str(tmp_path / "cache"))
    graphs, build = [], c.build

    def counted(graph, *arguments, **keywords):
        graphs.append(graph)
        return build(graph, *arguments, **keywords)

    monkeypatch.setattr(c, "build", counted)
    return graphs
