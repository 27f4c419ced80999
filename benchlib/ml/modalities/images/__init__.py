"""Images with a class each, and the decoders that can take the place of Pillow's."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from benchlib.core.settings import Settings
from benchlib.core.tasks import Outcome
from benchlib.ml.contracts.converted import Converted
from benchlib.ml.modalities import Modality, Pairs, Probes

_DEFAULT_SIZE = 224
# The encodings that every decoder reads as Pillow does, and those that torchvision's and DALI's do.
PLAIN = ("JPEG RGB", "JPEG L", "MPO RGB", "PNG RGB", "PNG L")
COMMON = (*PLAIN, "JPEG CMYK", "PNG RGBA", "PNG LA", "PNG P", "PNG 1", "PNG I;16", "WEBP RGB", "WEBP RGBA")


class Images(Modality):
    noun = "image"
    takes_transform: ClassVar[bool] = True
    preload = (f"{__name__}.preparation",)
    quality_metrics: ClassVar[Sequence[str]] = ("accuracy", "top5_accuracy")
    step_inputs: ClassVar[str | None] = "arrays"

    def examine(self, encoded: bytes) -> Any:
        from benchlib.ml.modalities.images import pipeline

        image = pipeline.decode(encoded)
        return pipeline.encoding(image), *image.size, pipeline.shades_of(image) if pipeline.is_deep(image) else None

    def summarise(self, found: Iterator[tuple[int, Any]], name: Callable[[int], str], data: Converted) -> list[str]:
        from benchlib.ml.modalities.images import pipeline

        sides, deep = set(), {}
        for number, (encoding, width, height, its_shades) in found:
            sides.add(width if width == height else None)
            data.encodings[encoding] = max(data.encodings.get(encoding, 0), width * height)
            if encoding not in PLAIN:
                data.unusual.setdefault(encoding, []).append(number)
            if its_shades:
                deep[name(number)] = its_shades
        data.side = sides.pop() if len(sides) == 1 else None
        return pipeline.review(deep)

    def prepare(self, data: Converted, settings: Settings, make_own: Callable[..., Any] | None) -> Any:
        from benchlib.ml.modalities.images import preparation

        return preparation.make_transform(settings, image_size(settings, data), make_own, self.labels(data))

    def verify(self, probes: Probes, outcome: Outcome) -> None:
        from benchlib.ml.modalities.images.checks import check_pixels

        check_pixels(probes, outcome)

    def pairs(self, data: Converted, read: Callable[[int], Any], chosen: Sequence[int], shape: Any, most: int) -> Pairs:
        from benchlib.ml.modalities.images.preparation import fitted_pairs

        return fitted_pairs(data, read, shape or (3, data.side or _DEFAULT_SIZE, data.side or _DEFAULT_SIZE), most)


def image_size(settings: Settings, data: Converted) -> int:
    return settings["image_size"] or min(data.side or _DEFAULT_SIZE, _DEFAULT_SIZE)


def _torchvision(data: bytes) -> Any:
    import torch
    from torchvision.io import ImageReadMode, decode_image

    pixels = decode_image(torch.frombuffer(bytearray(data), dtype=torch.uint8), ImageReadMode.RGB)
    return pixels if pixels.dtype == torch.uint8 else (pixels.int() >> 8).byte()  # a 16-bit PNG


def _ffmpeg(data: bytes) -> Any:
    import spdl.io

    buffer = spdl.io.load_image(data, filter_desc=spdl.io.get_video_filter_desc(pix_fmt="rgb24"))
    return spdl.io.to_torch(buffer).permute(2, 0, 1)


class _Decoder(NamedTuple):
    """Its function gives an RGB tensor with channels first."""

    decode: Callable[[bytes], Any]
    module: str
    reads: Collection[str]


DECODERS = {
    "torchvision": _Decoder(_torchvision, "torchvision.io", (*COMMON, "JPEG CMYK without Adobe's marker")),
    "ffmpeg": _Decoder(_ffmpeg, "spdl.io", PLAIN),
}


def left_to_pillow(
    ids_by_encoding: Mapping[str, Sequence[int]], reads: Collection[str], wanted: Collection[int]
) -> tuple[frozenset[int], str]:
    """The wanted images that a decoder does not read as Pillow does, and words for them."""
    found = {name: [id_ for id_ in ids if id_ in wanted] for name, ids in ids_by_encoding.items() if name not in reads}
    ids = frozenset(id_ for ids in found.values() for id_ in ids)
    return ids, f"{len(ids)} of {len(wanted)} images ({', '.join(sorted(name for name in found if found[name]))})"


MODALITY = Images()
