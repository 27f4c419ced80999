"""What a model has to learn: its training batches, its loss, and the held-out items with their truth."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from benchlib.core.tasks import Outcome
from benchlib.ml.contracts.loading import Purpose, Source

if TYPE_CHECKING:
    from benchlib.measure.ranks import Group

# A smoke run's batch size and held-out items, at most.
SMOKE_ITEMS = 8
# Real datasets hold a few duplicates.
_USUAL_OVERLAP = 0.01

# A batch. Only inference has those of several tensors.
Inputs = Tensor | tuple[Tensor, ...]


def tensors_of(inputs: Inputs) -> tuple[Tensor, ...]:
    return inputs if isinstance(inputs, tuple) else (inputs,)


def shapes_of(inputs: Inputs) -> tuple[torch.Size, ...]:
    return tuple(part.shape for part in tensors_of(inputs))


class Problem(ABC):
    """Its length is that of the held-out items. A model maps a batch to one tensor."""

    purpose: Purpose
    # The same for all configurations, so that evaluating costs each alike.
    evaluation_batch: int
    # Whether the items differ in length, which is a batch's last dimension.
    are_sequences: bool = False

    @property
    def has_labels(self) -> bool:
        return True

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def inputs(self, indices: Sequence[int]) -> Any:
        """Held-out items, ready for the model."""

    @abstractmethod
    def altered(self, inputs: Any, generator: torch.Generator) -> Any:
        """Inputs of the same shape and range, each of which no model has met."""

    @abstractmethod
    def predictions(self, indices: Sequence[int], outputs: Any) -> list[Any]:
        """One for each item. Raises Invalid if the outputs cannot be answers."""

    @abstractmethod
    def scores(self, predictions: Sequence[Any]) -> dict[str, float]:
        """Each quality metric from 0 to 1, given the predictions for all items in their order."""

    @abstractmethod
    def open_training(self, group: "Group") -> Source: ...

    @abstractmethod
    def example(self, batch: Any, size: int, device: str) -> tuple[Tensor, Tensor]:
        """A training batch's inputs and targets."""

    @abstractmethod
    def loss(self, outputs: Any, targets: Tensor) -> Tensor: ...

    def adapted(self, model: Any) -> Any:
        """A model as it was made, as a function of `inputs`."""
        return model

    def joined(self, items: Sequence[Any]) -> Any:
        """The `inputs` of several items as one batch."""
        return torch.cat(list(items)) if items[1:] else items[0]

    def agree(self, prediction: Any, other: Any) -> bool:
        return bool(prediction == other)

    def agreement(self, predictions: Sequence[Any], reference: Sequence[Any]) -> float:
        """How alike two sets of predictions for all items are, up to 1."""
        return fmean(map(self.agree, predictions, reference))

    def count_tokens(self, groups: Sequence[Sequence[int]]) -> tuple[int, int] | None:
        """In the batches of these items, without their padding and with it. None if the items are no text."""
        return None

    def batches(self, groups: Sequence[Sequence[int]]) -> Iterable[Tensor]:
        return map(self.inputs, groups)

    def verify(self, first_epoch: Any, outcome: Outcome) -> None:  # noqa: B027
        """Checks of the data, by one rank and after the last epoch. `first_epoch` is a Run, if a model was trained."""


def class_loss(outputs: Any, targets: Tensor) -> Tensor:
    heads = outputs if isinstance(outputs, tuple) else [outputs]  # Inception has several
    first, *others = (torch.nn.functional.cross_entropy(head, targets) for head in heads)
    return sum(others, first)


def note_overlap(trained: Iterable[Hashable], held_out: Sequence[Hashable], outcome: Outcome) -> None:
    share = sum(map(set(trained).__contains__, held_out)) / len(held_out)
    if share > _USUAL_OVERLAP:
        outcome.caveats.append(f"has trained on {share:.0%} of its held-out items, so its quality reads too high")
    else:
        outcome.checks.append("held out")
