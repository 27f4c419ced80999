"""Audio and video, through PyAV. Each decoder has one thread, so that `workers` says how many there are."""

import io
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from benchlib.modalities.files.bundles import Sort


def sort_of(data: bytes) -> Sort | None:
    try:
        with _open(data) as container:
            covers = av.stream.Disposition.attached_pic
            if any(not stream.disposition & covers for stream in container.streams.video):
                return "video"
            return "audio" if container.streams.audio else None
    except av.FFmpegError:
        return None


def waveform(data: bytes, rate: int, most: int | None) -> NDArray[np.float32]:
    """The mean of the channels from the start, resampled. It decodes no further than `most` samples take."""
    # With threads, a resampler that a forked worker inherits would hang that worker when it is freed.
    resampler, pieces, length = av.AudioResampler("fltp", rate=rate, threads=1), [], 0
    with closing(_decoded(data, "audio")) as frames:
        if (first := next(frames, None)) is None:
            raise LookupError("it holds no sound")
        for piece in chain.from_iterable(map(resampler.resample, chain([first], frames, [None]))):
            pieces.append(piece.to_ndarray())
            if (length := length + piece.samples) >= (most or np.inf):
                break
    if not length:  # it is shorter than the resampler's filter
        return np.zeros(1, np.float32)
    channels = np.concatenate(pieces, axis=1, dtype=np.float32)[:, :most]
    return channels[0] if len(channels) == 1 else channels.mean(axis=0)  # type: ignore[no-any-return]


def pictures(data: bytes, count: int, step: int) -> Iterator[Image.Image]:
    """Every so many frames from the start, one at a time, since a whole clip at its own size can take gigabytes."""
    converter = av.video.reformatter.VideoReformatter()  # each frame would otherwise set up its own
    with closing(_decoded(data, "video")) as frames:
        for frame in islice(frames, 0, (count - 1) * step + 1, step):
            yield Image.fromarray(converter.reformat(frame, format="rgb24", threads=1).to_ndarray())


def _decoded(data: bytes, sort: str) -> Any:
    with _open(data) as container:
        if not (streams := getattr(container.streams, sort)):
            raise LookupError(f"it holds no {sort}")
        streams[0].codec_context.thread_count = 1
        yield from container.decode(streams[0])


def _open(data: bytes) -> Any:
    # A playlist would have FFmpeg open whatever it lists. Tags are in any encoding, and are not needed.
    return av.open(io.BytesIO(data), "r", container_options={"protocol_whitelist": "none"}, metadata_errors="ignore")
