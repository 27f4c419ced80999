"""What the datasets of named files share. They differ only in how they find their rows."""

import os
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchlib.components.plugins import function_problems
from benchlib.core.contracts import Failure
from benchlib.core.options import POSITIVE, TEXT, Option, list_of, whole
from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Dataset, Items, Mapped
from benchlib.ml.datasets.imagefolder import IMAGE_SUFFIXES
from benchlib.ml.modalities.files import bundles
from benchlib.ml.modalities.files.bundles import Note, Part, Recipe, Sort

_SUFFIXES: dict[Sort, Sequence[str]] = {
    "image": IMAGE_SUFFIXES,
    "audio": (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".aac", ".aif", ".aiff", ".au", ".wma", ".sph"),
    "video": (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".wmv", ".flv", ".ogv"),
}
SORTS = {suffix: sort for sort, suffixes in _SUFFIXES.items() for suffix in suffixes}
# Narrower than for a Dataset's items, since `labelled_image` or `segment_a` may well be photographs.
_MASK_NAME = re.compile(r"mask|trimap|segmentation|annotation|(?<![a-z])(label|seg|gt)s?(?![a-z])", re.IGNORECASE)
_SOUND_NAME = re.compile("audio|sound|speech", re.IGNORECASE)
_CLIP_NAME = re.compile("video|clip", re.IGNORECASE)
_MOST_CLASS_NUMBER = 100_000
_APPLIES_TO = {"sample_rate": "audio", "seconds": "audio", "frames": "video", "frame_step": "video"}

_USUAL = Recipe()
DECODING = {
    "masks": Option(list_of(TEXT), "Which of `files` are masks. Default: images named like mask or label."),
    "sample_rate": Option(whole(1000, 768_000), "Audio is resampled to this many a second.", _USUAL.sample_rate),
    "seconds": Option(POSITIVE | {"maximum": 86_400}, "Audio is cut or padded to this. Default: the median length."),
    "frames": Option(whole(1, 10_000), "The frames of a video clip.", _USUAL.frames),
    "frame_step": Option(whole(1, 10_000), "Take every so many frames.", _USUAL.frame_step),
    "decode": Option(TEXT, "Your own function from a sample's files to arrays, as file.py:name."),
}


class Row(NamedTuple):
    name: str
    # From the dataset's root, in the order of `files`.
    paths: list[str]
    label: str


class Mistake(Failure):
    def __init__(self, option: str, message: str) -> None:
        super().__init__(message)
        self.option = option


