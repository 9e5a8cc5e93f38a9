"""A cache of a test's own, and a count of what gets built in it."""

import pytest

from onnxsmith.targets import c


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
