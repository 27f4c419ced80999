"""The one image pipeline that every loader runs."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image


def load_decoders() -> None:
    """Import them now, or every worker would on the clock."""
    # Pillow tries formats in the order of their import. Without preinit, JPEG and PNG come after dozens of others.
    Image.preinit()
    Image.init()


def decode(data: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(data))
    image.load()
    return image


def encode(pixels: NDArray[np.uint8], file_format: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, file_format, **options)
    return buffer.getvalue()


def to_array(image: Image.Image, size: int) -> NDArray[np.uint8]:
    """RGB, channels first: the central square, scaled to `size` by Pillow's antialiased bilinear filter.

    EXIF rotation is not applied, as in torchvision's ImageFolder.
    """
    image = image.convert("RGB")
    if image.size != (size, size):
        side = min(image.size)
        left, top = (image.width - side) / 2, (image.height - side) / 2
        image = image.resize((size, size), Image.Resampling.BILINEAR, (left, top, left + side, top + side))
    return np.asarray(image).transpose(2, 0, 1).copy()
