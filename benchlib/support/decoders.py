"""Decoders other than Pillow's. Each gives an RGB tensor with channels first."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple


def _torchvision(data: bytes) -> Any:
    import torch
    from torchvision.io import ImageReadMode, decode_image

    return decode_image(torch.frombuffer(bytearray(data), dtype=torch.uint8), ImageReadMode.RGB)


def _ffmpeg(data: bytes) -> Any:
    import spdl.io

    buffer = spdl.io.load_image(data, filter_desc=spdl.io.get_video_filter_desc(pix_fmt="rgb24"))
    return spdl.io.to_torch(buffer).permute(2, 0, 1)


class Decoder(NamedTuple):
    decode: Callable[[bytes], Any]
    module: str


DECODERS = {"torchvision": Decoder(_torchvision, "torchvision.io"), "ffmpeg": Decoder(_ffmpeg, "spdl.io")}
# What decoders agree on. They differ over CMYK, transparency and 16 bits, and know few other file formats.
_PLAIN = ("JPEG RGB", "JPEG L", "MPO RGB", "PNG RGB", "PNG L")


def unusual(encodings: Collection[str]) -> str:
    """Those that only Pillow is trusted with."""
    return ", ".join(sorted(set(encodings) - set(_PLAIN)))
