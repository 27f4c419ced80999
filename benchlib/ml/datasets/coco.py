"""COCO 2017 detection (Lin et al., 2014), unpacked or as its zip archives."""

import math
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from benchlib.core.contracts import Invalid
from benchlib.core.settings import Settings, load_json
from benchlib.ml.contracts.loading import Items, Mapped
from benchlib.ml.datasets._published import Published, first_with, published_options
from benchlib.ml.datasets.random import stand_in_images
from benchlib.store.inputs import walk

_SITE = "http://images.cocodataset.org"
_ANNOTATIONS = "annotations_trainval2017.zip"
_MD5 = {"train": "cced6f7f71b7629ddf16f17bbcfab6b2", "val": "442b8da7639aecaf257c1dceb8ba8c80"}
_PUBLISHED_EXTENT = {"train": (118_287, 19_340_000_000), "val": (5_000, 816_000_000)}


class Coco(Published):
    summary = "COCO 2017's photographs with their objects' boxes."
    options: ClassVar = published_options("coco", *_MD5)
    expected = "annotations/instances_{split}2017.json and {split}2017/, or their zip archives"
    modality = "boxes"

    def archives(self, options: Settings) -> dict[str, str]:
        return {
            f"{_SITE}/annotations/{_ANNOTATIONS}": "f4bbac642086de4f52a3fdda2de5fa2c",
            f"{_SITE}/zips/{options['split']}2017.zip": _MD5[options["split"]],
        }

    def find(self, root: Path, options: Settings) -> Sequence[Path]:
        """The annotations, and the images."""
        split = f"{options['split']}2017"
        annotations = first_with([root / "annotations", root], [f"instances_{split}.json"])
        images = [folder for folder in (root / split, root / "images" / split) if folder.is_dir()]
        parts = [annotations or first_with([root], [_ANNOTATIONS]), images or first_with([root], [f"{split}.zip"])]
        return [part[0] for part in parts] if all(parts) else []

    def generated(self, options: Settings) -> Items:
        def with_box(index: int) -> tuple[bytes, bytes]:
            from benchlib.ml.modalities.boxes.packing import pack

            content, label = images[index]
            return content, pack([(32, 64, 160, 224, label + 1)])

        images = stand_in_images(options["split"], 256, 80)
        return Mapped(with_box, range(len(images)))

    def files(self, options: Settings, folder: Path) -> dict[str, Path]:
        parts = self.parts(options, folder)
        return {file.name: file for part in parts for file in (walk(part) if part.is_dir() else [part])}

    def extent(self, options: Settings, folder: Path) -> tuple[int, int]:
        parts = self.parts(options, folder)
        if not (parts and parts[1].is_dir()):
            return _PUBLISHED_EXTENT[options["split"]]
        sizes = [file.stat().st_size for file in walk(parts[1])]
        return len(sizes), sum(sizes)

    def open(self, options: Settings, folder: Path) -> Items:
        annotations, images = self.parts(options, folder)
        try:
            return _images(annotations, images, f"{options['split']}2017")
        except (ValueError, TypeError, zipfile.BadZipFile) as error:
            raise Invalid(f"{annotations} or {images.name} is damaged: {error}; mend it, or fetch it again") from None
        except KeyError as error:
            raise Invalid(f"{annotations} is not in COCO's detection format: it lacks {error}") from None

    def describe(self, items: Mapped, index: int) -> str:
        return str(items.keys[index][1])


def _without_outline(entry: dict[str, Any]) -> dict[str, Any]:
    entry.pop("segmentation", None)  # most of the file, and gigabytes once parsed
    return entry


def _key(image_id: Any) -> str:
    return str(image_id).removesuffix(".0")


def _box(annotation: dict[str, Any]) -> tuple[float, ...]:
    with suppress(TypeError, ValueError):
        left, top, width, height = map(float, annotation["bbox"])
        if math.isfinite(left + top + width + height):
            return left, top, left + width, top + height, int(annotation["category_id"])
    raise ValueError(f"image {annotation['image_id']} has the bbox {annotation['bbox']}, which is not four numbers")


def _images(annotations: Path, images: Path, split: str) -> Mapped:
    from benchlib.ml.modalities.boxes.packing import pack

    folder = images if images.is_dir() else zipfile.Path(images, f"{split}/")
    packed = annotations.name.lower() == _ANNOTATIONS
    file = zipfile.Path(annotations, f"annotations/instances_{split}.json") if packed else annotations
    content = load_json(file.read_bytes(), object_hook=_without_outline)
    # Some tools write numbers as text, and ids need not be numbers.
    class_names = {int(category["id"]): category["name"] for category in content["categories"]}
    ids_and_names = [(_key(image["id"]), str(image["file_name"])) for image in content["images"]]
    boxes = defaultdict(list)
    for annotation in content["annotations"]:
        if not int(annotation.get("iscrowd") or 0):  # a crowd's box is a region to ignore, not an object
            boxes[_key(annotation["image_id"])].append(_box(annotation))

    def sample(key: tuple[str, str]) -> tuple[bytes | Path, bytes]:
        image = folder / key[1]
        return image if isinstance(image, Path) else image.read_bytes() if image.exists() else b"", pack(boxes[key[0]])

    return Mapped(sample, ids_and_names, class_names)


COMPONENT = Coco()
