"""A training step in PyTorch."""

import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from torch.profiler import record_function

from benchlib.core.clock import time
from benchlib.measure import operators
from benchlib.ml.contracts.compute import CHECKED_SAMPLES, Job, Profile, Trainer
from benchlib.ml.frameworks._compile_modes import CALLS_UNTIL_REPLAY, uses_graphs
from benchlib.ml.models._layout import laid_out, lay_out, layout_caveats

_LAYER = "layer: "
_FUSED = ("mkldnn_rnn_layer", "aten::gru", "aten::lstm", "aten::rnn_", "scaled_dot_product")


def profiled(step: Callable[[], None], steps: int, module: torch.nn.Module | None, on_gpu: bool) -> Profile:
    """torch's profiler, with each operator traced to its layer."""
    with _named_layers(module), operators.profiler(on_gpu) as profiler:
        for _ in range(steps):
            step()
    events = profiler.events()
    # A backward operator carries the number of the forward one that it belongs to.
    forward = (event for event in events if event.sequence_nr >= 0 and not _is_backward(event))
    by_number = {event.sequence_nr: event for event in forward}
    profile = Profile(events=_trace(profiler))
    for event, seconds in operators.own_seconds(events, on_gpu):
        if seconds > 0 and not event.name.startswith(_LAYER):
            names = [ancestor.name for ancestor in _lineage(event, by_number)]
            profile.operators.append((_operator(names), _layer(names), seconds / steps))
    return profile


def _is_backward(event: Any) -> bool:
    return bool(event) and (event.name.startswith("autograd::engine") or _is_backward(event.cpu_parent))


def _lineage(event: Any, by_number: dict[int, Any]) -> Iterator[Any]:
    """An event and those around it, from the inside; for a backward one, then those around its forward one."""
    while event:
        yield event
        event = by_number.get(event.sequence_nr) if event.name.startswith("autograd::engine") else event.cpu_parent


def _operator(names: list[str]) -> str:
    """The parts of a recurrent or attention layer count as that layer, whether or not torch has fused them."""
    return next((name for name in reversed(names) if any(part in name for part in _FUSED)), names[0])


def _layer(names: list[str]) -> str:
    if any(name.startswith("Optimizer.") for name in names):
        return "update"
    return next((name.removeprefix(_LAYER) for name in names if name.startswith(_LAYER)), "")


@contextmanager
def _named_layers(module: torch.nn.Module | None) -> Iterator[None]:
    ranges: list[ExitStack] = []

    def leave(*_: object) -> None:
        ranges.pop().close()

    with ExitStack() as hooks:
        for path, layer in module.named_modules() if module else ():
            name = _LAYER + (getattr(module, "layer_name", str)(path) or "loss")

            def enter(*_: object, name: str = name) -> None:
                ranges.append(ExitStack())
                ranges[-1].enter_context(record_function(name))

            if not isinstance(layer, torch.jit.ScriptModule):  # these take no hooks
                hooks.enter_context(layer.register_forward_pre_hook(enter))
                # Checkpointing ends a recomputation early, by an exception.
                hooks.enter_context(layer.register_forward_hook(leave, always_call=True))
        yield


def _trace(profiler: Any) -> list[dict[str, Any]]:
    file = Path(tempfile.mkdtemp(), "trace.json")
    profiler.export_chrome_trace(str(file))
    trace = json.loads(file.read_bytes())
    base = trace.get("baseTimeNanoseconds", 0) / 1000
    spans = (event for event in trace["traceEvents"] if event["ph"] == "X" and event.get("cat") != "Trace")
    return [span | {"ts": span["ts"] + base, "args": {}} for span in spans]


