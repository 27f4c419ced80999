"""What datasets, formats, loaders, models and optimizers promise one another."""

import inspect
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from benchlib.core.contracts import Batch, Component, Unsupported
from benchlib.core.options import FLAG, Option
from benchlib.core.settings import Settings, options_of, without
from benchlib.ml.contracts.columns import InPlace
from benchlib.ml.contracts.converted import Converted, Sample


@dataclass
class Labels:
    """How labels are stored and delivered. These are class numbers; a modality with other labels derives from it."""

    # The length of the longest packed label.
    most_bytes: int = 0
    # Whether a label is stored as bytes and delivered as an array, and the suffix of a file that holds one.
    is_packed: ClassVar[bool] = False
    suffix: ClassVar[str] = "cls"

    def padded(self, label: bytes) -> bytes:
        """For a format that needs all packed labels to have one length."""
        return label

    def from_array(self, values: Any) -> int | bytes:
        """For a library that reads each label back as an array."""
        return bytes(values.tobytes()) if self.is_packed else int(values[0])

    def targets(self, labels: Any) -> Any:
        """For a library that looks up a batch's numbers by itself: what a model gets for that array."""
        return labels

    def moved(self, label: Any, window: tuple[float, float, float, float], size: int, flip: bool) -> Any:
        """The target, once its image's window has been scaled to a square of `size`."""
        return label

    def transformed(self, function: Any, inputs: Any, label: Any) -> tuple[Any, Any]:
        """The inputs and the target, after the user's own transform."""
        return function(inputs), label

    def classes(self, label: Any) -> list[int]:
        return [label]

    def delivered(self, targets: Any) -> Any:
        """The part of a batch's targets that is kept on the clock, for `matches` to judge each sample's."""
        return targets

    def matches(self, label: Any, delivered: Any, is_standard: bool) -> bool:
        return bool(delivered == label)


class Items(Protocol):
    """Random access to samples, as a map-style torch Dataset has."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


@dataclass
class Mapped:
    """Items that are made when they are asked for, one from each key."""

    make: Callable[[Any], Any]
    keys: Sequence[Any]
    class_names: Mapping[int, str] = field(default_factory=dict)
    # What its modality needs to know; see `Converted.details`.
    details: Mapping[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> Any:
        return self.make(self.keys[index])


class Download(NamedTuple):
    url: str
    # MD5 or SHA-256.
    checksum: str
    path: Path


class Dataset(Component, ABC):
    # The name of its folder in modalities/.
    modality: ClassVar[str] = "images"
    # Its items take work to make, and any fork can make any of them.
    is_made_on_demand: ClassVar[bool] = False

    def modality_of(self, options: Settings) -> str:
        return self.modality

    def files(self, options: Settings, folder: Path) -> dict[str, Path]:
        """The files, by name, whose content is the dataset's fingerprint."""
        return {}

    def downloads(self, options: Settings, folder: Path) -> list[Download]:
        """The archives to fetch and verify before it is opened. Their checksums stand in for `files`."""
        return []

    def likely_mistakes(self, options: Settings, folder: Path) -> Iterator[str]:
        """Likely mistakes, which become warnings."""
        return iter(())

    def class_names(self, options: Settings, folder: Path) -> Mapping[int, str] | None:
        """By label. None where it takes opening the dataset to know: then its items have `class_names`."""
        return None

    def extent(self, options: Settings, folder: Path) -> tuple[int, int]:
        """How many samples a conversion copies, and about how many bytes."""
        return 0, 0

    @abstractmethod
    def open(self, options: Settings, folder: Path) -> Items:
        """Its samples, which are read in ascending order. An encoded one is its bytes or its path, and its label."""

    def splits(self, options: Settings, folder: Path) -> tuple[Settings, Settings] | None:
        """If it comes in two parts: the options that choose the one to train on, and the held-out one."""
        return None

    def stand_in(self, options: Settings, folder: Path) -> Items | None:
        """While the data is not on this machine: generated items of its shape, for a smoke run."""
        return None

    def describe(self, items: Any, index: int) -> str:
        """A sample's name in a message. `items` is what `open` gave."""
        return f"sample {index}"


