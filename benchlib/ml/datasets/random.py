"""Generated JPEGs that compress, and so decode, like photographs."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from benchlib.core.options import Option, whole
from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Dataset, Items

_QUALITY = 90
_BYTES_PER_PIXEL = 0.3
_STAND_INS = 128


class Random(Dataset):
    summary = "Generated JPEGs with the file sizes of photographs."
    is_made_on_demand = True
    options: ClassVar = {
        "samples": Option(whole(1, 100_000_000), "How many images.", 1000),
        "size": Option(whole(1, 4096), "Their side in pixels.", 224),
        "classes": Option(whole(1, 1_000_000), "How many labels.", 10),
    }

    def extent(self, options: Settings, folder: Path) -> tuple[int, int]:
        return options["samples"], round(options["samples"] * (600 + _BYTES_PER_PIXEL * options["size"] ** 2))

    def class_names(self, options: Settings, folder: Path) -> dict[int, str]:
        return {label: str(label) for label in range(options["classes"])}

    def open(self, options: Settings, folder: Path) -> Items:
        return Textures(options["samples"], options["size"], options["classes"])


@dataclass
class Textures:
    samples: int
    size: int
    classes: int
    # Of the first image.
    seed: int = 0

    def __len__(self) -> int:
        return self.samples

    def __getitem__(self, index: int) -> tuple[bytes, int]:
        """Noise summed over scales, weaker at the fine ones as in nature. White noise would not compress."""
        import numpy as np
        from PIL import Image

        from benchlib.ml.modalities.images.pipeline import encode

        rng = np.random.default_rng(self.seed + index)
        falloff = rng.uniform(0.25, 1.0)  # smooth and busy scenes, for a spread of file sizes
        pixels = np.full((self.size, self.size, 3), 128, np.float32)
        for octave in range(self.size.bit_length()):
            side = max(2, self.size >> octave)
            channels = 3 if octave > 2 else 1  # fine detail is in brightness, not in colour
            noise = rng.integers(0, 256, (side, side, channels), np.uint8)
            layer = Image.fromarray(noise.squeeze()).resize((self.size, self.size), Image.Resampling.BILINEAR)
            strength = 0.45 * min(1.0, 2**octave / 32) ** falloff
            pixels += strength * (np.atleast_3d(np.asarray(layer, np.float32)) - 127.5)
        data = encode(pixels.clip(0, 255).astype(np.uint8), "JPEG", quality=_QUALITY)
        return data, int(rng.integers(self.classes))


def stand_in_images(split: str, size: int, classes: int) -> Textures:
    return Textures(_STAND_INS, size, classes, seed=0 if split == "train" else _STAND_INS)


COMPONENT = Random()
