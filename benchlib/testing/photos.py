"""Small datasets in published layouts, cut from the two photographs that scikit-learn bundles."""

import json
import random
from collections.abc import Iterator
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_sample_images

CLASSES = ("ant", "bee", "cat", "dog", "eel")


def crops(count: int) -> Iterator[Image.Image]:
    """Each unlike the others in place, size and shape."""
    photos, generator = [Image.fromarray(pixels) for pixels in load_sample_images().images], random.Random(0)
    for number in range(count):
        width, height = generator.randint(60, 200), generator.randint(60, 200)
        left, top = generator.randint(0, 640 - width), generator.randint(0, 427 - height)
        yield photos[number % 2].crop((left, top, left + width, top + height))


def write_folder(root: Path, count: int, untidy: bool = False) -> None:
    """Classes take turns. An untidy folder has as many good images, in many forms, and some rubbish."""
    forms = [("L", "JPG"), ("CMYK", "jpeg"), ("RGBA", "PNG"), ("P", "gif"), ("L", "png"), ("RGB", "webp")]
    for number, image in enumerate(crops(count)):
        mode, suffix = forms[number] if untidy and number < len(forms) else ("RGB", "jpg")
        (folder := root / CLASSES[number % len(CLASSES)]).mkdir(parents=True, exist_ok=True)
        image.convert(mode).save(folder / f"{number}.{suffix}")
    if untidy:
        (root / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
        (root / "cat" / "cut.jpg").write_bytes((root / "ant" / "0.JPG").read_bytes()[:500])


def write_coco(root: Path, count: int) -> None:
    """Image n has n % 4 boxes, and category ids have gaps."""
    (root / "train2017").mkdir(parents=True)
    images, annotations = [], []
    for number, image in enumerate(crops(count)):
        image.save(root / "train2017" / f"{number:012d}.jpg")
        images.append({"id": 7 * number, "file_name": f"{number:012d}.jpg"})
        for place in range(number % 4):
            box = [image.width * (0.2 + place / 10), image.height / 4, image.width / 3, image.height / 2]
            annotations.append({"image_id": 7 * number, "bbox": box, "category_id": 1 + 2 * place, "iscrowd": 0})
    categories = [{"id": 1 + 2 * place, "name": name} for place, name in enumerate(CLASSES)]
    (root / "annotations").mkdir()
    content = {"images": images, "annotations": annotations, "categories": categories}
    (root / "annotations" / "instances_train2017.json").write_text(json.dumps(content))
