"""FFCV's compiled pipeline over a .beton file."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import Empty
from typing import Any, ClassVar

from benchlib.components import registry
from benchlib.core.contracts import Batch, Unsupported
from benchlib.core.options import Option, choice, whole
from benchlib.core.settings import Settings, options_of
from benchlib.ml import origin
from benchlib.ml.contracts.converted import Sample
from benchlib.ml.contracts.loading import Feed, ImageTransform, Loader, Source
from benchlib.ml.formats.beton import BYTES, IMAGES, Beton, stored_images
from benchlib.ml.loaders._common import padding


class Ffcv(Loader):
    summary = "FFCV's compiled pipeline over a memory-mapped file."
    libraries = ("torch", "ffcv", "numba")
    system_packages = ("g++", "pkg-config", "libopencv-dev", "libturbojpeg0-dev")
    imports = ("ffcv",)
    format = "beton"
    threaded = True
    local_only = "FFCV maps a local file into memory, and cannot read from S3"
    options: ClassVar = {
        "prefetch": Option(whole(1), "Batches that it keeps ready.", 3),
        "order": Option(choice("random", "quasi_random"), "quasi_random shuffles within a few pages.", "random"),
        **Beton.options,
    }

    def stored_as(self, settings: Settings) -> tuple[str, Settings]:
        options, follows_crop = options_of(settings, "loader"), origin.modality(settings).labels_follow_crop
        is_random = settings.get("transform.flip") or settings.get("transform.crop") == "random"
        # Its operators cannot run Python, and do not say where a random crop lay, which boxes need.
        if settings["transform"] not in registry.builtin("transforms") or (follows_crop and is_random):
            options["decoder"] = "pillow"
        return self.format, options

    def open(self, feed: Feed) -> Source:
        from ffcv.loader import Loader, OrderOption

        if feed.workers > (cores := len(os.sched_getaffinity(0))):
            raise Unsupported(f"FFCV cannot have more workers than the {cores} cores")
        order = feed.options["order"] if feed.shuffle else "sequential"
        if order == "quasi_random" and feed.ranks > 1:
            raise Unsupported("FFCV's quasi_random order does not work with several ranks")
        native = (feed.folder / IMAGES).exists()
        loader = Loader(
            str(feed.folder / (IMAGES if native else BYTES)),
            feed.batch_size,
            num_workers=feed.workers,
            order=OrderOption[order.upper()],
            distributed=feed.ranks > 1,
            seed=feed.seed,
            indices=list(feed.ids) if feed.filtered else None,
            pipelines={"data": _operators(feed.standard)} if native and feed.standard else {},
            drop_last=False,
            batches_ahead=feed.options["prefetch"],
        )
        finish = _native_batch(feed) if native else _python_batch(feed, loader.reader.metadata["f1"]["size"])

        def batches(number: int) -> Iterator[Batch]:
            loader.next_epoch = number
            iterator = iter(loader)
            try:
                # These are its own buffers, which it fills again a few batches later.
                yield from (finish(ids[:, 0], data, labels) for ids, data, labels in iterator)
            finally:
                _stop(iterator)

        next(batches(0), None)  # the first batch compiles the pipeline, which takes seconds and is start-up
        in_python = ["runs the transform in Python, since its compiled operators cannot do this one"]
        asked = native or feed.options["decoder"] == "pillow"
        return Source(batches, may_pad=padding(feed), own_pixels=native, caveats=[] if asked else in_python)


def _stop(iterator: Any) -> None:
    """End its thread, which after close() would work on for a while, or wait for ever on a full queue."""
    iterator.iter_ixes = iter(())
    while iterator.is_alive():
        with suppress(Empty):
            iterator.output_queue.get_nowait()
        iterator.join(0.001)


def _operators(standard: ImageTransform) -> list[Any]:
    import numpy as np
    from ffcv import transforms
    from ffcv.fields import rgb_image

    class Whole(rgb_image.CenterCropRGBImageDecoder):  # type: ignore[misc]
        get_crop_generator = property(lambda _: lambda height, width, scale, ratio: (0, 0, height, width))

    size = (standard.size, standard.size)
    if standard.crop == "random":
        decoder = rgb_image.RandomResizedCropRGBImageDecoder(size, standard.CROP_AREA, standard.CROP_ASPECT)
    else:
        decoder = (Whole if standard.crop == "none" else rgb_image.CenterCropRGBImageDecoder)(size, ratio=1)
    statistics = (255 * np.array(values) for values in (standard.MEAN, standard.DEVIATION))
    return [
        decoder,
        *([transforms.RandomHorizontalFlip()] if standard.flip else []),
        *([transforms.NormalizeImage(*statistics, np.float32)] if standard.normalise else []),
        transforms.ToTensor(),
        transforms.ToTorchImage(channels_last=False),  # its default is a view, which the others do not get away with
    ]


def _native_batch(feed: Feed) -> Callable[[Any, Any, Any], Batch]:
    import numpy as np
    import torch

    from benchlib.ml.modalities.images import pipeline

    stored, standard = stored_images(feed.folder / IMAGES), feed.standard
    assert standard

    def moved(sample_id: int, label: Any) -> Any:
        kept = pipeline.window(int(stored[sample_id]["width"]), int(stored[sample_id]["height"]), standard.crop)
        return feed.labels.moved(label.tobytes(), kept, standard.size, False)

    def finish(ids: Any, inputs: Any, labels: Any) -> Batch:
        if not feed.labels.is_packed:
            return Batch(ids, inputs, labels[:, 0])
        return Batch(ids, inputs, torch.from_numpy(np.stack(list(map(moved, ids.tolist(), labels.numpy())))))

    return finish


def _python_batch(feed: Feed, sizes: Any) -> Callable[[Any, Any, Any], Batch]:
    from torch.utils.data import default_collate

    pool = ThreadPoolExecutor(feed.workers)

    def prepare(sample_id: int, data: Any, label: Any) -> Batch:
        return feed.prepare(Sample(sample_id, data[: sizes[sample_id]].tobytes(), feed.labels.from_array(label)))

    def finish(ids: Any, data: Any, labels: Any) -> Any:
        return default_collate(list(pool.map(prepare, ids.tolist(), data.numpy(), labels.numpy())))

    return finish


COMPONENT = Ffcv()
