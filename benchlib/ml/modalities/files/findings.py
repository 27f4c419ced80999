"""What a conversion learns of the files, by decoding as much of each as a trial will."""

import io
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import isclose
from statistics import median_high
from typing import NamedTuple

from PIL import ExifTags, Image, UnidentifiedImageError

from benchlib.ml.contracts.converted import Converted
from benchlib.ml.modalities.files import bundles
from benchlib.ml.modalities.files.bundles import Note, Recipe, Sort
from benchlib.ml.modalities.images import items, pipeline

# A mask is delivered in the first of these modes that holds the values of all samples.
_MASK_MODES = ("L", "I", "F", "RGB")
_ASPECT_TOLERANCE = 0.05
_MUCH_PADDING = 0.5

# Each follows a count of the files that are so, and {} takes the first of them.
_MISFIT = "masks have another shape than their image, and are stretched over it, as in {}"
_SHORT = "clips end early and are filled with black, as in {}; lower `dataset.frames` or `dataset.frame_step`"
_ROTATED = "images have an EXIF rotation, which is not applied, so their masks may not lie on them, as in {}"
_TRANSPARENT = "masks have transparency, which is dropped, as in {}; if it marks the objects, use `decode`"
_ANIMATED = (
    "images have several frames, of which only the first is decoded, as in {}; "
    "put GIF clips under the name `video`, or use `decode`"
)
_COLOURED = (
    "masks are in RGB, as in {}, so the others are turned into RGB too and may lose their class numbers; "
    "save all masks in one mode"
)


class Found(NamedTuple):
    size: tuple[int, int] | None = None
    # In samples or frames.
    length: int = 0
    mask_mode: str = "L"
    is_like_mask: bool = False
    deep_shades: pipeline.Shades | None = None
    oddities: tuple[str, ...] = ()


def examine(bundle: bytes) -> tuple[Note, list[Found]]:
    note = bundles.note_in(bundle)
    files = zip(note.parts, bundles.files_in(bundle), strict=True)
    return note, [_examine_file(part.sort, file, note.recipe) for part, file in files]


def describe(bundle: bytes) -> str:
    """Its row, with those of its files that cannot be decoded."""
    note, damaged = bundles.note_in(bundle), []
    for part, file in zip(note.parts, bundles.files_in(bundle), strict=True):
        try:
            _examine_file(part.sort, file, note.recipe)
        except LookupError as absent:  # the file may well be intact
            damaged.append(part._replace(path=f"{part.path or part.name}: {absent}"))
        except Exception:  # decoders raise many kinds
            damaged.append(part)
    return str(note._replace(parts=damaged or note.parts))


def _examine_file(sort: Sort, file: bytes, recipe: Recipe) -> Found:
    if sort == "own":
        return Found()
    if sort in ("image", "mask"):
        image = pipeline.decode(file)
        deep = pipeline.is_deep(image)
        mode = "RGB" if len(image.getbands()) > 2 else "F" if image.mode == "F" else "I" if deep else "L"
        its_shades = pipeline.shades_of(image) if deep and sort == "image" else None
        return Found(image.size, 0, mode, items.has_few_colours(image), its_shades, _oddities(image, sort, mode))
    from benchlib.ml.modalities.files import media

    if sort == "audio":
        return Found(length=len(media.waveform(file, recipe.sample_rate, _audio_length(recipe))))
    sizes = [picture.size for picture in media.pictures(file, recipe.frames, recipe.frame_step)]
    return Found(sizes[0], len(sizes), oddities=(_SHORT,) if len(sizes) < recipe.frames else ())


def _oddities(image: Image.Image, sort: Sort, mask_mode: str) -> tuple[str, ...]:
    is_mask = sort == "mask"
    holds = {
        _COLOURED: is_mask and mask_mode == "RGB",
        _TRANSPARENT: is_mask and image.mode in ("LA", "RGBA") and image.getchannel("A").getextrema() != (255, 255),
    }
    # No trial reads these parts of a file, so damage in them must not cost the sample.
    with suppress(Exception):
        holds[_ROTATED] = not is_mask and image.getexif().get(ExifTags.Base.Orientation) in range(2, 9)
        # A camera's JPEG with a preview in it counts as MPO.
        holds[_ANIMATED] = image.format != "MPO" and getattr(image, "is_animated", False)
    return tuple(oddity for oddity in holds if holds[oddity])


