"""onnxruntime's exception types. A session's error is one of these and one of ours at once."""

from __future__ import annotations

from functools import cache
from typing import Any

from onnxsmith import errors
from onnxsmith.errors import InputError, OnnxsmithError, UnsupportedError


class Fail(OnnxsmithError): ...


class InvalidArgument(OnnxsmithError): ...


class InvalidGraph(OnnxsmithError): ...


class InvalidProtobuf(OnnxsmithError): ...


class NoSuchFile(OnnxsmithError): ...


class NotImplemented(OnnxsmithError): ...


class RuntimeException(OnnxsmithError): ...


#: Programs catch these too, but nothing here raises them.
_UNRAISED = (
    "DeviceReset EPFail EngineError ModelLoadCanceled ModelLoaded ModelRequiresCompilation NoModel"
    " NotFound"
)
ALL = {
    name: kind for name, kind in globals().items() if getattr(kind, "__module__", "") == __name__
}
ALL |= {name: type(name, (OnnxsmithError,), {}) for name in _UNRAISED.split()}

#: Each of onnxruntime's kernels chooses its own from these.
NODE_FAILURE = Fail, RuntimeException, InvalidArgument


def also(error: OnnxsmithError, *kinds: type[Exception]) -> OnnxsmithError:
    """The same error, which an `except` for any of these kinds catches too."""
    if isinstance(error, tuple(ALL.values())):
        return error
    ours = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
    bases: tuple[Any, ...] = ours, *kinds
    return _combined(*bases)(str(error))


def misuse(message: str, *kinds: type[Exception]) -> OnnxsmithError:
    """For a mistaken call. `kinds` are the built-in types that onnxruntime raises for it."""
    return also(InputError(message), InvalidArgument, *kinds)


def refusal(message: str) -> OnnxsmithError:
    return also(UnsupportedError(message), NotImplemented, Fail, RuntimeError)


@cache
def _combined(ours: Any, *kinds: Any) -> type[OnnxsmithError]:
    def __reduce__(self: Exception) -> tuple[Any, ...]:
        return also, (ours(str(self)), *kinds)

    return type(kinds[0].__name__, (*kinds, ours), {"__reduce__": __reduce__})
