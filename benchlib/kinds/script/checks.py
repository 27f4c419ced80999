"""The proof that the steps were training, and the trace by which two ways to train are compared."""

import importlib
import math
import pickle
import random
import sys
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from itertools import count
from pathlib import Path
from typing import Any

from benchlib.core.contracts import Invalid
from benchlib.core.scripts import FREE, HELD, NUDGED, NUDGED_AGAIN, Trace
from benchlib.kinds.script.steps import Steps
from benchlib.kinds.script.subject import wrap
from benchlib.measure.errors import error_of

# Of each weight tensor, a trace follows so many values. It compares numbers in so many steps.
_VALUES_OF_A_TENSOR, _MOST_VALUES, _MOST_COMPARED_STEPS = 256, 8192, 24
_FEWEST_VALUES = 8
# In place of an error that JSON cannot hold.
_FAR = 1e30


def verify_training(steps: Steps, first_checksums: list[float]) -> list[str]:
    """Gives the checks that it passed."""
    checksums = steps.checksums()
    if not all(map(math.isfinite, [*checksums, *map(float, steps.losses)])):
        raise Invalid(f"the loss or the weights are not finite after {steps.count} steps")
    if checksums == first_checksums:
        raise Invalid(f"no weight has changed in {steps.count - 1} steps, so the script does not train")
    return [*["finite loss"] * bool(steps.losses), "weights changed"]


