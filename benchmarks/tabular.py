"""Whole scikit-learn pipelines beside onnxruntime, on one thread each.

    python benchmarks/tabular.py FOLDER [NAME...]

The models are trained on random data the first time, and kept in the folder.
"""

import argparse
import statistics
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

import onnxsmith

WORDS = np.array([f"word{n}" for n in range(2000)], object)


def table(rows):
    rng = np.random.default_rng(rows)
    strings = {f"s{n}": rng.choice(WORDS[:12], (rows, 1)) for n in range(10)}
    return strings | {f"x{n}": rng.random((rows, 1), np.float32) for n in range(4)}


def numbers(rows):
    return {"x": np.random.default_rng(rows).random((rows, 8), np.float32)}


def texts(rows):
    sentences = np.random.default_rng(rows).choice(WORDS, (rows, 50))
    return {"x": np.array([" ".join(words) for words in sentences], object)}


FEEDS = {"columns_linear": table, "columns_forest": table, "isolation": numbers, "tfidf": texts}


def train(name):
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import FloatTensorType, StringTensorType
    from sklearn import compose, ensemble, feature_extraction, linear_model, pipeline, preprocessing

    feeds, options = FEEDS[name](1000), None
    x, y = np.hstack(list(feeds.values())), np.random.default_rng(0).choice(["no", "yes"], 1000)
    columns = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), list(range(10))),
        (preprocessing.StandardScaler(), list(range(10, 14))),
    )
    steps = {
        "columns_linear": [columns, linear_model.LogisticRegression()],
        "columns_forest": [columns, ensemble.RandomForestClassifier(max_depth=8, random_state=0)],
        "isolation": [ensemble.IsolationForest(random_state=0)],
        "tfidf": [feature_extraction.text.TfidfVectorizer(), linear_model.LogisticRegression()],
    }[name]
    if name == "tfidf":
        options = {id(steps[0]): {"locale": "C"}}
    types = [
        (key, (StringTensorType if a.dtype == object else FloatTensorType)([None, *a.shape[1:]]))
        for key, a in feeds.items()
    ]
    fitted, opsets = pipeline.make_pipeline(*steps).fit(x, y), {"": 18, "ai.onnx.ml": 3}
    return to_onnx(fitted, initial_types=types, options=options, target_opset=opsets)


def scores(outputs):
    last = outputs[-1]
    return [list(row.values()) for row in last] if isinstance(last, list) else last


def seconds(calls):
    """The median of each call's times, taken in turns."""
    counts = [max(1, int(0.01 / timeit.timeit(call, number=1))) for call in calls]
    rounds = [[timeit.timeit(c, number=n) / n for c, n in zip(calls, counts)] for _ in range(7)]
    return map(statistics.median, zip(*rounds))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(FEEDS), help=", ".join(FEEDS))
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.names:
        if not (path := arguments.folder / f"{name}.onnx").exists():
            path.write_bytes(train(name).SerializeToString())
        sessions = []
        for engine in onnxsmith, onnxruntime:
            options = engine.SessionOptions()
            options.intra_op_num_threads = 1
            start = time.perf_counter()
            sessions.append(engine.InferenceSession(path, options))
            print(f"{name}: {engine.__name__} starts in {time.perf_counter() - start:.3f} s")
        for rows in 1, 1000:
            calls = [partial(session.run, None, FEEDS[name](rows)) for session in sessions]
            np.testing.assert_allclose(*(scores(call()) for call in calls), atol=1e-5)
            ours, theirs = seconds(calls)
            times = f"{ours * 1e6:.1f} us, onnxruntime {theirs * 1e6:.1f} us"
            print(f"{name}: {rows} rows in {times}: {theirs / ours:.2f} times as fast")


if __name__ == "__main__":
    main()
