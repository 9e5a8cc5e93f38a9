"""Decoding image files, with Pillow."""

from __future__ import annotations

import io

import numpy as np

from onnxsmith.core import ops
from onnxsmith.core.dtypes import UINT8, Array
from onnxsmith.core.tensor import Tensor
from onnxsmith.errors import UnsupportedError
from onnxsmith.operators.arguments import choice, expect_rank
from onnxsmith.operators.registry import operator

#: Those of the standard. Pillow knows more, and starts other programs for some of them.
_FORMATS = ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")
_CHANNELS = {"RGB": [0, 1, 2], "BGR": [2, 1, 0], "Grayscale": [0]}


@operator("ImageDecoder")
def image_decoder(stream: Tensor, *, pixel_format: str) -> Tensor:
    expect_rank(stream, 1, "the encoded stream")
    channels = choice("pixel_format", pixel_format, _CHANNELS)

    def decode(data: Array) -> list[Array]:
        return [_pixels(data.tobytes(), "L" if len(channels) == 1 else "RGB")[..., channels]]

    return ops.host(decode, [stream], [(UINT8, [None, None, len(channels)])])[0]


def _pixels(data: bytes, mode: str) -> Array:
    """[height, width, channels]. As the standard asks, it is empty if the file is broken."""
    try:
        from PIL import Image
    except ImportError:
        message = "ImageDecoder needs Pillow: run `pip install 'onnxsmith[images]'`"
        raise UnsupportedError(message) from None
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as file:
            image: Image.Image = file
            if image.mode.startswith("I"):  # Pillow would clip 16-bit grey instead of scaling it.
                image = Image.fromarray((np.asarray(image) >> 8).astype(UINT8))
            return np.atleast_3d(np.asarray(image.convert(mode)))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return np.zeros((0, 0, len(mode)), UINT8)
