"""The one image pipeline that every loader runs."""

import io
import math
import random

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from benchlib.ml.contracts.loading import ImageTransform
from benchlib.ml.modalities.images import shades

# Left, top, right and bottom.
Window = tuple[float, float, float, float]
_CROP_ATTEMPTS = 10
_MEAN, _DEVIATION = (
    255 * np.array(values, np.float32).reshape(3, 1, 1) for values in (ImageTransform.MEAN, ImageTransform.DEVIATION)
)


def decode(data: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(data))
    image.load()
    return image


def encoding(image: Image.Image) -> str:
    """Such as "JPEG RGB": all that decides whether another decoder gives Pillow's pixels."""
    name = f"{image.format} {image.mode}"
    if name == "JPEG CMYK" and "adobe" not in image.info:
        return f"{name} without Adobe's marker"
    return f"animated {name}" if image.format == "WEBP" and getattr(image, "is_animated", False) else name


def encode(pixels: NDArray[np.uint8], file_format: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, file_format, **options)
    return buffer.getvalue()


def window(width: int, height: int, crop: str, generator: random.Random | None = None) -> Window:
    """The part of an image that is kept. The random one is drawn as torchvision's RandomResizedCrop draws it."""
    if crop == "none":
        return 0, 0, width, height
    draw = generator or random
    for _ in range(_CROP_ATTEMPTS if crop == "random" else 0):
        area = width * height * draw.uniform(*ImageTransform.CROP_AREA)
        aspect = math.exp(draw.uniform(*map(math.log, ImageTransform.CROP_ASPECT)))
        across, down = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < across <= width and 0 < down <= height:
            x, y = draw.randint(0, width - across), draw.randint(0, height - down)
            return x, y, x + across, y + down
    side = min(width, height)
    left, top = (width - side) / 2, (height - side) / 2
    return left, top, left + side, top + side


def to_array(image: Image.Image, size: int, kept: Window | None = None, flip: bool = False) -> NDArray[np.uint8]:
    """RGB, channels first: a window, by default the central square, scaled by Pillow's antialiased bilinear filter.

    EXIF rotation is not applied, as in torchvision's ImageFolder.
    """
    image, kept = in_rgb(image), kept or window(*image.size, "center")
    if image.size != (size, size) or kept != (0, 0, size, size):
        image = image.resize((size, size), Image.Resampling.BILINEAR, kept)
    if flip:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return np.asarray(image).transpose(2, 0, 1).copy()


def in_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "RGB":
        return image
    return (shades.in_eight_bits(image) if shades.is_deep(image) else image).convert("RGB")


def normalised(pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
    result = pixels.astype(np.float32)
    result -= _MEAN
    result /= _DEVIATION
    return result


def denormalised(values: NDArray[np.float32]) -> NDArray[np.float32]:
    return values * _DEVIATION + _MEAN