class NamedFiles(Dataset):
    modality = "files"
    libraries = ("av",)

    @abstractmethod
    def root(self, options: Settings, folder: Path) -> Path: ...

    @abstractmethod
    def rows(self, options: Settings, folder: Path) -> list[Row]:
        """At least one. Raises Mistake."""

    def review(self, options: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        yield from function_problems("decode", options, folder)
        try:
            if len(set(map(str.casefold, options["files"]))) < len(options["files"]):
                raise Mistake("files", "`files` has a name twice; remove one")
            rows = self.rows(options, folder)
            _require_files(rows, self.root(options, folder))
            _require_effect(options, _sorts(rows, options))
        except Mistake as mistake:
            yield mistake.option, str(mistake)

    def files(self, options: Settings, folder: Path) -> dict[str, Path]:
        root = self.root(options, folder)
        return {path: root / path for row in self.rows(options, folder) for path in row.paths}

    def class_names(self, options: Settings, folder: Path) -> dict[int, str] | None:
        try:
            return {number: name for name, number in _classes(self.rows(options, folder)).items()}
        except Mistake:  # the review says so
            return None

    def extent(self, options: Settings, folder: Path) -> tuple[int, int]:
        root, rows = self.root(options, folder), self.rows(options, folder)
        return len(rows), sum(os.path.getsize(root / path) for row in rows for path in row.paths)

    def open(self, options: Settings, folder: Path) -> Items:
        rows, recipe = self.rows(options, folder), Recipe(*(options[name] for name in Recipe._fields))
        root, sorts, classes = self.root(options, folder), _sorts(rows, options), _classes(rows)

        def bundle(row: Row) -> tuple[bytes, int]:
            parts = [Part(*column, path) for column, path in zip(sorts.items(), row.paths, strict=True)]
            files = [(root / path).read_bytes() for path in row.paths]
            return bundles.pack(files, Note(row.name, parts, recipe)), classes[row.label]

        return Mapped(bundle, rows)

    def describe(self, items: Items, index: int) -> str:
        from benchlib.ml.modalities.files.findings import describe

        return describe(items[index][0])


def and_more(count: int, what: str) -> str:
    return f" (and {count - 1} more {what})" if count > 1 else ""


def _require_files(rows: Sequence[Row], root: Path) -> None:
    missing = [(row, path) for row in rows for path in row.paths if not os.path.isfile(root / path)]
    if missing:
        row, path = missing[0]
        fix = "correct or remove the row"
        if "://" in path:
            raise Mistake("path", f"{row.name}: {path} is a URL; copy the files to this machine, and list their paths")
        if os.path.isdir(root / path):
            raise Mistake("path", f"{row.name}: {root / path} is a folder; name one file in each cell")
        if len(missing) >= len(rows):
            fix = "set `root` to the folder that the paths start from"
        raise Mistake("path", f"{row.name}: there is no file {root / path}{and_more(len(missing), 'missing')}; {fix}")


def _require_effect(options: Settings, sorts: dict[str, Sort]) -> None:
    """A result must not be labelled with a setting that did nothing."""
    for option, sort in _APPLIES_TO.items():
        if options[option] != getattr(_USUAL, option) and sort not in sorts.values():
            found = ", ".join(f"`{name}` is read as {sorts[name]}" for name in sorts)
            why = "your `decode` function does all the decoding" if options["decode"] else f"it is for {sort}: {found}"
            raise Mistake(option, f"`{option}` would do nothing, since {why}; remove it")


def _sorts(rows: Sequence[Row], options: Settings) -> dict[str, Sort]:
    names, masks = options["files"], options["masks"]
    if strangers := set(masks or []) - set(names):
        raise Mistake("masks", f"`{min(strangers)}` is not among `files`; choose from {', '.join(names)}")
    if options["decode"]:
        return dict.fromkeys(names, "own")
    sorts = {name: _sort(name, place, rows) for place, name in enumerate(names)}
    images = [name for name in names if sorts[name] == "image"]
    if masks is None:
        masks = [name for name in images if _MASK_NAME.search(name)]
        masks = masks if len(masks) < len(images) else []
    if masks and not set(masks) < set(images):
        raise Mistake("masks", "a mask must be an image file that goes with another; correct `masks`, or use `decode`")
    return sorts | dict.fromkeys(masks, "mask")


def _sort(name: str, place: int, rows: Sequence[Row]) -> Sort:
    """That of the first file with a known suffix. Any file that is of another sort will count as damaged."""
    suffixes = (os.path.splitext(row.paths[place])[1].lower() for row in rows)
    if not (suffix := next(filter(SORTS.__contains__, suffixes), None)):
        raise Mistake(
            "files",
            f"{rows[0].name}: {rows[0].paths[place]} is not named like an image, audio or video; "
            "add `decode: file.py:name`, a function from the files' bytes to arrays",
        )
    if suffix == ".gif" and _CLIP_NAME.search(name):
        return "video"
    return "audio" if SORTS[suffix] == "video" and _SOUND_NAME.search(name) else SORTS[suffix]


def _classes(rows: Sequence[Row]) -> dict[str, int]:
    """Whole numbers stand for themselves, and names are numbered in their sorted order."""
    names = sorted({row.label for row in rows})
    if all(re.fullmatch("0|[1-9][0-9]{0,8}", name) and int(name) < _MOST_CLASS_NUMBER for name in names):
        return {name: int(name) for name in names}
    return {name: number for number, name in enumerate(names)}
