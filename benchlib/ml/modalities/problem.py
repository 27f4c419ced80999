"""What a model has to learn: its training batches, its loss, and the held-out items with their truth."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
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


class Problem(ABC):
    """Its length is that of the held-out items. A model maps one tensor to another."""

    purpose: Purpose
    # The same for all configurations, so that evaluating costs each alike.
    evaluation_batch: int

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def inputs(self, indices: Sequence[int]) -> Tensor:
        """Held-out items, ready for the model."""

    @abstractmethod
    def altered(self, inputs: Tensor, generator: torch.Generator) -> Tensor:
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

    def joined(self, items: Sequence[Tensor]) -> Tensor:
        """The `inputs` of several items as one batch."""
        return torch.cat(list(items)) if items[1:] else items[0]

    def agree(self, prediction: Any, other: Any) -> bool:
        return bool(prediction == other)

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
