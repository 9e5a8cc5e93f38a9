"""The Dask example, on a real local cluster."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
from distributed import Client, LocalCluster

from tests.support.models import assert_same, model, normal

EXAMPLE = Path(__file__).parents[2] / "examples" / "dask_batch.py"


def test_a_parquet_data_set_is_scored_with_one_model_on_each_worker(tmp_path):
    def count_loads():
        from onnxsmith.runtime.library import Library

        def counted(self, code, weights, threads, original=Library.__init__, **options):
            Library.loads.append(threads.size)
            original(self, code, weights, threads, **options)

        Library.loads, Library.__init__ = [], counted

    def loads():
        from onnxsmith.runtime.library import Library

        return Library.loads

    x, w = normal(600, 4), normal(4, 2)
    onnx.save(
        model("(float[n,4] x) => (float[n,2] y) {y = MatMul(x, w)}", w=w), tmp_path / "m.onnx"
    )
    (tmp_path / "in").mkdir()
    for index, part in enumerate(np.split(x, 6)):
        pd.DataFrame(part, columns=list("abcd")).to_parquet(tmp_path / "in" / f"{index}.parquet")

    # The workers share no cache with the client and have no compiler, like other machines.
    elsewhere = {"ONNXSMITH_CACHE": str(tmp_path / "workers"), "CC": "no-compiler"}
    settings = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "local_directory": tmp_path,
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=2, env=elsewhere, **settings) as cluster,
        Client(cluster) as client,
    ):
        client.run(count_loads)
        paths = (str(tmp_path / name) for name in ("m.onnx", "in", "out"))
        runpy.run_path(str(EXAMPLE))["score_parquet"](client, *paths)
        assert list(client.run(loads).values()) == [[1], [1]]

    scored = pd.read_parquet(tmp_path / "out")
    assert len(scored) == len(x)
    assert_same(scored[["score_0", "score_1"]].to_numpy(), scored[list("abcd")].to_numpy() @ w)
