"""The one image pipeline that every loader runs."""

import io
import math
import random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from benchlib.core.contracts import Invalid
from benchlib.ml.contracts.loading import ImageTransform

_SIXTEEN_BITS = 65535
# Resampling leaves floats a little outside 0 to 1.
_OVERSHOOT = 0.1
# Below this share of white, an image keeps fewer than 16 of its shades.
_DIM = 1 / 16
_REMEDY = "save them as 8- or 16-bit PNGs that fill their range, or deliver tensors from a Dataset of your own"
# Left, top, right and bottom.
Window = tuple[float, float, float, float]
_CROP_ATTEMPTS = 10
_MEAN, _DEVIATION = (
    255 * np.array(values, np.float32).reshape(3, 1, 1) for values in (ImageTransform.MEAN, ImageTransform.DEVIATION)
)


class Shades(NamedTuple):
    lowest: float
    highest: float
    # The value that stands for white, where 0 is black. None if no usual range holds the image.
    white: int | None
    # Whether the file says so. Otherwise it is the narrowest usual range that holds the values.
    is_declared: bool

    def __str__(self) -> str:
        return f"values from {self.lowest:g} to {self.highest:g}"


def is_deep(image: Image.Image) -> bool:
    """Grey images of more than 8 bits, which Pillow's conversion to RGB would clip to white or round to black."""
    return image.mode[0] in "IF"


def _is_sixteen_bit(image: Image.Image) -> bool:
    # Pillow stretches a PGM's own maximum to 16 bits, and holds it in 32.
    return image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PPM", "PNG"))


def shades_of(image: Image.Image) -> Shades:
    values = np.asarray(image)
    lowest, highest = float(values.min()), float(values.max())
    if _is_sixteen_bit(image):
        return Shades(lowest, highest, _SIXTEEN_BITS, True)
    if image.mode == "F" and lowest >= -_OVERSHOOT and highest <= 1 + _OVERSHOOT:
        return Shades(lowest, highest, 1, False)
    white = next((limit for limit in (255, _SIXTEEN_BITS) if lowest >= 0 and highest <= limit), None)
    return Shades(lowest, highest, white, False)


def in_eight_bits(image: Image.Image) -> Image.Image:
    white, values = _SIXTEEN_BITS if _is_sixteen_bit(image) else _white("an image", shades_of(image)), np.asarray(image)
    levels = values // 256 if white == _SIXTEEN_BITS else (values * (255 / white)).round().clip(0, 255)
    return Image.fromarray(levels.astype(np.uint8))


def _white(name: str, shades: Shades) -> int:
    if shades.white is None:
        raise Invalid(f"{name} has {shades}, and such images do not say which are black and white; {_REMEDY}")
    return shades.white


def review(named: dict[str, Shades]) -> list[str]:
    """Warnings about a dataset's deep images. Raises Invalid where they would not all be read on one usual scale."""
    lit = {name: shades for name, shades in named.items() if shades.lowest or shades.highest}
    warnings = _review_undeclared({name: shades for name, shades in lit.items() if not shades.is_declared})
    highest = max((shades.highest for shades in lit.values() if shades.is_declared), default=_SIXTEEN_BITS)
    if highest < _DIM * _SIXTEEN_BITS:
        warnings.append(f"the 16-bit images reach only {highest:g} of 65535, so they arrive nearly black; {_REMEDY}")
    return warnings


def _review_undeclared(named: dict[str, Shades]) -> list[str]:
    if not named:
        return []
    examples = {_white(name, shades): f"{name} has {shades}" for name, shades in named.items()}
    unsaid = "integer or float images do not say which value is white"
    if len(examples) > 1:
        raise Invalid(f"{unsaid}, and these suggest different ones: {', but '.join(examples.values())}; {_REMEDY}")
    (white,) = examples
    whole = Shades(min(s.lowest for s in named.values()), max(s.highest for s in named.values()), white, False)
    if whole.highest < _DIM * white:
        raise Invalid(f"{unsaid}, and these have {whole}, which fill no usual range; {_REMEDY}")
    return [f"{unsaid}; {len(named)} with {whole} are read as 0 to {white}; if that is wrong, {_REMEDY}"]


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
    return (in_eight_bits(image) if is_deep(image) else image).convert("RGB")


def normalised(pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
    result = pixels.astype(np.float32)
    result -= _MEAN
    result /= _DEVIATION
    return result


def denormalised(values: NDArray[np.float32]) -> NDArray[np.float32]:
    return values * _DEVIATION + _MEAN