def _audio_length(recipe: Recipe) -> int | None:
    return max(round(recipe.seconds * recipe.sample_rate), 1) if recipe.seconds else None


class _Column:
    """All the files of one name."""

    def __init__(self) -> None:
        self.lengths, self.mask_mode, self.is_like_mask = array("q"), "L", True
        self.sides: set[int | None] = set()
        # For each oddity, how many files have it, and the first of them.
        self.odd, self.first_odd = Counter[str](), dict[str, str]()

    def add(self, found: Found, note: Note, misfits: bool) -> None:
        self.lengths.append(found.length)
        self.mask_mode = max(self.mask_mode, found.mask_mode, key=_MASK_MODES.index)
        self.is_like_mask &= found.is_like_mask
        if found.size:
            self.sides.add(found.size[0] if found.size[0] == found.size[1] else None)
        for oddity in (*found.oddities, *[_MISFIT] * misfits):
            self.odd[oddity] += 1
            self.first_odd.setdefault(oddity, str(note))


def summarise(findings: Iterable[tuple[Note, list[Found]]], data: Converted) -> list[str]:
    columns, deep = defaultdict[str, _Column](_Column), {}
    for note, files in findings:
        pairs = list(zip(note.parts, files, strict=True))
        picture = next((found.size for part, found in pairs if part.sort == "image"), None)
        for part, found in pairs:
            columns[part.name].add(found, note, part.sort == "mask" and _misfits(found.size, picture))
            if found.deep_shades:
                deep[part.path] = found.deep_shades
    if not columns:
        return []
    sorts = {part.name: part.sort for part in note.parts}
    pictured = [name for name in sorts if sorts[name] in ("image", "video")]
    sides = {side for name in pictured for side in columns[name].sides}
    data.side, data.takes_transform = sides.pop() if len(sides) == 1 else None, bool(pictured)
    heard = [name for name in sorts if sorts[name] == "audio"]
    data.details = {
        # Lists, because the facts are stored with their keys sorted.
        "parts": list(sorts.items()),
        "recipe": list(note.recipe),
        "lengths": {name: _audio_length(note.recipe) or median_high(columns[name].lengths) for name in heard},
        "mask_modes": {name: columns[name].mask_mode for name in sorts if sorts[name] == "mask"},
    }
    warnings = [warning for name in sorts for warning in _warnings(name, sorts, columns[name], data)]
    return warnings + pipeline.review(deep)


def _misfits(mask: tuple[int, int] | None, picture: tuple[int, int] | None) -> bool:
    return bool(mask and picture and not isclose(mask[0] / mask[1], picture[0] / picture[1], rel_tol=_ASPECT_TOLERANCE))


def _warnings(name: str, sorts: dict[str, Sort], column: _Column, data: Converted) -> Iterator[str]:
    total = len(column.lengths)
    harmless = {_COLOURED: column.odd[_COLOURED] == total, _ROTATED: "mask" not in sorts.values()}
    for oddity, count in column.odd.items():
        if not harmless.get(oddity):
            yield f"{count} of {total} {oddity.format(column.first_odd[oddity])}"
    if sorts[name] == "audio":
        padding = 1 - sum(column.lengths) / total / data.details["lengths"][name]
        if padding > _MUCH_PADDING:
            yield f"{padding:.0%} of `{name}` is padding; lower `dataset.seconds`"
    if sorts[name] == "image" and column.is_like_mask and list(sorts.values()).count("image") > 1:
        yield f"`{name}` has few colours, but is scaled as an image; if it is a mask, add `masks: [{name}]`"


def media_sort(data: bytes) -> Sort | None:
    """None for an image, which FFmpeg would take for a video, and for what neither can read."""
    try:
        # Pillow also recognises an MPEG stream, though it cannot decode one.
        if Image.open(io.BytesIO(data)).format != "MPEG":
            return None
    except UnidentifiedImageError:
        pass
    except Exception:  # a damaged image
        return None
    from benchlib.ml.modalities.files import media

    return media.sort_of(data)
