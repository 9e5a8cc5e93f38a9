"""A scikit-learn pipeline over columns of strings and numbers."""

import numpy as np
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

TOWNS = ["Oslo", "Åre", "東京", "🗼", "", 'a"b']


def rows(count, seed, unknown=("Rome", "Os", "Oslo ")):
    rng = np.random.default_rng(seed)
    towns = rng.choice([*TOWNS, *unknown], (count, 2)).astype(object)
    size = rng.choice(["S", "M", "L"], (count, 1)).astype(object)
    return {"towns": towns, "size": size, "price": rng.random((count, 1), np.float32)}


def column_transformer():
    imputer = SimpleImputer(strategy="constant", missing_values="", fill_value="nowhere")
    columns = [
        ("towns", make_pipeline(imputer, OneHotEncoder(handle_unknown="ignore")), [0, 1]),
        ("size", OrdinalEncoder(), [2]),
        ("price", StandardScaler(), [3]),
    ]
    x = np.hstack(list(rows(60, 99, unknown=()).values()))
    y = np.random.default_rng(0).choice(["no", "yes", "perhaps"], len(x))
    pipeline = make_pipeline(ColumnTransformer(columns), LogisticRegression()).fit(x, y)
    types = [StringTensorType([None, 2]), StringTensorType([None, 1]), FloatTensorType([None, 1])]
    return to_onnx(pipeline, initial_types=list(zip(["towns", "size", "price"], types)))
