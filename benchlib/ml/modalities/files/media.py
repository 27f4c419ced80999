"""Audio and video, through PyAV. Each decoder has one thread, so that `workers` says how many there are."""

import io
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, groupby, islice
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from benchlib.ml.modalities.files.bundles import Sort

_STILLS = av.stream.Disposition.attached_pic | av.stream.Disposition.timed_thumbnails


def sort_of(data: bytes) -> Sort | None:
    try:
        with _open(data) as container:
            if _main_stream(container, "video") is not None:
                return "video"
            return "audio" if container.streams.audio else None
    except av.FFmpegError:
        return None


def waveform(data: bytes, rate: int, most: int | None) -> NDArray[np.float32]:
    """The mean of the channels from the start, resampled. It decodes no further than `most` samples take."""
    pieces, length = [], 0
    with closing(_decoded(data, "audio")) as frames:
        if (first := next(frames, None)) is None:
            raise LookupError("it holds no sound")
        for piece in _resampled(chain([first], frames), rate):
            pieces.append(piece.to_ndarray())
            if (length := length + piece.samples) >= (most or np.inf):
                break
    if not length:  # it is shorter than the resampler's filter
        return np.zeros(1, np.float32)
    stretches = (np.concatenate(list(alike), axis=1, dtype=np.float32) for _, alike in groupby(pieces, len))
    return np.concatenate([channels[0] if len(channels) == 1 else channels.mean(0) for channels in stretches])[:most]


def _resampled(frames: Iterator[Any], rate: int) -> Iterator[Any]:
    """A recording may change its channels or its rate on the way, and a resampler takes only one form."""
    for _, alike in groupby(frames, lambda frame: (frame.format.name, frame.layout.name, frame.sample_rate)):
        # With threads, a resampler that a forked worker inherits would hang that worker when it is freed.
        resampler = av.AudioResampler("fltp", rate=rate, threads=1)
        for frame in chain(alike, [None]):
            yield from resampler.resample(frame)


def pictures(data: bytes, count: int, step: int) -> Iterator[Image.Image]:
    """Every so many frames from the start, one at a time, since a whole clip at its own size can take gigabytes."""
    converter = av.video.reformatter.VideoReformatter()  # each frame would otherwise set up its own
    with closing(_decoded(data, "video")) as frames:
        for frame in islice(frames, 0, (count - 1) * step + 1, step):
            yield Image.fromarray(converter.reformat(frame, format="rgb24", threads=1).to_ndarray())


def _decoded(data: bytes, sort: str) -> Any:
    with _open(data) as container:
        if (stream := _main_stream(container, sort)) is None:
            raise LookupError(f"it holds no {sort}")
        stream.codec_context.thread_count = 1
        yield from container.decode(stream)


def _main_stream(container: Any, sort: str) -> Any:
    """The default one, and among equals the largest picture or else the first. Never a cover."""

    def rank(stream: Any) -> tuple[bool, int]:
        codec = stream.codec_context
        pixels = codec.width * codec.height if sort == "video" and codec else 0
        return bool(stream.disposition & av.stream.Disposition.default), pixels

    streams = (stream for stream in getattr(container.streams, sort) if not stream.disposition & _STILLS)
    return max(streams, key=rank, default=None)


def _open(data: bytes) -> Any:
    # A playlist would have FFmpeg open whatever it lists.
    return av.open(io.BytesIO(data), "r", container_options={"protocol_whitelist": "none"})