class Samples(Sequence[Sample], ABC):
    """A dataset on its way into a format. A sample's id is its index."""

    labels: Labels
    total_bytes: int
    most_bytes: int
    # Of the largest image of each encoding, such as "JPEG RGB". It is empty unless the samples are images.
    most_pixels: Mapping[str, int]


class Format(Component, ABC):
    # Whether its loaders can read a user's torch Dataset where it is, with no conversion.
    reads_in_place: ClassVar[bool] = False

    @abstractmethod
    def write(self, samples: Samples, folder: Path, options: Settings) -> list[str] | None:
        """Store the samples, a few at a time. Returns a caveat for each way in which it did not keep their bytes."""


@dataclass(frozen=True)
class ImageTransform:
    """The standard transform, for libraries that run it with operators of their own."""

    size: int
    crop: Literal["center", "random", "none"] = "center"
    flip: bool = False
    normalise: bool = False

    # ImageNet's statistics, and the crop that its models train with.
    MEAN: ClassVar = (0.485, 0.456, 0.406)
    DEVIATION: ClassVar = (0.229, 0.224, 0.225)
    CROP_AREA: ClassVar = (0.08, 1.0)
    CROP_ASPECT: ClassVar = (3 / 4, 4 / 3)

    @property
    def is_random(self) -> bool:
        return self.flip or self.crop == "random"


@dataclass
class Feed:
    """What a loader is asked to deliver."""

    # The format's files. With `url`, the loader must read their samples from there instead.
    folder: Path
    url: str | None
    # An empty folder for whatever the library keeps on disk, shared by the ranks.
    cache: Path
    # Turns a stored sample into a Batch of one; this is the same work in every loader.
    prepare: Callable[[Sample], Batch]
    # What `prepare` does, if it is the standard transform.
    standard: ImageTransform | None
    # The ids of the images that not every decoder reads alike, by their encoding, such as "JPEG CMYK".
    encodings: Mapping[str, Sequence[int]]
    # How many samples are stored, and the ids of those that are wanted, ascending.
    stored: int
    ids: Sequence[int]
    labels: Labels
    batch_size: int
    workers: int
    shuffle: bool
    # The same on all ranks.
    seed: int
    options: Settings
    rank: int = 0
    ranks: int = 1
    device: str = "cpu"
    # The user's own Dataset, when it is read in place.
    in_place: Any = None
    # The user's own shards, when they are read where they lie.
    existing: InPlace | None = None

    @property
    def location(self) -> str:
        return self.url or str(self.folder)

    @property
    def filtered(self) -> bool:
        return len(self.ids) < self.stored

    @property
    def wanted(self) -> Collection[int]:
        """The ids, quick to look up."""
        return frozenset(self.ids) if self.filtered else self.ids

    def share(self, epoch: int) -> list[int]:
        """This rank's positions in `ids`, in an epoch's order, for libraries that have no sampler of their own."""
        order = list(range(len(self.ids)))
        if self.shuffle:
            random.Random(self.seed + epoch).shuffle(order)
        return order[self.rank :: self.ranks]


class Resumable(Protocol):
    """One rank's batches of the first epoch, with a state that says how far they have been taken."""

    def __iter__(self) -> Iterator[Any]: ...

    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


class Draw(NamedTuple):
    """What one rank's DistributedSampler takes of a dataset that all ranks have."""

    share: int
    shares: int
    # None if it does not shuffle.
    seed: int | None


