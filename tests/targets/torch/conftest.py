import subprocess
import sys
from functools import partial

import pytest

from tests.support.exported import exported


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """Exports and checks a model. In the end, every file written must satisfy ruff."""
    root = tmp_path_factory.mktemp("exports")
    yield partial(exported, root=root)
    for command in ["check"], ["format", "--diff"]:
        ruff = [sys.executable, "-m", "ruff", *command, "--isolated", "--no-cache", root]
        result = subprocess.run(ruff, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout + result.stderr
