"""Score a Parquet data set on Dask: `python dask_batch.py MODEL IN OUT [SCHEDULER]`.

The model takes one float matrix with a row for each record, and the columns of IN are its
features. OUT gets the same rows, with a column for each of the model's scores.
"""

import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client

import onnxsmith


def score_partition(rows: pd.DataFrame, model: onnxsmith.CompiledModel) -> pd.DataFrame:
    scores = model.run({model.inputs[0].name: rows.to_numpy(np.float32)})[0]
    return rows.assign(**{f"score_{index}": column for index, column in enumerate(scores.T)})


def score_parquet(client: Client, model_path: str, source: str, destination: str) -> None:
    # Dask already runs a task on each core, so each call keeps to the thread that makes it.
    model = onnxsmith.compile(model_path, threads=1)
    # Each worker gets one copy, built code included, which all its threads share.
    [shared] = client.scatter([model], broadcast=True, hash=False)
    rows = dd.read_parquet(source)
    columns = score_partition(dd.utils.make_meta(rows), model)
    rows.map_partitions(score_partition, shared, meta=columns).to_parquet(destination)


if __name__ == "__main__":
    with Client(*sys.argv[4:5]) as client:
        score_parquet(client, *sys.argv[1:4])
