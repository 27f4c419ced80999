"""What takes the batches: nothing, an emulated accelerator, or a model that trains on them."""

import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from benchlib.components import plugins, registry
from benchlib.core.contracts import Batch, Invalid, Unsupported
from benchlib.core.loading import Purpose
from benchlib.core.settings import options_of
from benchlib.core.tasks import Outcome, Task
from benchlib.data.loading.feeds import steps_of
from benchlib.store.converted import Converted
from benchlib.trial.ranks import Group
from benchlib.trial.weights import WeightWatch

# For labels that benchlib has not seen.
_DEFAULT_CLASSES = 1000
_LEARNING_RATE = 1e-3


class Consumer:
    """No model. On a GPU, batches are still copied to it."""

    computes = False

    def __init__(self, group: Group) -> None:
        self.group = group

    def epoch(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def step(self, batch: Any, size: int) -> None:
        if self.group.device != "cpu":
            _on_device(batch, self.group.device)

    def verify(self, outcome: Outcome) -> None:
        """On all ranks together."""


class Emulator(Consumer):
    computes = True

    def __init__(self, group: Group, seconds_for: Callable[[int], float]) -> None:
        super().__init__(group)
        self._seconds_for = seconds_for

    def step(self, batch: Any, size: int) -> None:
        super().step(batch, size)
        time.sleep(self._seconds_for(size))


class Trainer(Consumer):
    """Forward, backward and an SGD update."""

    computes = True

    def __init__(self, group: Group, module: Any, detects: bool) -> None:
        import torch

        super().__init__(group)
        self._module, self._detects = module.to(group.device).train(), detects
        self._model = torch.nn.parallel.DistributedDataParallel(module) if group.size > 1 else module
        self._optimizer = torch.optim.SGD(module.parameters(), lr=_LEARNING_RATE)
        self._norms = [each for each in module.modules() if isinstance(each, torch.nn.modules.batchnorm._BatchNorm)]
        self._loss = torch.zeros((), device=group.device)
        self._weights = WeightWatch(module, group)

    def epoch(self) -> AbstractContextManager[Any]:
        # Ranks may get unequal numbers of batches, and one that ended first would leave the others waiting.
        return self._model.join() if self.group.size > 1 else nullcontext()

    def step(self, batch: Any, size: int) -> None:
        import torch

        inputs, targets = (_on_device(part[:size], self.group.device) for part in inputs_and_targets(batch))
        inputs = inputs / 255 if inputs.dtype == torch.uint8 else inputs
        for norm in self._norms:
            norm.training = size > 1  # one sample has no batch statistics
        self._optimizer.zero_grad()
        if self._detects:
            loss = sum(self._model(list(inputs), list(map(_objects, targets))).values())
        else:
            outputs = self._model(inputs)
            heads = outputs if isinstance(outputs, tuple) else [outputs]  # as Inception has
            loss = sum(torch.nn.functional.cross_entropy(head, targets) for head in heads)
        assert isinstance(loss, torch.Tensor)
        loss.backward()  # type: ignore[no-untyped-call]
        self._optimizer.step()
        self._loss += loss.detach()

    def verify(self, outcome: Outcome) -> None:
        if not all(self.group.gather(bool(self._loss.isfinite()))):
            raise Invalid("the model's loss was not finite")
        self._weights.verify()
        outcome.checks += ["loss", "weights"]


def make_consumer(task: Task, data: Converted | None, group: Group) -> Consumer:
    name, options = task.settings["model"], options_of(task.settings, "model")
    if name == "none":
        return Consumer(group)
    import torch

    classes, detects = (
        max(data.classes, 2) if data and data.classes else _DEFAULT_CLASSES,
        bool(data and data.most_boxes),
    )
    plugins.seed_libraries(task.seed)
    if reference := registry.plugin_reference("models", name):
        model = plugins.made(reference, options, task.settings, task.folder, classes=classes, num_classes=classes)
        if not isinstance(model, torch.nn.Module):
            raise Unsupported(f"{reference} gave {type(model).__name__}, not a torch module")
    else:
        side = steps_of(task, data).size if data else task.settings["image_size"]
        model = registry.model(name).build(options, Purpose(classes, side, detects))
    return Trainer(group, model, detects) if isinstance(model, torch.nn.Module) else Emulator(group, model)


def inputs_and_targets(batch: Any) -> tuple[Any, Any]:
    if isinstance(batch, Batch):  # a user's own items are its inputs
        batch = (batch.inputs, batch.targets) if hasattr(batch.inputs, "shape") else batch.inputs
    if not (isinstance(batch, list | tuple) and len(batch) == 2 and all(hasattr(part, "shape") for part in batch)):
        raise Unsupported("a model needs batches of two arrays, inputs and targets; for others use `model: emulated`")
    return batch[0], batch[1]


def _objects(rows: Any) -> dict[str, Any]:
    """As torchvision's detectors take them: no padding, and no box that a crop has emptied."""
    rows = rows[(rows[:, 4] >= 0) & (rows[:, 2:4] - rows[:, :2] >= 1).all(1)]
    return {"boxes": rows[:, :4], "labels": rows[:, 4].long()}


def _on_device(value: Any, device: str) -> Any:
    import torch

    if hasattr(value, "shape"):
        return torch.as_tensor(value).to(device, non_blocking=True)
    parts = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return [_on_device(part, device) for part in parts]
