"""The domain ai.onnx.ml."""

from __future__ import annotations

import numpy as np

from onnxsmith.core.dtypes import FLOAT32, INT64, STRING
from onnxsmith.opsets.changes import Reworded, Rewritten
from onnxsmith.opsets.draft import Draft

_ML = "ai.onnx.ml"
_KINDS = {FLOAT32: "float", INT64: "int64", STRING: "string"}


def _classes_up(draft: Draft) -> None:
    """One list served both ways: from a string to its first position, and back."""
    classes = tuple(draft.pop("classes_strings") or ())
    if draft.dtype() == STRING:
        first = {name: index for index, name in reversed(list(enumerate(classes)))}
        draft.attributes.pop("default_string", None)
        draft.attributes.update(keys_strings=tuple(first), values_int64s=tuple(first.values()))
    else:
        draft.attributes.pop("default_int64", None)
        draft.attributes.update(keys_int64s=tuple(range(len(classes))), values_strings=classes)


def _classes_down(draft: Draft) -> None:
    for names, numbers in (("keys", "values"), ("values", "keys")):
        classes, positions = draft.get(f"{names}_strings"), draft.get(f"{numbers}_int64s")
        if classes and positions and sorted(positions) == list(range(len(classes))):
            default = "default_int64" if names == "keys" else "default_string"
            ordered = tuple(name for _, name in sorted(zip(positions, classes)))
            draft.attributes = {"classes_strings": ordered, default: draft.get(default)}
            return
    draft.refuse("a mapping other than between strings and their positions needs opset 2")


def _tensors_down(draft: Draft) -> None:
    for role in ("keys", "values", "default"):
        if (array := draft.pop(f"{role}_tensor")) is None:
            continue
        if array.dtype not in _KINDS:
            draft.refuse(f"{role} of type {array.dtype} need opset 4")
        name, items = f"{role}_{_KINDS[array.dtype]}", tuple(array.ravel().tolist())
        draft.attributes |= {name: items[0]} if role == "default" else {f"{name}s": items}
    for kind in _KINDS.values():
        keys = draft.get(f"keys_{kind}s") or ()
        if len(set(keys)) < len(keys) or (kind == "float" and np.isnan(keys).any()):
            draft.refuse("a key that is repeated, or NaN, needs opset 4")


def _double_trees_down(draft: Draft) -> None:
    for name in [name for name in draft.attributes if name.endswith("_as_tensor")]:
        array = draft.pop(name)
        if (array.astype(FLOAT32) != array).any():
            draft.refuse(f"{name} needs opset 3")
        draft.attributes[name.removesuffix("_as_tensor")] = tuple(array.ravel().tolist())


_TREES = "TreeEnsembleClassifier TreeEnsembleRegressor"

CHANGES = (
    Rewritten("LabelEncoder", domain=_ML, since=2, upward=_classes_up, downward=_classes_down),
    Rewritten("LabelEncoder", domain=_ML, since=4, downward=_tensors_down),
    Rewritten(_TREES, domain=_ML, since=3, downward=_double_trees_down),
    # Deprecated, but TreeEnsemble has neither labels nor base values, so they stay as they are.
    Reworded(_TREES, domain=_ML, since=5),
)
