"""What takes the batches: nothing, an emulated accelerator, or a model that trains on them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from benchlib.components import plugins, registry
from benchlib.core.clock import time
from benchlib.core.contracts import Batch, Invalid, Unsupported
from benchlib.core.settings import options_of
from benchlib.core.tasks import Outcome, Task
from benchlib.measure.ranks import Group
from benchlib.ml import catalog, modalities
from benchlib.ml.catalog import unfit_model
from benchlib.ml.compute.optimizing import verify_change
from benchlib.ml.contracts.converted import Converted
from benchlib.ml.contracts.loading import Purpose
from benchlib.ml.modalities import images, items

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


class _Emulator(Consumer):
    computes = True

    def __init__(self, group: Group, seconds_for: Callable[[int], float]) -> None:
        super().__init__(group)
        self._seconds_for = seconds_for

    def step(self, batch: Any, size: int) -> None:
        super().step(batch, size)
        time.sleep(self._seconds_for(size))


class Trained:
    """A torch module under training. It is made before the first step."""

    def __init__(self, module: Any, group: Group) -> None:
        from torch import nn

        norms = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm
        self._module, self._group = module, group
        self._norms = [layer for layer in module.modules() if isinstance(layer, norms)]
        self._start = self._sums()

    @contextmanager
    def on_batch(self, size: int) -> Iterator[None]:
        """One sample has no batch statistics, so the running ones stand in for them."""
        resting = [norm.eval() for norm in self._norms if norm.training] if size == 1 else []
        yield
        for norm in resting:
            norm.train()

    def verify_weights(self) -> None:
        """All ranks call it together."""
        verify_change(self._start, self._group.gather(self._sums()), "the model's weights did not change")

    def _sums(self) -> list[float]:
        return [float(weight.detach().double().abs().sum()) for weight in self._module.parameters()]


class Trainer(Consumer):
    """Forward, backward and an SGD update."""

    computes = True

    def __init__(self, group: Group, module: Any, modality: modalities.Modality, side: int | None = None) -> None:
        """`side` is that of the images, if they are stored ones."""
        import torch

        from benchlib.ml.models._channels import grey, wants_grey

        super().__init__(group)
        self._grey = grey if side and wants_grey(module, side, side) else None
        self._modality, self._trained = modality, Trained(module.to(group.device).train(), group)
        self._model = torch.nn.parallel.DistributedDataParallel(module) if group.size > 1 else module
        self._optimizer = torch.optim.SGD(module.parameters(), lr=_LEARNING_RATE)
        self._loss = torch.zeros((), device=group.device)

    def epoch(self) -> AbstractContextManager[Any]:
        # Ranks may get unequal numbers of batches, and one that ended first would leave the others waiting.
        return self._model.join() if self.group.size > 1 else nullcontext()

    def step(self, batch: Any, size: int) -> None:
        import torch

        inputs, targets = (_on_device(part[:size], self.group.device) for part in inputs_and_targets(batch))
        inputs = self._grey(inputs) if self._grey and inputs.shape[1] == 3 else inputs
        inputs = inputs / 255 if inputs.dtype == torch.uint8 else inputs
        self._optimizer.zero_grad()
        with self._trained.on_batch(size):
            loss = self._modality.loss(self._model, inputs, targets)
            loss.backward()
        self._optimizer.step()
        self._loss += loss.detach()

    def verify(self, outcome: Outcome) -> None:
        if not all(self.group.gather(bool(self._loss.isfinite()))):
            raise Invalid("the model's loss was not finite")
        self._trained.verify_weights()
        outcome.checks += ["loss", "weights"]


def make_consumer(task: Task, data: Converted | None, group: Group) -> Consumer:
    if task.settings["model"] == "none":
        return Consumer(group)
    import torch

    modality = modalities.find(data.modality) if data else items.MODALITY
    classes = max(data.classes, 2) if data and data.classes else _DEFAULT_CLASSES
    side = images.image_size(task.settings, data) if data else task.settings["image_size"]
    if task.settings["model"] != "emulated" and (unfit := unfit_model(task.settings, modality)):
        raise Unsupported(unfit)
    model = build_model(task, Purpose(classes, side, modality.output))
    if isinstance(model, torch.nn.Module):
        return Trainer(group, model, modality, side if data and data.encodings else None)
    if reference := registry.plugin_reference("models", task.settings["model"]):
        raise Unsupported(f"{reference} gave {type(model).__name__}, not a torch module")
    return _Emulator(group, model)


def build_model(task: Task, purpose: Purpose, **offered: Any) -> Any:
    """Its first weights follow from the round's seed, so rivals start alike. A user's model may take `offered`."""
    name, options = task.settings["model"], options_of(task.settings, "model")
    plugins.seed_libraries(task.seed)
    if not (reference := registry.plugin_reference("models", name)):
        return catalog.model(name).build(options, purpose)
    offered |= dict.fromkeys(("classes", "num_classes"), purpose.classes) if purpose.classes else {}
    return plugins.made(reference, options, task.settings, task.folder, **offered)


def inputs_and_targets(batch: Any) -> tuple[Any, Any]:
    if isinstance(batch, Batch):  # a user's own items are its inputs
        batch = (batch.inputs, batch.targets) if hasattr(batch.inputs, "shape") else batch.inputs
    if not (isinstance(batch, list | tuple) and len(batch) == 2 and all(hasattr(part, "shape") for part in batch)):
        raise Unsupported("a model needs batches of two arrays, inputs and targets; for others use `model: emulated`")
    return batch[0], batch[1]


def _on_device(value: Any, device: str) -> Any:
    import torch

    if hasattr(value, "shape"):
        return torch.as_tensor(value).to(device, non_blocking=True)
    parts = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return [_on_device(part, device) for part in parts]
