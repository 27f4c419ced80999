"""NVIDIA DALI's pipeline over image files."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, ClassVar

from benchlib.core.contracts import Batch, Unsupported
from benchlib.core.options import Option, choice, whole
from benchlib.ml.contracts.converted import Sample, read_labels
from benchlib.ml.contracts.loading import Feed, ImageTransform, Loader, Source
from benchlib.ml.formats.files import INDEX, file_name
from benchlib.ml.modalities import named_inputs
from benchlib.ml.modalities.images import COMMON, left_to_pillow

_READS = (*COMMON, "BMP RGB", "TIFF RGB", "TIFF L")
# Copies are made off the clock, so they may stand in for only a small share of the images.
_MOST_COPIED = 0.1


class Dali(Loader):
    summary = "NVIDIA DALI's pipeline, reading one file per image. On a GPU it decodes there."
    libraries = ("torch", "nvidia-dali-cuda130")
    imports = ("nvidia.dali.plugin.pytorch",)
    format = "files"
    threaded = True
    options: ClassVar = {
        "prefetch": Option(whole(1), "Batches that it keeps ready.", 2),
        "decoder": Option(choice("native", "pillow"), "DALI's own operators, or Pillow.", "native"),
    }

    def open(self, feed: Feed) -> Source:
        if feed.in_place is not None:
            raise Unsupported("DALI reads files; give your Dataset's items as (encoded image, integer label)")
        if len(feed.ids) < feed.ranks:
            raise Unsupported("DALI needs a sample for each rank")
        others, which = left_to_pillow(feed.encodings, _READS, feed.wanted)
        if feed.options["decoder"] == "pillow":
            return Source(_Pipeline(feed, None, {}).batches)
        if not feed.standard:
            caveat = "runs Python inside its pipeline; only the built-in transforms of images use its own operators"
            return Source(_Pipeline(feed, None, {}).batches, caveats=[caveat])
        if len(others) > max(_MOST_COPIED * len(feed.ids), 1):
            caveat = f"runs Pillow inside its pipeline, because of {which} that DALI does not read as Pillow does"
            return Source(_Pipeline(feed, None, {}).batches, caveats=[caveat])
        caveats = [f"reads {which} from PNG copies made beforehand, since DALI does not read them as Pillow does"]
        pipeline = _Pipeline(feed, feed.standard, _png_copies(feed, others))
        return Source(pipeline.batches, own_pixels=True, caveats=caveats if others else [])


def _png_copies(feed: Feed, ids: Collection[int]) -> dict[int, str]:
    from benchlib.ml.modalities.images import pipeline

    copies = {sample_id: str(feed.cache / f"{feed.rank}-{sample_id}.png") for sample_id in ids}
    for sample_id, path in copies.items():
        pipeline.in_rgb(pipeline.decode((feed.folder / file_name(sample_id)).read_bytes())).save(path, icc_profile=None)
    return copies


def _names_of_inputs(feed: Feed, labels: Sequence[int | bytes]) -> list[str]:
    """Empty if they are one array. A pipeline must know its number of outputs beforehand."""
    first = feed.ids[0]
    inputs = feed.prepare(Sample(first, (feed.folder / file_name(first)).read_bytes(), labels[first])).inputs
    return list(inputs) if isinstance(inputs, dict) else []


class _Pipeline:
    def __init__(self, feed: Feed, standard: ImageTransform | None, copies: dict[int, str]) -> None:
        self.feed, self.standard, self.labels = feed, standard, read_labels(feed.folder / INDEX)
        self._files = [copies.get(sample_id) or f"{feed.location}/{file_name(sample_id)}" for sample_id in feed.ids]
        self._names = [] if standard else _names_of_inputs(feed, self.labels)
        self._iterator = self._build(0)

    def batches(self, number: int) -> Iterator[Batch]:
        # Kept, it would prefetch the next epoch's first batches off the clock.
        self._iterator = self._build(number) if number else self._iterator
        return self._epoch()

    def _epoch(self) -> Iterator[Batch]:
        for (outputs,) in self._iterator:
            ids = outputs["ids"][:, 0]
            inputs = {name: outputs[f"inputs.{name}"] for name in self._names} or outputs["inputs"]
            yield Batch(ids, inputs, self._targets(ids.tolist(), outputs))

    def _build(self, number: int) -> Any:
        from nvidia.dali import Pipeline, fn
        from nvidia.dali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy

        feed, gpu = self.feed, int(self.feed.device[5:]) if self.feed.device != "cpu" else None
        seed = feed.seed + number
        pipeline = Pipeline(feed.batch_size, feed.workers, gpu, seed, prefetch_queue_depth=feed.options["prefetch"])
        with pipeline:
            data, ids = fn.readers.file(
                files=self._files,
                labels=list(feed.ids),
                shard_id=feed.rank,
                num_shards=feed.ranks,
                # Without it, the last batch takes samples from the next epoch, which then lacks them.
                pad_last_batch=True,
                name="reader",
                **({"shuffle_after_epoch": True, "shuffle_after_epoch_seed": seed} if feed.shuffle else {}),
            )
            if self.standard:
                outputs = _operators(data, self.standard, "cpu" if gpu is None else "mixed")
            else:
                names = ["targets", *([f"inputs.{name}" for name in self._names] or ["inputs"])]
                results = fn.python_function(data, ids, function=self._prepare, num_outputs=len(names))
                outputs = dict(zip(names, results, strict=True))
            wanted = (name for name in outputs if feed.labels.is_packed or name.startswith("inputs"))
            outputs = {"ids": ids} | {name: outputs[name] for name in wanted}
            pipeline.set_outputs(*outputs.values())
        return DALIGenericIterator(
            pipeline,
            list(outputs),
            reader_name="reader",
            auto_reset=True,
            last_batch_policy=LastBatchPolicy.PARTIAL,
            prepare_first_batch=False,  # or it would start before the clock
        )

    def _prepare(self, data: Any, ids: Any) -> tuple[Any, ...]:
        import numpy as np

        _, inputs, target = self.feed.prepare(Sample(int(ids[0]), data.tobytes(), self.labels[int(ids[0])]))
        return np.asarray(target), *(np.asarray(part, order="C") for part in named_inputs(inputs).values())

    def _targets(self, ids: list[int], outputs: dict[str, Any]) -> Any:
        """Its reader carries one number, which is the id; the labels follow from that."""
        import numpy as np
        import torch

        labels: list[Any] = [self.labels[sample_id] for sample_id in ids]
        if not self.feed.labels.is_packed:
            return self.feed.labels.targets(torch.tensor(labels))
        if not self.standard:
            return outputs["targets"]
        places = zip(labels, *(outputs[name].tolist() for name in ("start", "end", "flip")), strict=True)
        targets = [
            self.feed.labels.moved(label, (left, top, right, bottom), self.standard.size, bool(flip))
            for label, (top, left), (bottom, right), flip in places
        ]
        return torch.from_numpy(np.stack(targets))


def _operators(data: Any, standard: ImageTransform, device: str) -> dict[str, Any]:
    from nvidia.dali import fn, math, types

    shape = fn.peek_image_shape(data, adjust_orientation=False)[:2]
    decoding = {"device": device, "adjust_orientation": False}
    scaling = {"size": [standard.size] * 2, "interp_type": types.INTERP_LINEAR, "antialias": True}
    if standard.crop == "random":
        start, extent = fn.random_crop_generator(
            shape, random_area=standard.CROP_AREA, random_aspect_ratio=standard.CROP_ASPECT
        )
        # Decodes only the window.
        window = fn.decoders.image_slice(data, start=start, shape=extent, axis_names="HW", **decoding)
        image = fn.resize(window, **scaling)
    else:
        shape = fn.cast(shape, dtype=types.FLOAT)
        extent = shape if standard.crop == "none" else shape * 0 + math.min(shape[0], shape[1])
        start = (shape - extent) / 2
        image = fn.resize(fn.decoders.image(data, **decoding), roi_start=start, roi_end=start + extent, **scaling)
    flip = fn.random.coin_flip(probability=0.5 if standard.flip else 0.0)
    statistics = {"mean": [255 * mean for mean in standard.MEAN], "std": [255 * std for std in standard.DEVIATION]}
    levels = {"dtype": types.FLOAT, **statistics} if standard.normalise else {"dtype": types.UINT8}
    inputs = fn.crop_mirror_normalize(image, mirror=flip, output_layout="CHW", **levels)
    return {"inputs": inputs, "start": start, "end": start + extent, "flip": flip}


COMPONENT = Dali()
