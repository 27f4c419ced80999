"""scikit-learn's copy of the UCI optical digits (Alpaydin and Kaynak, 1998)."""

from pathlib import Path

from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Dataset, Items


class Digits(Dataset):
    summary = "1,797 real handwritten digits as 8×8 greyscale PNGs. So small that overhead is all there is."
    libraries = ("scikit-learn",)

    def extent(self, options: Settings, folder: Path) -> tuple[int, int]:
        return 1797, 1797 * 120

    def open(self, options: Settings, folder: Path) -> Items:
        from sklearn.datasets import load_digits

        from benchlib.ml.modalities.images.pipeline import encode

        digits = load_digits()
        images = (digits.images * 255 / 16).round().astype("uint8")  # the source counts ink from 0 to 16
        return [(encode(image, "PNG"), int(label)) for image, label in zip(images, digits.target, strict=True)]


COMPONENT = Digits()
