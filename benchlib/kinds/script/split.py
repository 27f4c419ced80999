"""Where a step's time goes, from a look at the script's stack every millisecond."""

import gc
import os
import resource
import signal
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from benchlib.core.clock import time
from benchlib.core.scripts import BACKWARD, DATA, FORWARD, OPTIMIZER, PARTS, REST, Site
from benchlib.kinds.script.steps import Steps
from benchlib.kinds.script.subject import is_users_frame, stack
from benchlib.measure.clock import synchronised_clock

# No round number, which a step of whole milliseconds would keep time with.
_TICK_SECONDS = 0.00097
_MOST_LINES, _LEAST_LINE_SHARE = 5, 0.01
_COLLECTOR = "collector"


class Split:
    def __init__(self, torch: Any, steps: Steps) -> None:
        self._torch, self._steps = torch, steps
        # Ticks by part, and those of the rest by line too.
        self._ticks, self._in_step = Counter[str | Site](), Counter[str | Site]()
        self._collecting = self._collector_seconds = self.seconds = 0.0
        self._faults = self.steps = 0

    @contextmanager
    def sampling(self) -> Iterator[None]:
        before = signal.signal(signal.SIGALRM, self._torch.compiler.disable(self._look))
        signal.siginterrupt(signal.SIGALRM, False)
        gc.callbacks.append(self._on_collection)
        self._started = self._step_started = time.perf_counter()
        self._last_tick, self._last_faults, self._is_looking = 0, _page_faults(), False
        signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, before)
            gc.callbacks.remove(self._on_collection)

    def end_step(self, is_plain: bool) -> None:
        in_step, self._in_step = self._in_step, Counter()
        now, faults = time.perf_counter(), _page_faults()
        if is_plain:
            self._ticks += in_step
            self.steps, self.seconds = self.steps + 1, self.seconds + now - self._step_started
            self._faults += faults - self._last_faults
            self._collector_seconds += self._collecting
        self._step_started, self._last_faults, self._collecting = now, faults, 0

    @property
    def _total(self) -> int:
        return sum(self._ticks[part] for part in PARTS)

    def metrics(self) -> dict[str, float]:
        if not self._total:
            return {}
        shares = {f"{part}_share": self._ticks[part] / self._total for part in PARTS}
        shares[f"{_COLLECTOR}_share"] = self._collector_seconds / self.seconds
        return shares | {"page_faults_per_step": self._faults / self.steps}

    def lines(self) -> list[tuple[Site, float]]:
        shares = [(key, ticks / self._total) for key, ticks in self._ticks.most_common() if isinstance(key, Site)]
        return [(site, share) for site, share in shares[:_MOST_LINES] if share >= _LEAST_LINE_SHARE]

    def _on_collection(self, phase: str, _: object) -> None:
        self._collecting += time.perf_counter() * (1 if phase == "stop" else -1)

    def _look(self, _: int, frame: FrameType | None) -> None:
        """Python calls it only when a native call has returned, so it counts all the ticks since the last look."""
        if self._is_looking:
            return
        self._is_looking = True
        tick = int((synchronised_clock() - self._started) / _TICK_SECONDS)
        frames, ticks, self._last_tick = list(stack(frame)), tick - self._last_tick, tick
        # benchlib's own work at the end of a step runs within the optimizer's hooks.
        is_own = any(frame.f_code is Steps._end_step.__code__ for frame in frames)
        self._in_step[part := "" if is_own else _part_of(frames)] += ticks
        if part == REST and (line := self._line_of(frames)):
            self._in_step[Site(os.path.abspath(line.f_code.co_filename), line.f_lineno or 0)] += ticks
        self._is_looking = False

    def _line_of(self, frames: list[FrameType]) -> FrameType | None:
        """That of the training loop, or where the loop is a library's, of the user's function that it has called."""
        users = None
        for frame in frames:
            if frame.f_code in self._steps.loop and not _module_of(frame).startswith(("torch.", "benchlib.")):
                return frame if is_users_frame(frame) else users or frame
            users = frame if is_users_frame(frame) else users
        return None


def _part_of(frames: list[FrameType]) -> str:
    """Modules also run in transforms and in a backward pass, and an optimizer's closure holds all of the others."""
    part, is_in_closure = REST, False
    for frame in frames:
        module, function = _module_of(frame), frame.f_code.co_name
        if module == "torch.utils.data.dataloader":
            return DATA
        if module == "torch.autograd" and function in ("backward", "grad"):
            return BACKWARD
        if module == "torch.nn.modules.module" and function.endswith("_call_impl"):
            part = FORWARD
        elif module.startswith("torch.optim.") and module != "torch.optim.lr_scheduler":
            part = OPTIMIZER if part == REST and not is_in_closure else part
        is_in_closure |= "closure" in function
    return part


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
