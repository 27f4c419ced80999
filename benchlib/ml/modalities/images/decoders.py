"""Decoders other than Pillow's. Each gives an RGB tensor with channels first."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

# The encodings that every decoder reads as Pillow does, and those that torchvision's and DALI's do.
PLAIN = ("JPEG RGB", "JPEG L", "MPO RGB", "PNG RGB", "PNG L")
COMMON = (*PLAIN, "JPEG CMYK", "PNG RGBA", "PNG LA", "PNG P", "PNG 1", "PNG I;16", "WEBP RGB", "WEBP RGBA")


def _torchvision(data: bytes) -> Any:
    import torch
    from torchvision.io import ImageReadMode, decode_image

    pixels = decode_image(torch.frombuffer(bytearray(data), dtype=torch.uint8), ImageReadMode.RGB)
    return pixels if pixels.dtype == torch.uint8 else (pixels.int() >> 8).byte()  # a 16-bit PNG


def _ffmpeg(data: bytes) -> Any:
    import spdl.io

    buffer = spdl.io.load_image(data, filter_desc=spdl.io.get_video_filter_desc(pix_fmt="rgb24"))
    return spdl.io.to_torch(buffer).permute(2, 0, 1)


class Decoder(NamedTuple):
    decode: Callable[[bytes], Any]
    module: str
    reads: Collection[str]


DECODERS = {
    "torchvision": Decoder(_torchvision, "torchvision.io", (*COMMON, "JPEG CMYK without Adobe's marker")),
    "ffmpeg": Decoder(_ffmpeg, "spdl.io", PLAIN),
}


def left_to_pillow(
    ids_by_encoding: Mapping[str, Sequence[int]], reads: Collection[str], wanted: Collection[int]
) -> tuple[frozenset[int], str]:
    """The wanted images that a decoder does not read as Pillow does, and words for them."""
    found = {name: [id_ for id_ in ids if id_ in wanted] for name, ids in ids_by_encoding.items() if name not in reads}
    ids = frozenset(id_ for ids in found.values() for id_ in ids)
    return ids, f"{len(ids)} of {len(wanted)} images ({', '.join(sorted(name for name in found if found[name]))})"
