"""The errors that onnxsmith raises on purpose."""


class OnnxsmithError(Exception):
    """Base of every error raised on purpose."""


class ModelError(OnnxsmithError):
    """The file cannot be read, or the model in it is invalid."""


class ShapeError(ModelError):
    """Shapes or element types that cannot go together."""


class UnsupportedError(OnnxsmithError):
    """The model is valid, but the job that was asked for cannot be done with it."""


class DefinitionError(OnnxsmithError):
    """The Python function that defines an operator failed. That says nothing about the model."""


class InputError(OnnxsmithError):
    """An input or an option is missing or ill-typed, or breaks a requirement of the model."""


class BuildError(OnnxsmithError):
    """Native code could not be built or loaded."""


class ResourceError(OnnxsmithError):
    """Memory or disk space ran out."""


class OnnxsmithWarning(UserWarning):
    """Something in a model is untidy, and was repaired or ignored."""
