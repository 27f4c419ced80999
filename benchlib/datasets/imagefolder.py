"""The user's own folder of images."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import ClassVar

from benchlib.core.loading import Dataset, Items
from benchlib.core.options import TEXT, Option
from benchlib.core.settings import Settings
from benchlib.support.inputs import locate, walk

_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")
_SPLITS = ("train", "val", "valid", "validation", "test")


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
            yield "path", f"{root} holds no images; name a folder with {', '.join(_SUFFIXES)} files"

    def doubts(self, options: Settings, folder: Path) -> Iterator[str]:
        names = sorted(path.name for path in locate(options["path"], folder).glob("[!._]*/"))
        if "train" in map(str.lower, names) and all(name.lower() in _SPLITS for name in names):
            yield f"the classes are {', '.join(names)}, which look like splits; set `path` to {options['path']}/train"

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
        return _Images(self.files(options, folder))

    def describe(self, items: Items, index: int) -> str:
        assert isinstance(items, _Images)
        return items.names[index]


def _images(root: Path) -> Iterator[Path]:
    return (path for path in walk(root) if path.suffix.lower() in _SUFFIXES)


def _class_of(name: str) -> str:
    return name.partition("/")[0] if "/" in name else ""


def _classes(names: Iterable[str]) -> list[str]:
    return sorted(set(map(_class_of, names)))


class _Images:
    def __init__(self, files: dict[str, Path]) -> None:
        self.files = files
        self.names = list(files)
        self.labels = {name: label for label, name in enumerate(_classes(files))}

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> tuple[Path, int]:
        name = self.names[index]
        return self.files[name], self.labels[_class_of(name)]


COMPONENT = ImageFolder()
