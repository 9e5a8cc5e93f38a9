"""A model's pickle is a call of `onnxsmith.unpickle` on plain data, so it names nothing private.

Pickles exist in the world: every release must go on reading each format. Keys may be added.

    class       "CompiledModel" or "InferenceSession"
    folder      for a loaded library: its path, its identity and its threads
    source      for any other: the model's files, as `Source.to_data` has them
    target      its name
    options     the keywords of `compile`
    engine      builds, which only the same release reads
    session     the fields of its `SessionOptions`
"""

from __future__ import annotations

import importlib
from typing import Any

from onnxsmith.errors import InputError

FORMAT = 1


def unpickle(data: dict[str, Any]) -> Any:
    """What `pickle` calls to restore a model. There is no need to call it yourself."""
    if data["format"] != FORMAT:
        raise InputError(
            f"this pickle has format {data['format']!r}, and this release reads only format"
            f" {FORMAT}: upgrade onnxsmith"
        )
    return getattr(importlib.import_module("onnxsmith"), data["class"])._from_data(data)


unpickle.__module__ = "onnxsmith"


def reduced(class_name: str, data: dict[str, Any]) -> tuple[Any, ...]:
    """The result of a `__reduce__`."""
    return unpickle, ({"format": FORMAT, "class": class_name, **data},)
