"""Image classification."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from benchlib.core.contracts import Invalid, Unsupported
from benchlib.core.settings import Settings, substituted
from benchlib.core.tasks import Outcome, Task
from benchlib.measure.ranks import Group
from benchlib.ml import origin
from benchlib.ml.contracts.converted import Converted, Sample
from benchlib.ml.contracts.loading import ImageTransform, Purpose, Source
from benchlib.ml.formats.files import file_name
from benchlib.ml.loading import feeds
from benchlib.ml.loading.checks import verify_content
from benchlib.ml.loading.consumers import inputs_and_targets
from benchlib.ml.loading.opening import Opener
from benchlib.ml.loading.timing import Run, set_page_cache
from benchlib.ml.modalities.images import image_size
from benchlib.ml.modalities.problem import SMOKE_ITEMS, Problem, class_loss, note_overlap
from benchlib.ml.models._channels import grey, wants_grey

_MOST_BYTES_KEPT = 2 << 30
_ITEMS_READ_TWICE = 32
_VALUES_IN_A_BATCH, _LARGEST_BATCH = 6_000_000, 250
_TOP = 5


class NoPairs(Unsupported):
    """The items are not what classification takes."""


def augmented(images: Tensor, steps: Collection[str]) -> Tensor:
    """The augmentations of CIFAR-10 recipes, on a whole batch, so that they are the same work after any loader."""
    for name, step in (("shift", _shifted), ("flip", _flipped), ("cutout", _cut_out)):
        images = step(images) if name in steps else images
    return images


def _draws(images: Tensor, bound: int) -> Tensor:
    """One number for each image."""
    return torch.randint(bound, (len(images), 1, 1, 1), device=images.device)


def _places(images: Tensor) -> tuple[Tensor, Tensor]:
    rows, columns = (torch.arange(length, device=images.device) for length in images.shape[2:])
    return rows.view(1, 1, -1, 1), columns.view(1, 1, 1, -1)


def _shifted(images: Tensor) -> Tensor:
    """By up to an eighth of the side, mirroring at the edges."""
    reach = max(images.shape[-1] // 8, 1)
    padded = torch.nn.functional.pad(images, (reach,) * 4, mode="reflect")
    rows, columns = (places + _draws(images, 2 * reach + 1) for places in _places(images))
    return padded.take_along_dim(rows, 2).take_along_dim(columns, 3)


def _flipped(images: Tensor) -> Tensor:
    return torch.where(_draws(images, 2).bool(), images.flip(-1), images)


def _cut_out(images: Tensor) -> Tensor:
    """A square of a quarter of the side becomes 0."""
    side = max(images.shape[-1] // 4, 1)
    rows, columns = (places - _draws(images, places.numel() - side + 1) for places in _places(images))
    return images.masked_fill((rows >= 0) & (rows < side) & (columns >= 0) & (columns < side), 0)


class _HeldOutImages:
    """Held-out images through the transform, with no random steps."""

    def __init__(self, task: Task, data: Converted, side: int) -> None:
        if data.stream:
            raise Unsupported("held-out data must be a map-style Dataset; name one as `validation`")
        self.data, task = data, _steady(task, side)
        self._transform = feeds.make_transform(task, data)
        self._own = self._transform.in_place(feeds.in_place(task)) if data.content == "in place" else None
        self._stored_labels = [] if self._own else data.labels()
        self._indices = range(data.samples)[: SMOKE_ITEMS if task.smoke else None]
        self._check_steadiness()
        example = self._read(0)[0]
        self.shape = tuple(example.shape)
        self._kept = None
        if example.nbytes * len(self._indices) <= _MOST_BYTES_KEPT:
            images, labels = zip(*map(self._read, self._indices), strict=True)
            self._kept, self.labels = torch.stack(images), list(labels)
        else:
            self.labels = [
                self._read(index)[1] if self._own else int(self._stored_labels[index]) for index in self._indices
            ]

    @property
    def in_memory(self) -> bool:
        return self._kept is not None

    def __getitem__(self, indices: Sequence[int]) -> torch.Tensor:
        if self._kept is not None:
            return self._kept[list(indices)]
        return torch.stack([self._read(index)[0] for index in indices])

    def _read(self, index: int) -> tuple[torch.Tensor, int]:
        item: Any
        if self._own:
            item = self._own[index].inputs
        else:
            encoded = (self.data.payload / file_name(index)).read_bytes()
            item = self._transform(Sample(index, encoded, self._stored_labels[index]))[1:]
        try:
            image, label = list[Any]() if hasattr(item, "shape") else item  # an array of two rows is no pair
            return torch.as_tensor(image), int(label)
        except (TypeError, ValueError, RuntimeError):
            raise NoPairs("each item must be a pair of an image or array, and a class number") from None

    def _check_steadiness(self) -> None:
        if any(not self._read(index)[0].equal(self._read(index)[0]) for index in self._indices[:_ITEMS_READ_TWICE]):
            raise Invalid(
                "a held-out item differs from one reading to the next, which would lower the quality; "
                "name a `validation_transform`, or a `validation` dataset, without random steps"
            )


def _steady(task: Task, side: int) -> Task:
    settings: Settings = task.settings | {"image_size": task.settings["image_size"] or side}
    if settings["validation_transform"]:
        settings = substituted(settings, "transform", "validation_transform")
    return feeds.without_random_steps(replace(task, settings=settings))


def evaluated_part(task: Task) -> Task:
    """The task whose dataset is the held-out data: itself, where nothing is trained."""
    return origin.held_out(task) if task.held_out else task


class Classification(Problem):
    def __init__(self, task: Task) -> None:
        self._task, part = task, evaluated_part(task)
        data = Converted.of(part)
        assert data
        self._training = Converted.of(task) if task.held_out else None
        self._held_out = _HeldOutImages(part, data, image_size(task.settings, self._training or data))
        names = self._training.class_names if self._training else dict(enumerate(task.settings.get("class_names", [])))
        self._labels = _in_trainings_numbers(self._held_out.labels, data, names)
        self._outputs, self._is_grey = 0, False
        self._highest_label = max(self._labels)
        needed = max((self._training or data).classes, len(names), self._highest_label + 1, 2)
        if (classes := task.settings["classes"] or needed) < needed:
            raise Unsupported(f"`classes` is {classes}, and the labels need {needed}; raise it")
        if task.settings["quality_metric"] == "top5_accuracy" and classes <= _TOP:
            raise Unsupported(f"with {classes} classes, any model has a top5_accuracy of 100%; use accuracy")
        shape = self._held_out.shape
        self.purpose = Purpose(classes, shape[-1], stochastic_depth=task.settings["stochastic_depth"])
        self.evaluation_batch = min(max(_VALUES_IN_A_BATCH // math.prod(shape), 1), _LARGEST_BATCH)

    def __len__(self) -> int:
        return len(self._labels)

    def adapted(self, model: Any) -> Any:
        shape = self._held_out.shape
        self._is_grey = len(shape) == 3 and shape[0] == 3 and wants_grey(model, *shape[1:])
        return model

    def _fitted(self, images: Tensor) -> Tensor:
        return _normalised(grey(images) if self._is_grey else images)

    def inputs(self, indices: Sequence[int]) -> Tensor:
        return self._fitted(self._held_out[indices])

    def altered(self, inputs: Tensor, generator: torch.Generator) -> Tensor:
        if inputs.min() == inputs.max():  # nothing to mix
            inputs = (inputs + torch.randint(2, inputs.shape, generator=generator)).to(inputs.dtype)
        others = inputs.take(torch.randint(inputs.numel(), inputs.shape, generator=generator))
        if not inputs.is_floating_point():
            return others
        return inputs.lerp(others, torch.rand(inputs.shape, generator=generator, dtype=inputs.dtype))

    def batches(self, groups: Sequence[Sequence[int]]) -> Iterable[Tensor]:
        if self._held_out.in_memory:
            return super().batches(groups)
        images: Any = self._held_out
        workers = self._task.settings["workers"] or 0
        return map(self._fitted, torch.utils.data.DataLoader(images, None, sampler=groups, num_workers=workers))

    def predictions(self, indices: Sequence[int], outputs: Any) -> list[Any]:
        shape = tuple(getattr(outputs, "shape", ()))
        if len(shape) != 2 or shape[0] != len(indices) or shape[1] <= self._highest_label:
            found = f"the shape {shape}" if shape else f"a {type(outputs).__name__}"
            wanted = (len(indices), self.purpose.classes)
            raise Invalid(f"the model gave {found}, not a score for each item and class, {wanted}")
        self._outputs = shape[1]
        return list(torch.as_tensor(outputs).topk(min(_TOP, shape[1])).indices.tolist())

    def agree(self, prediction: Any, other: Any) -> bool:
        return bool(prediction[0] == other[0])

    def scores(self, predictions: Sequence[Any]) -> dict[str, float]:
        pairs = list(zip(predictions, self._labels, strict=True))
        scores = {"accuracy": sum(guesses[0] == label for guesses, label in pairs) / len(pairs)}
        if self.purpose.classes > _TOP:
            scores["top5_accuracy"] = sum(label in guesses for guesses, label in pairs) / len(pairs)
        return scores

    def open_training(self, group: Group) -> Source:
        self._opener = Opener(self._task, self._training, group)
        source = self._opener.open()
        if self._task.settings["holdout"] and not source.feed:
            raise Unsupported("your loader takes no `dataset`, so nothing can be held out of it; name a `validation`")
        if not (source.feed or self._held_out.data.takes_transform):  # it reaches neither side, so they are alike
            source.caveats = [caveat for caveat in source.caveats if "transform=standard" not in caveat]
        if source.stored and not self._task.remote:
            set_page_cache(source.stored, False, group)
        return source

    def example(self, batch: Any, size: int, device: str) -> tuple[Tensor, Tensor]:
        inputs, targets = (torch.as_tensor(part[:size]).to(device) for part in inputs_and_targets(batch))
        return augmented(self._fitted(inputs), self._task.settings["augment"] or ()), targets.long()

    def loss(self, outputs: Any, targets: Tensor) -> Tensor:
        if (scores := (outputs[0] if isinstance(outputs, tuple) else outputs).shape[1]) <= self._highest_label:
            raise Invalid(f"the model has {scores} outputs and the data {self.purpose.classes} classes; give it more")
        return class_loss(outputs, targets)

    def verify(self, first_epoch: Run | None, outcome: Outcome) -> None:
        if not first_epoch:
            if self._outputs > self.purpose.classes:
                outcome.warnings.append(
                    f"the model has {self._outputs} outputs and the data {self.purpose.classes} classes; "
                    "unless those are its first, in order, the accuracy means nothing"
                )
            return
        verify_content(self._opener, first_epoch, outcome)
        if (trained := first_epoch.source.encoded) and self._held_out.data.is_encoded:
            note_overlap(trained.digests(), self._held_out.data.digests(), outcome)
        else:
            outcome.unchecked["held out"] = "the samples are your own, with no bytes to compare"


def _in_trainings_numbers(labels: list[int], data: Converted, training: Mapping[Any, str]) -> list[int]:
    """Classes are numbered by their folders, so one that the held-out data lacks shifts the others."""
    if not (training and data.class_names):
        return labels
    numbers = {name: int(label) for label, name in training.items()}
    names = [data.class_names[str(label)] for label in labels]
    if (unknown := min(set(names) - set(numbers), default=None)) is not None:
        what = f"the class `{unknown}`" if unknown else "images outside any class's folder"
        raise Invalid(f"the held-out data has {what}, and the training data has not; give both the same folders")
    return [numbers[name] for name in names]


def _normalised(images: Tensor) -> Tensor:
    """What is not uint8 has been scaled already."""
    if images.dtype != torch.uint8:
        return images.float() if images.dtype == torch.float64 else images
    if images.dim() != 4 or images.shape[1] != len(ImageTransform.MEAN):
        return images / 255
    statistics = torch.tensor([ImageTransform.MEAN, ImageTransform.DEVIATION], device=images.device)
    mean, deviation = 255 * statistics.view(2, -1, 1, 1)
    return images.sub(mean).div_(deviation)
