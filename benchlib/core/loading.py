"""What datasets, formats, loaders, models and optimizers promise one another."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from benchlib.core.contracts import Batch, Component
from benchlib.core.settings import Settings, options_of


class Sample(NamedTuple):
    id: int
    data: bytes
    # A class, or for detection the packed boxes (see modalities/boxes/packing.py).
    label: int | bytes


class Items(Protocol):
    """Random access to samples, as a map-style torch Dataset has."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


class Download(NamedTuple):
    url: str
    # MD5 or SHA-256.
    checksum: str
    path: Path


class Dataset(Component, ABC):
    has_boxes: ClassVar[bool] = False
    # Its items are questions, which are read in place.
    has_questions: ClassVar[bool] = False
    # Its items are lines of words, which are read in place.
    has_text: ClassVar[bool] = False
    # Its items take work to make, and any fork can make any of them.
    is_made_on_demand: ClassVar[bool] = False

    def files(self, options: Settings, folder: Path) -> dict[str, Path]:
        """The files, by name, whose content is the dataset's fingerprint."""
        return {}

    def downloads(self, options: Settings, folder: Path) -> list[Download]:
        """The archives to fetch and verify before it is opened. Their checksums stand in for `files`."""
        return []

    def doubts(self, options: Settings, folder: Path) -> Iterator[str]:
        """Likely mistakes, which become warnings."""
        return iter(())

    def class_names(self, options: Settings, folder: Path) -> Mapping[int, str] | None:
        """By label. None where it takes opening the dataset to know: then its items have `class_names`."""
        return None

    @abstractmethod
    def extent(self, options: Settings, folder: Path) -> tuple[int, int]:
        """How many samples it has, and about how many bytes."""

    @abstractmethod
    def open(self, options: Settings, folder: Path) -> Items:
        """Pairs of an encoded image, or the path of one, and its label. They are read in ascending order."""

    def splits(self, options: Settings, folder: Path) -> tuple[Settings, Settings] | None:
        """If it comes in two parts: the options that choose the one to train on, and the held-out one."""
        return None

    def stand_in(self, options: Settings, folder: Path) -> Items | None:
        """While the data is not on this machine: generated items of its shape, for a smoke run."""
        return None

    def describe(self, items: Items, index: int) -> str:
        """A sample's name in a message."""
        return f"sample {index}"


class Samples(Sequence[Sample], ABC):
    """A dataset on its way into a format. A sample's id is its index."""

    # Whether labels are packed boxes, and the most boxes that an image has.
    has_boxes: bool
    most_boxes: int
    # False for the pickled items of a user's Dataset.
    are_images: bool
    total_bytes: int
    # Of the largest sample, and of the largest image of each kind, such as "JPEG RGB".
    most_bytes: int
    most_pixels: Mapping[str, int]


class Format(Component, ABC):
    # Whether its loaders can read a user's torch Dataset where it is, with no conversion.
    reads_in_place: ClassVar[bool] = False

    @abstractmethod
    def write(self, samples: Samples, folder: Path, options: Settings) -> list[str] | None:
        """Store the samples, a few at a time. Returns a caveat for each way in which it did not keep their bytes."""


@dataclass(frozen=True)
class Steps:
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
    def random(self) -> bool:
        return self.flip or self.crop == "random"

    def steady(self) -> "Steps":
        """With the random steps off."""
        return Steps(self.size, "center" if self.crop == "random" else self.crop, False, self.normalise)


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
    steps: Steps | None
    # The ids of the images that not every decoder reads alike, by their encoding, such as "JPEG CMYK".
    encodings: Mapping[str, Sequence[int]]
    # How many samples are stored, and the ids of those that are wanted, ascending.
    stored: int
    ids: Sequence[int]
    # How many rows a sample's boxes are padded to; 0 where labels are classes.
    most_boxes: int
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


@dataclass
class Epochs:
    """An opened loader."""

    # One rank's batches, by the epoch's number. The work must happen while they are iterated.
    batches: Callable[[int], Iterable[Any]]
    # How many samples, over all ranks, the library documents that it repeats or leaves out of an epoch.
    may_pad: int = 0
    may_drop: int = 0
    # Whether it decodes or scales with code of its own, whose pixels differ a little from Pillow's.
    own_pixels: bool = False
    # Whether an option has made its workers threads.
    threaded: bool = False
    caveats: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    close: Callable[[], object] = lambda: None


class Loader(Component, ABC):
    format: ClassVar[str]
    # Its workers are threads, of which it needs one. Otherwise they are processes, and batches cross shared memory.
    threaded: ClassVar[bool] = False
    reads_streams: ClassVar[bool] = False
    # Why it cannot read from S3, if so.
    local_only: ClassVar[str | None] = None

    def stored_as(self, settings: Settings) -> tuple[str, Settings]:
        """Its format, and options for that format to pick its own from."""
        return self.format, options_of(settings, "loader")

    @abstractmethod
    def open(self, feed: Feed) -> Epochs:
        """Set up. Raises Unsupported for what the library cannot do."""


@dataclass(frozen=True)
class Purpose:
    """What a model has to fit."""

    classes: int = 0
    # Of its input images.
    side: int | None = None
    boxes: bool = False
    questions: bool = False
    # The chance that training skips the last residual block.
    stochastic_depth: float = 0


class Model(Component, ABC):
    has_stochastic_depth: ClassVar[bool] = False
    answers_questions: ClassVar[bool] = False
    # Of a step, where the spec gives none.
    usual_batch_size: ClassVar[int] = 64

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


class Optimizer(Component, ABC):
    learning_rate: ClassVar[float]

    @abstractmethod
    def build(self, parameters: Iterable[Any], options: Settings) -> Any:
        """A torch optimizer. The options include `lr` and `weight_decay`."""
