"""Scaling, selecting and encoding features."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from onnxsmith import shapes
from onnxsmith.core import ops
from onnxsmith.core.dtypes import FLOAT32, FLOAT64, INT64, STRING, Array, is_float
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import ModelError, ShapeError
from onnxsmith.operators.arguments import choice
from onnxsmith.operators.lookup import find, pick
from onnxsmith.operators.ml.attributes import Floats, Ints, Strings, one_of, operator


def _per_feature(name: str, values: Floats | Array, x: Tensor) -> Tensor:
    """One value for all features, or one for each."""
    if len(values) == 1:
        return ops.constant(values[0], x.dtype)
    features = x.shape[-1] if x.rank else 1
    message = f"{name} has {len(values)} values for {features} features"
    ops.require(shapes.eq(features, len(values)), message)
    return ops.constant(values, x.dtype).broadcast_to(x.shape)


@operator("Scaler")
def scaler(x: Tensor, *, offset: Floats = (0.0,), scale: Floats = (1.0,)) -> Tensor:
    x = x if is_float(x.dtype) else x.cast(FLOAT32)
    return ((x - _per_feature("offset", offset, x)) * _per_feature("scale", scale, x)).cast(FLOAT32)


@operator("Normalizer")
def normalizer(x: Tensor, *, norm: str) -> Tensor:
    x = x if is_float(x.dtype) else x.cast(FLOAT32)
    norms: dict[str, Callable[[], Tensor]] = {
        "MAX": lambda: ops.max(x, -1, keepdims=True),
        "L1": lambda: ops.sum(abs(x), -1, keepdims=True),
        "L2": lambda: ops.sqrt(ops.sum(x * x, -1, keepdims=True)),
    }
    divisor = choice("norm", norm, norms)()
    return (x / ops.where(divisor == 0, 1, divisor)).cast(FLOAT32)


@operator("Binarizer")
def binarizer(x: Tensor, *, threshold: float) -> Tensor:
    return ((x if is_float(x.dtype) else x.cast(FLOAT64)) > threshold).cast(x.dtype)


@operator("Imputer")
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float,
    replaced_value_int64: int,
) -> Tensor:
    values = one_of("imputed values", ints=imputed_value_int64s, floats=imputed_value_floats)
    replaced = replaced_value_float if imputed_value_floats else replaced_value_int64
    missing = ops.isnan(x) if np.isnan(replaced) else x == replaced
    return ops.where(missing, _per_feature("the imputed value", values, x), x)


@operator("ArrayFeatureExtractor")
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    return ops.gather(x[None] if x.rank == 1 else x, indices.reshape([indices.size]), axis=-1)


@operator("FeatureVectorizer")
def feature_vectorizer(*inputs: Tensor, inputdimensions: Ints = ()) -> Tensor:
    """An input is cut, or padded with zeros, to its stated number of columns."""
    if inputdimensions and len(inputdimensions) != len(inputs):
        raise ModelError(f"inputdimensions must give a size for each of {len(inputs)} inputs")
    parts = [
        x.reshape([x.shape[0], shapes.product(x.shape[1:])] if x.rank > 1 else [1, x.size])
        for x in inputs
    ]
    widths: Sequence[shapes.Dim] = inputdimensions or [part.shape[1] for part in parts]
    fitted = [ops.pad(x, [0, 0], [0, width - x.shape[1]]) for x, width in zip(parts, widths)]
    return ops.concat([x.cast(FLOAT32) for x in fitted], axis=1)


@operator("OneHotEncoder")
def one_hot_encoder(
    x: Tensor, *, cats_int64s: Ints = (), cats_strings: Strings = (), zeros: int
) -> Tensor:
    categories = one_of("categories", ints=cats_int64s, strings=cats_strings)
    found = find(categories, x if x.dtype == STRING else x.cast(INT64))
    if not zeros:
        ops.require_all(found < len(categories), "a value is none of the categories")
    return (found[..., None] == ops.iota(len(categories))).cast(FLOAT32)


def _translate(x: Tensor, keys: Array, values: Array, default: object) -> Tensor:
    if len(keys) != len(values):
        raise ModelError(f"there are {len(keys)} keys and {len(values)} values")
    return pick(np.append(values, np.array(default, values.dtype)), find(keys, x))


@operator("CategoryMapper")
def category_mapper(
    x: Tensor,
    *,
    cats_int64s: Ints = (),
    cats_strings: Strings = (),
    default_int64: int,
    default_string: str,
) -> Tensor:
    numbers, strings = np.array(cats_int64s, INT64), np.array(cats_strings, STRING)
    if x.dtype == STRING:
        return _translate(x, strings, numbers, default_int64)
    return _translate(x, numbers, strings, default_string)


@operator("LabelEncoder")
def label_encoder(
    x: Tensor,
    *,
    keys_int64s: Ints = (),
    keys_floats: Floats = (),
    keys_strings: Strings = (),
    keys_tensor: Array | None = None,
    values_int64s: Ints = (),
    values_floats: Floats = (),
    values_strings: Strings = (),
    values_tensor: Array | None = None,
    default_int64: int,
    default_float: float,
    default_string: str,
    default_tensor: Array | None = None,
) -> Tensor:
    keys = one_of(
        "keys", ints=keys_int64s, floats=keys_floats, strings=keys_strings, tensor=keys_tensor
    )
    values = one_of(
        "values",
        ints=values_int64s,
        floats=values_floats,
        strings=values_strings,
        tensor=values_tensor,
    )
    if default_tensor is None:
        number = default_float if is_float(values.dtype) else default_int64
        return _translate(x, keys, values, default_string if values.dtype == STRING else number)
    if default_tensor.size != 1 or default_tensor.dtype != values.dtype:
        raise ShapeError("default_tensor must be one element of the type of the values")
    return _translate(x, keys, values, default_tensor.item())