class Tracer:
    def __init__(self, torch: Any, steps: Steps, mode: str, references: Mapping[str, Any] | None) -> None:
        self._torch, self._steps, self._trace = torch, steps, Trace()
        self._reference = Trace(**references[FREE if mode == FREE else HELD]) if references else None
        self._nudges = torch.Generator().manual_seed(len(mode)) if mode in (NUDGED, NUDGED_AGAIN) else None
        # Each weight, with the places that are followed and their first values.
        self._followed: list[tuple[Any, Any, Any]] = []
        self._batches: list[int] = []
        self._losses: list[float] = []
        self._inputs = 0
        steps.keeps_watching_models, steps.on_weight = True, self._follow
        steps.on_model.append(self._note_inputs)
        steps.on_losses = lambda losses: self._losses.extend(map(float, losses))
        steps.loaders.on_batch = lambda batch: self._batches.append(self._checksum(batch))
        self._draws = Path(tempfile.mkdtemp(), "draws")
        self._draws.touch()
        fetchers = torch.utils.data._utils.fetch
        steps.loaders.keeps_loaders = mode == FREE
        if mode == FREE:
            wrap(fetchers._MapDatasetFetcher, "fetch", self._fetch_and_note_draws)
        else:
            self._hold_streams(fetchers._MapDatasetFetcher)

    def end_step(self) -> None:
        trace, torch = self._trace, self._torch
        trace.batches.append(self._batches)
        trace.inputs.append(self._inputs)
        trace.numbers.append(self._checksum([self._losses, list(self._steps.weights.values())]))
        if len(trace.losses) < _MOST_COMPARED_STEPS:
            moved = [self._values(weight, places) - first for weight, places, first in self._followed]
            self._note_numbers(self._losses, torch.cat(moved).tolist())
        self._batches, self._inputs, self._losses = [], 0, []
        for weight in self._steps.weights.values() if self._nudges else ():
            # By the last bit, as another order of the same sums would.
            signs = torch.randint(-1, 2, weight.shape, generator=self._nudges, device="cpu").to(weight)
            weight.data.mul_(signs.mul_(torch.finfo(weight.dtype).eps).add_(1))

    def conclude(self) -> Trace:
        """Workers that are seeded by their number alone repeat themselves in each epoch, which may be far off."""
        self._trace.repeated_streams = self._repeated()
        for feed in self._steps.loaders.feeds:
            if feed.loader is not None and not (feed.facts.is_iterable or feed.facts.is_persistent):
                next(iter(feed.loader), None)
        self._trace.repeated_epochs = self._repeated()
        return self._trace

    def _repeated(self) -> list[str]:
        draws = Counter(self._draws.read_text().splitlines())
        return sorted({draw.split()[0] for draw, times in draws.items() if times > 1})

    def _note_numbers(self, losses: list[float], updates: list[float]) -> None:
        trace, reference, step = self._trace, self._reference, len(self._trace.losses)
        if not all(map(math.isfinite, [*losses, *updates])):
            raise Invalid(f"the loss or the weights are not finite in step {step + 1}")
        trace.losses.append(losses)
        if not reference:
            trace.updates.append(updates)
        elif step < len(reference.updates):
            pairs = (losses, reference.losses[step]), (updates, reference.updates[step])
            is_alike = all(len(ours) == len(theirs) for ours, theirs in pairs)
            wide = self._torch.float64
            errors = [error_of(*(self._torch.tensor(side, dtype=wide) for side in pair)) for pair in pairs if is_alike]
            trace.loss_errors.append(min(errors[0].worst, _FAR) if errors else _FAR)
            trace.distances.append(errors[1].distance if errors else _FAR)
            trace.lengths.append(errors[1].length if errors else 1)

    def _follow(self, weight: Any) -> None:
        room = _MOST_VALUES - sum(len(places) for _, places, _ in self._followed)
        wanted = min(max(min(_VALUES_OF_A_TENSOR, room // 32), _FEWEST_VALUES), weight.numel())
        places = random.Random(len(self._followed)).sample(range(weight.numel()), wanted)
        index = self._torch.tensor(places, dtype=self._torch.int64, device=weight.device)
        self._followed.append((weight, index, self._values(weight, index)))

    def _values(self, weight: Any, places: Any) -> Any:
        values = weight.detach().take(places).cpu()
        return (self._torch.view_as_real(values).flatten() if values.is_complex() else values).double()

    def _note_inputs(self, _: object, inputs: Any) -> None:
        """These show the samples of a script without a DataLoader. Floats may be results, which rounding moves."""
        torch = self._torch
        tensors = (leaf for leaf in torch.utils._pytree.tree_leaves(inputs) if torch.is_tensor(leaf))
        self._inputs = self._checksum([tensor for tensor in tensors if not tensor.is_floating_point()], self._inputs)

    def _checksum(self, value: Any, before: int = 0) -> int:
        """Of the content, whatever its layout in memory."""
        torch = self._torch
        if torch.is_tensor(value):
            dense = value.detach().to_dense().cpu().reshape(-1).clone(memory_format=torch.contiguous_format)
            return zlib.crc32(dense.view(torch.uint8).numpy(), zlib.crc32(repr(value.shape).encode(), before))
        if isinstance(value, Mapping):
            value = list(value.items())
        elif is_dataclass(value):
            value = [getattr(value, part.name) for part in fields(value)]
        elif hasattr(value, "tobytes"):
            return zlib.crc32(value.tobytes(), before)
        elif hasattr(value, "__dict__") and not callable(value):
            value = [part for name, part in vars(value).items() if name != "_parent"]  # a graph's batch links back
        if not isinstance(value, list | tuple):
            is_plain = isinstance(value, str | bytes | int | float)
            return zlib.crc32((repr(value) if is_plain else type(value).__name__).encode(), before)
        for item in value:
            before = self._checksum(item, before)
        return before

    def _states(self) -> dict[str, Any]:
        states = {"Python": random.getstate(), "torch": self._torch.get_rng_state().numpy()}
        return states | {"NumPy": importlib.import_module("numpy.random").get_state()}

    def _fetch_and_note_draws(self, fetch: Any, fetcher: Any, indices: Any) -> Any:
        """In whichever process loads the batch. Two batches that draw from one state get the same numbers."""
        before = {name: pickle.dumps(state) for name, state in self._states().items()}
        batch = fetch(fetcher, indices)
        moved = [name for name, state in self._states().items() if pickle.dumps(state) != before[name]]
        with self._draws.open("a") as draws:
            draws.write("".join(f"{name} {zlib.crc32(before[name])}\n" for name in moved))
        return batch

    def _hold_streams(self, fetcher: type) -> None:
        """A batch then draws the same numbers in any process, and the order of epochs does not depend on the rest."""
        torch, epochs = self._torch, count()

        def fetch(original: Any, loader: Any, indices: Any) -> Any:
            with self._seeded(self._checksum(indices)):
                return original(loader, indices)

        def begin(original: Any, loader: Any) -> Any:
            self._epoch = next(epochs)
            if loader._iterator:  # persistent workers
                loader._iterator.benchlib_seeds = count(self._epoch << 20)
            with self._seeded(self._epoch):
                iterator = original(loader)
            vars(iterator).setdefault("benchlib_seeds", count(self._epoch << 20))
            return iterator

        def next_index(original: Any, iterator: Any) -> Any:
            with self._seeded(next(vars(iterator).setdefault("benchlib_seeds", count(self._epoch << 20)))):
                return original(iterator)

        wrap(fetcher, "fetch", fetch)
        wrap(torch.utils.data.DataLoader, "__iter__", begin)
        wrap(torch.utils.data.dataloader._BaseDataLoaderIter, "_next_index", next_index)
        # Its masks follow the layout in memory, and the compiler draws its own.
        torch.nn.functional.dropout = lambda input, *_, **__: input
        importlib.import_module("torch._inductor.config").fallback_random = True  # type: ignore[attr-defined]

    @contextmanager
    def _seeded(self, seed: int) -> Iterator[None]:
        python, numpy, torchs = random.getstate(), sys.modules["numpy.random"].get_state(), self._torch.get_rng_state()
        random.seed(seed)
        sys.modules["numpy.random"].seed(seed % 2**32)
        self._torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python)
            sys.modules["numpy.random"].set_state(numpy)
            self._torch.set_rng_state(torchs)