@dataclass
class Source:
    """An opened loader, built in or the user's, with what it must deliver."""

    # One rank's batches, by the epoch's number. The work must happen while they are iterated, which is timed.
    epoch: Callable[[int], Iterable[Any]]
    # How many samples, over all ranks, the library documents that it repeats or leaves out of an epoch.
    may_pad: int = 0
    may_drop: int = 0
    # Whether it decodes or scales with code of its own, whose pixels differ a little from Pillow's.
    own_pixels: bool = False
    threaded: bool = False
    caveats: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    close: Callable[[], object] = lambda: None
    # If the library offers a saved state. It raises Unsupported where this configuration has none.
    resumable: Callable[[], Resumable] | None = None

    # A built-in loader leaves the rest to benchlib. These two are the spec's data, if the loader reads it.
    feed: Feed | None = None
    data: Converted | None = None
    # How many samples an epoch has over all ranks, and how many a map-style DataLoader's sampler gives this rank.
    samples: int | None = None
    share: int | None = None
    batch_size: int | None = None
    workers: int = 0
    prefetch: int = 0
    # An iterable dataset, which each worker runs whole unless it shards itself.
    streams: bool = False
    # A DataLoader that shows no sign of taking only its rank's share.
    unsharded: bool = False
    draw: Draw | None = None
    startup_seconds: float = 0
    # Whether it may have done its work while it was being made.
    may_preload: bool = False

    @property
    def stored(self) -> Converted | None:
        """The data, if it lies in files that benchlib knows."""
        return self.data if self.data and self.data.content != "in place" else None

    @property
    def encoded(self) -> Converted | None:
        """The data, if there is a truth to hold its inputs and labels to."""
        return self.data if self.data and self.data.is_encoded else None


class Loader(Component, ABC):
    format: ClassVar[str]
    # Its workers are threads, of which it needs one. Otherwise they are processes, and batches cross shared memory.
    threaded: ClassVar[bool] = False
    reads_streams: ClassVar[bool] = False
    # Why it cannot read from S3, if so.
    local_only: ClassVar[str | None] = None
    # It is known never to sleep or poll, which would go on while it is frozen for a rival's turn.
    takes_turns: ClassVar[bool] = False

    def stored_as(self, settings: Settings) -> tuple[str, Settings]:
        """Its format, and options for that format to pick its own from."""
        return self.format, options_of(settings, "loader")

    @abstractmethod
    def open(self, feed: Feed) -> Source:
        """Set up. Raises Unsupported for what the library cannot do."""


@dataclass(frozen=True)
class Purpose:
    """What a model has to fit."""

    classes: int = 0
    # Of its input images.
    side: int | None = None
    output: str = "classes"
    # The chance that training skips the last residual block.
    stochastic_depth: float = 0


class Model(Component, ABC):
    has_stochastic_depth: ClassVar[bool] = False
    # What it can give: "classes", "boxes", "spans", or answers to "text". Each modality asks for one.
    outputs: ClassVar[Collection[str]] = ("classes",)
    # Of a step, where the spec gives none.
    usual_batch_size: int = 64

    def usual_purpose(self, options: Settings) -> Purpose:
        """What it is made for, where no dataset says."""
        return Purpose(classes=1000, side=224)

    def published_accuracy(self, options: Settings) -> dict[str, float]:
        """By metric, as its makers give it for its usual purpose."""
        return {}

    def is_pretrained(self, options: Settings) -> bool:
        return False

    @abstractmethod
    def build(self, options: Settings, purpose: Purpose) -> Any:
        """A torch module, or for an emulated accelerator a function from a batch's size to its seconds."""


class Optimizer(Component):
    learning_rate: ClassVar[float] = 0.001
    options: ClassVar[Mapping[str, Option]] = {"fused": Option(FLAG, "Update all weights in torch's fused kernel.")}

    def build(self, parameters: Iterable[Any], options: Settings) -> Any:
        """A torch optimizer: by default, the one with this class's name. The options have `lr` and `weight_decay`."""
        import torch

        make = getattr(torch.optim, name := type(self).__name__)
        if not options.get("fused"):  # torch would take False to rule out its batched kernels too
            return make(parameters, **without(options, "fused"))
        if "fused" not in inspect.signature(make).parameters:
            raise Unsupported(f"torch has no fused {name}; remove `optimizer.fused`")
        return make(parameters, **options)
