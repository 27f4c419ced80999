"""The user's own folder of images."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import ClassVar

from benchlib.core.options import TEXT, Option
from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Dataset, Items, Mapped
from benchlib.store.inputs import entries, is_file, locate, walk

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")
_SPLITS = ("train", "val", "valid", "validation", "test")
_NAMES_SHOWN = 3


class ImageFolder(Dataset):
    summary = "Your own images. Each subfolder is a class."
    options: ClassVar = {"path": Option(TEXT, "The folder.", required=True, is_path=True)}

    def root(self, options: Settings, folder: Path) -> Path:
        return locate(options["path"], folder)

    def review(self, options: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        root = self.root(options, folder)
        if not root.is_dir():
            yield "path", f"there is no folder {root}; write its path relative to the spec file"
        elif next(_images(root), None) is None:
            only = f", only {others}" if (others := _left_out(root)[1]) else ""
            yield "path", f"{root} holds no images{only}; name a folder with {', '.join(IMAGE_SUFFIXES)} files"

    def likely_mistakes(self, options: Settings, folder: Path) -> Iterator[str]:
        root = self.root(options, folder)
        names = sorted(path.name for path in root.glob("[!._]*/"))
        if "train" in map(str.lower, names) and all(name.lower() in _SPLITS for name in names):
            yield f"the classes are {', '.join(names)}, which look like splits; set `path` to {options['path']}/train"
        if advice := self.lost_labels(options, folder):
            yield advice
        count, others = _left_out(root)
        if count:
            yield f"left out {count} that cannot be read as images: {others}; convert or repair those that you meant"

    def lost_labels(self, options: Settings, folder: Path) -> str | None:
        """Advice, if this is ImageNet's validation set as it is published: one folder, with the labels elsewhere."""
        root = self.root(options, folder)
        if not any(path.suffix.lower() in IMAGE_SUFFIXES for path in root.glob("ILSVRC2012_val_*")):
            return None
        return (
            f"ImageNet's validation images lie loose in {root.name}/, so they count as one class and no accuracy on "
            f"them is right; move each into the folder of its class, such as {root.name}/n01440764/. "
            "torchvision.datasets.ImageNet(FOLDER, split='val') makes such a val/ in a folder that holds only "
            "ILSVRC2012_img_val.tar and ILSVRC2012_devkit_t12.tar.gz"
        )

    def splits(self, options: Settings, folder: Path) -> tuple[Settings, Settings] | None:
        names = {path.name.lower(): path.name for path in self.root(options, folder).glob("[!._]*/")}
        found = [{"path": f"{options['path'].rstrip('/')}/{names[split]}"} for split in _SPLITS if split in names]
        return (found[0], found[1]) if "train" in names and found[1:] else None

    def class_names(self, options: Settings, folder: Path) -> dict[int, str]:
        return dict(enumerate(_classes(self.files(options, folder))))

    def files(self, options: Settings, folder: Path) -> dict[str, Path]:
        root = self.root(options, folder)
        return {str(path.relative_to(root)): path for path in _images(root)}

    def extent(self, options: Settings, folder: Path) -> tuple[int, int]:
        sizes = [path.stat().st_size for path in self.files(options, folder).values()]
        return len(sizes), sum(sizes)

    def open(self, options: Settings, folder: Path) -> Items:
        files = self.files(options, folder)
        labels = {name: label for label, name in enumerate(_classes(files))}
        return Mapped(lambda name: (files[name], labels[class_of(name)]), list(files))

    def describe(self, items: Mapped, index: int) -> str:
        return str(items.keys[index])


def _images(root: Path) -> Iterator[Path]:
    return (path for path in walk(root) if path.suffix.lower() in IMAGE_SUFFIXES)


def _left_out(root: Path) -> tuple[int, str]:
    """How many files, and words for them. Each type is named, so that labels in .txt do not hide photos in .heic."""
    sorts: dict[str, list[str]] = {}
    for entry in entries(root):
        suffix = os.path.splitext(entry.name)[1].lower()
        if not is_file(entry):
            sorts.setdefault("dangling" if entry.is_symlink() else "special", []).append(entry.path)
        elif suffix not in IMAGE_SUFFIXES:
            sorts.setdefault(suffix or "without a suffix", []).append(entry.path)
    words = []
    for sort, paths in sorted(sorts.items()):
        names = [os.path.relpath(path, root) for path in paths[:_NAMES_SHOWN]] + ["…"] * (len(paths) > _NAMES_SHOWN)
        links = f" link{'s' * (len(paths) > 1)}" if sort == "dangling" else ""
        words.append(f"{len(paths)} {sort}{links} ({', '.join(names)})")
    return sum(map(len, sorts.values())), ", ".join(words)


def class_of(name: str) -> str:
    return name.partition("/")[0] if "/" in name else ""


def _classes(names: Iterable[str]) -> list[str]:
    return sorted(set(map(class_of, names)))


COMPONENT = ImageFolder()