class TorchTrainer(Trainer):
    def __init__(self, job: Job, device: str, compiles: bool) -> None:
        self._job, self._device, self._on_gpu = job, device, device != "cpu"
        self._api = torch.get_device_module(device)
        self.module: torch.nn.Module = job.module().to(device).train(job.trains)
        self._model: Any = self.module
        self._layout = job.settings["memory_format"]
        lay_out(self.module, self._layout)
        self.caveats = layout_caveats(self.module, self._layout)
        self._unshared: Callable[[], AbstractContextManager[Any]] = nullcontext
        if torch.distributed.is_initialized() and job.trains:
            self._model = self._distributed()
        if compiles and job.smoke:  # generating code takes minutes, and a smoke run has seconds
            self._model = torch.compile(self._model, backend="aot_eager")
        elif compiles:
            self._model = torch.compile(self._model, mode=job.settings["compile_mode"])
        self._replays = compiles and not job.smoke and uses_graphs(job.settings)
        self._compiles = compiles
        self._optimizer = job.optimizer(self.module) if job.trains else None
        dtype = getattr(torch, job.settings["precision"])
        self._arithmetic = partial(torch.autocast, device.partition(":")[0], dtype, enabled=dtype != torch.float32)
        self._scale = job.loss_scale
        self._marks: list[list[Any]] = []
        # The loss and the outputs of each of the last step's micro-batches.
        self._last: list[tuple[Tensor, Tensor]] = []
        # Called when the gradients are complete, since an optimizer may change or clear them.
        self.before_update: Callable[[], None] | None = None

    def _distributed(self) -> torch.nn.Module:
        replica = torch.nn.parallel.DistributedDataParallel(self.module)
        self._unshared = replica.no_sync
        return replica

    def _whole(self, values: Tensor) -> Tensor:
        """All of an array that the ranks may have divided among them."""
        return values

    def _own(self, values: Tensor) -> Tensor:
        """This rank's part of it."""
        return values

    def _mark(self) -> Any:
        """An event on a GPU, since a clock there would have to stop the work to be read."""
        if not self._on_gpu:
            return time.perf_counter()
        (event := self._api.Event(enable_timing=True)).record()
        return event

    def place(self, batch: Sequence[Any]) -> Any:
        """As a list of micro-batches."""
        parts = [laid_out(torch.as_tensor(part).to(self._device), self._layout) for part in batch]
        count = self._job.settings["micro_batches"]
        return [parts] if count == 1 else list(zip(*(part.chunk(count) for part in parts), strict=True))

    def forward(self, batch: Any) -> Tensor:
        if self._replays:  # the graphs may now overwrite their last results
            torch.compiler.cudagraph_mark_step_begin()  # type: ignore[no-untyped-call]
        with self._arithmetic():
            loss, outputs = self._model(*batch)
        kept = outputs[:CHECKED_SAMPLES].detach().clone()
        self._last.append((loss.detach().clone() if self._replays else loss.detach(), kept))
        return torch.as_tensor(loss)

    def rehearse(self, batch: Any) -> None:
        """Graphs are recorded now, so that the step which is checked is a replay, on another batch."""
        if not self._replays:
            return
        buffers = [(buffer, buffer.clone()) for buffer in self.module.buffers()]
        for _ in range(CALLS_UNTIL_REPLAY):
            if self._optimizer:
                self.forward(batch[0]).backward()  # type: ignore[no-untyped-call]
                self.module.zero_grad()
            else:
                self.step(batch)
        for buffer, start in buffers:
            buffer.detach().copy_(start)

    def step(self, batch: Any) -> None:
        self._last = []
        if not self._optimizer:
            with torch.inference_mode():
                self.forward(batch[0])
            return
        self._optimizer.zero_grad()
        marks = [self._mark()]
        for number, parts in enumerate(batch, 1):
            with nullcontext() if number == len(batch) else self._unshared():  # ranks share only the sum
                marks += self._differentiate(parts, self._scale / len(batch))
        if self._scale != 1:
            torch._foreach_div_(self._gradients(), self._scale)  # a public call would launch once for each array
        if self.before_update:
            self.before_update()
        self._optimizer.step()
        self._marks.append([*marks, self._mark()])

    def _differentiate(self, parts: Any, weight: float) -> list[Any]:
        """Gives the marks after the forward and the backward pass."""
        loss, forwarded = self.forward(parts), self._mark()
        (loss if weight == 1 else loss * weight).backward()  # type: ignore[no-untyped-call]
        return [forwarded, self._mark()]

    def _gradients(self) -> list[Tensor]:
        return [weight.grad for weight in self.module.parameters() if weight.grad is not None]

    def wait(self) -> None:
        self._api.synchronize()

    def result(self) -> tuple[Any, Any]:
        return fmean(float(loss) for loss, _ in self._last), self._last[0][1].float().cpu().numpy()

    def weights(self) -> Iterator[Any]:
        return (as_array(self._whole(weight.detach())) for weight in self.module.parameters())

    def gradients(self) -> Iterator[Any]:
        return (as_array(self._whole(gradient)) for gradient in gradients_of(self.module))

    def set_weights(self, arrays: Iterator[Any]) -> None:
        for parameter, array in zip(self.module.parameters(), arrays, strict=True):
            parameter.detach().copy_(torch.from_numpy(array))

    def set_learning_rate(self, rate: float) -> None:
        assert self._optimizer
        for group in self._optimizer.param_groups:
            group["lr"] = rate

    def phases(self, batch: Any, steps: int) -> Sequence[float]:
        """From the last steps themselves."""
        laps = (
            [start.elapsed_time(end) / 1000 if self._on_gpu else end - start for start, end in pairwise(marks)]
            for marks in self._marks[-steps:]
        )
        *passes, update = map(sum, zip(*laps, strict=True))
        return [sum(passes[::2]), sum(passes[1::2]), update]

    def memory(self, batch: Any) -> dict[str, int]:
        weights = _storages(map(self._own, self.module.parameters()))
        if not self._optimizer:
            return {"weights": sum(weights.values())}
        gradient_bytes = sum(_storages(map(self._own, self._gradients())).values())
        self._optimizer.zero_grad()  # the next replay of a graph would take their memory
        saved: list[Tensor] = []
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor.detach()), lambda _: saved[0]):
            self.forward(batch[0])
        held = _storages(map(self._own, [*self.module.parameters(), *self.module.buffers(), *batch[0]]))
        state = (value for own in self._optimizer.state.values() for value in own.values() if torch.is_tensor(value))
        return {
            "weights": sum(weights.values()),
            "gradient": gradient_bytes,
            "optimizer": sum(_storages(map(self._own, state)).values()),
            "activation": sum(size for place, size in _storages(saved).items() if place not in held),
        }

    def profile(self, batch: Any, steps: int) -> Profile:
        # Hooks would cut a compiled graph into pieces.
        return profiled(partial(self.step, batch), steps, None if self._compiles else self.module, self._on_gpu)

    def forget_device_peak(self) -> None:
        if self._replays:
            self._api.empty_cache()
        self._api.reset_peak_memory_stats()

    def peak_device_bytes(self) -> int:
        """A replay allocates nothing: it works in memory that was reserved when it was recorded."""
        return int(self._api.max_memory_reserved() if self._replays else self._api.max_memory_allocated())


def gradients_of(module: torch.nn.Module) -> Iterator[Tensor]:
    """One for each array of weights."""
    return (torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in module.parameters())


def as_array(values: Tensor) -> Any:
    return values.detach().to_dense().float().cpu().numpy()


def _storages(tensors: Iterable[Tensor]) -> dict[int, int]:
    """Bytes by address, so that views count once."""
    dense = (tensor._values() if tensor.is_sparse else tensor for tensor in tensors)
    return {tensor.untyped_storage().data_ptr(): tensor.untyped_storage().nbytes() for tensor in dense}
