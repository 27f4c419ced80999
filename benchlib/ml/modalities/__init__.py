"""The sorts of data. Each folder's __init__.py defines MODALITY, and imports no library until a method is called."""

import importlib
import pkgutil
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, cast

from benchlib.core.contracts import Batch, Unsupported
from benchlib.core.settings import Settings
from benchlib.core.tasks import Outcome, Task
from benchlib.ml.contracts.converted import Converted
from benchlib.ml.contracts.loading import ImageTransform, Labels

# The inputs of some delivered ids, with their targets where labels are packed.
Probed = dict[int, tuple[Any, Any]]
# How many pairs of an input and its target a step can take, and a function from a number to its pair.
Pairs = tuple[int, Callable[[int], Sequence[Any]]]
# The quality metric that needs no labels, and its default target.
AGREEMENT, USUAL_AGREEMENT = "agreement", 0.98


@dataclass
class Probes:
    """Some of the samples that a loader delivered, and what they must be held to."""

    data: Converted
    epochs: list[Probed]
    # What an id's source bytes give through the transform, with its random steps off.
    expected: Callable[[int], Batch]
    # Runs the first few samples through the same loader once more, with the random steps off.
    without_random_steps: Callable[[], Probed]
    standard: ImageTransform | None
    own_pixels: bool
    # What `Modality.prepare` gave, from which `expected` comes.
    prepare: Any = None


def named_inputs(inputs: Any) -> Mapping[str, Any]:
    """The inputs of a sample or a batch are one array, or a dictionary of arrays."""
    return inputs if isinstance(inputs, Mapping) else {"inputs": inputs}


class Modality:
    # Whether a sample is bytes with a label, which every format can store. Otherwise it is any Python object.
    is_encoded: ClassVar[bool] = True
    # What a message calls one sample.
    noun: ClassVar[str] = "sample"
    # The slow imports that its trials make before any clock starts.
    preload: ClassVar[Sequence[str]] = ()
    # What `prepare` decodes with, besides NumPy and Pillow.
    libraries: ClassVar[Sequence[str]] = ()
    uses_loaders: ClassVar[bool] = True
    # Whether `prepare` follows the spec's `transform` and `image_size`. If not, a spec that sets them is refused.
    takes_transform: ClassVar[bool] = False
    # Whether a sample's random steps follow from its id, so that the check need not turn them off.
    repeats_draws: ClassVar[bool] = False
    # Whether `prepare` may give a dictionary of arrays as the inputs, and `verify` can judge that.
    has_named_inputs: ClassVar[bool] = False
    labels_follow_crop: ClassVar[bool] = False
    # What a model must give for it (see Model.outputs), and the message for a `{model}` that does not.
    output: ClassVar[str] = "classes"
    unfit_model: ClassVar[str] = "{model} does not fit this dataset"
    # The first is the default. Without any, no model can be evaluated on it.
    quality_metrics: ClassVar[Sequence[str]] = ()
    # The key of what items may share, and a holdout must not divide.
    shared_part: ClassVar[str | None] = None
    # What `pairs` gives a step as inputs: "arrays", "words" or "tokens". None if a step cannot take it.
    step_inputs: ClassVar[str | None] = None

    @property
    def name(self) -> str:
        return type(self).__module__.rpartition(".")[2]

    def labels(self, data: Converted) -> Labels:
        return Labels(data.most_label_bytes)

    def own_decoder(self, settings: Settings) -> str | None:
        """The user's function that takes the place of decoder and transform. `make_own` then imports that."""

    def examine(self, encoded: bytes) -> Any:
        """What `summarise` needs to know of one sample. It runs on all cores, and raises if the sample is damaged."""

    def summarise(self, found: Iterator[tuple[int, Any]], name: Callable[[int], str], data: Converted) -> list[str]:
        """Note in `data` what the numbered findings show, and give warnings. An object is its own finding."""
        return []

    def prepare(self, data: Converted, settings: Settings, make_own: Callable[..., Any] | None) -> Any:
        """A picklable function from a Sample to a Batch of one. `make_own` makes the user's transform, if any."""
        raise Unsupported(f"no loader reads {self.name}")

    def count(self, data: Converted, ids: Collection[int]) -> dict[str, int]:
        """What these samples amount to in other units than samples. Each becomes the metric UNIT_per_s."""
        return {}

    def verify(self, probes: Probes, outcome: Outcome) -> None:
        """Raise Invalid unless the inputs are the source's. Ids, labels, shape and dtype have been checked."""
        outcome.unchecked["content"] = f"benchlib cannot compare {self.name} with their source"

    def loss(self, model: Any, inputs: Any, targets: Any) -> Any:
        """The loss of a model that trains on a loader's batch."""
        from benchlib.ml.modalities.problem import class_loss

        return class_loss(model(inputs), targets)

    def problem(self, task: Task, training: Callable[[], list[Any]], held_out: Callable[[], list[Any]]) -> Any:
        """Its own Problem, given functions that read the items. None means classification, fed by a loader."""

    def pairs(self, data: Converted, read: Callable[[int], Any], chosen: Sequence[int], shape: Any, most: int) -> Pairs:
        """For a step whose inputs have that shape, and whose model knows at `most` so many classes or words."""
        raise Unsupported(f"a step cannot take {self.name}")


def module_of(name: str) -> str:
    return f"{__name__}.{name}"


def find(name: str) -> Modality:
    return cast(Modality, importlib.import_module(module_of(name)).MODALITY)


def find_all() -> list[Modality]:
    return [find(module.name) for module in pkgutil.iter_modules(__path__) if module.ispkg]
