"""Score a Parquet data set on Dask: `python dask_batch.py MODEL IN OUT [SCHEDULER]`.

The model takes one float matrix with a row for each record, and the columns of IN are its
features. OUT gets the same rows, with a column for each of the model's scores.
"""

import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, WorkerPlugin, get_worker

import onnxsmith


class ModelPlugin(WorkerPlugin):
    """Gives each worker one copy, built code included, which all its threads share.

    Unlike scattered data, a plugin also reaches workers that join later, and is never evicted.
    """

    name = "model"

    def __init__(self, model: onnxsmith.CompiledModel) -> None:
        self.model = model


def score(model: onnxsmith.CompiledModel, rows: pd.DataFrame) -> pd.DataFrame:
    scores = model.run({model.inputs[0].name: rows.to_numpy(np.float32)})[0]
    return rows.assign(**{f"score_{index}": column for index, column in enumerate(scores.T)})


def score_on_worker(rows: pd.DataFrame) -> pd.DataFrame:
    return score(get_worker().plugins[ModelPlugin.name].model, rows)


def score_parquet(client: Client, model_path: str, source: str, destination: str) -> None:
    # Dask already runs a task on each core, so each call keeps to the thread that makes it.
    model = onnxsmith.compile(model_path, threads=1)
    client.register_plugin(ModelPlugin(model))
    rows = dd.read_parquet(source)
    columns = score(model, dd.utils.make_meta(rows))
    rows.map_partitions(score_on_worker, meta=columns).to_parquet(destination)


if __name__ == "__main__":
    with Client(*sys.argv[4:5]) as client:
        score_parquet(client, *sys.argv[1:4])
