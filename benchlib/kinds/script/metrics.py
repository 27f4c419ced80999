"""Timing steps that the script makes when it will. Each generator here yields to wait for the end of a step."""

import os
import threading
from collections import defaultdict
from collections.abc import Generator
from statistics import fmean

from benchlib.core.clock import time
from benchlib.core.tasks import TIMED, Outcome, Task
from benchlib.devices.cpu import usage
from benchlib.kinds.script.steps import CHECKPOINT, EVALUATION, Steps
from benchlib.measure.clock import synchronised_clock
from benchlib.measure.ranks import Group
from benchlib.measure.timing import Block, Sampler, Timing
from benchlib.measure.turns import CoreWait, Turns

# It is sent what interrupted each step.
Waiting = Generator[None, str, None]

# Waiting for a card after each step would keep it from working while the next batch loads.
_FEWEST_IN_A_CARDS_BLOCK = 10
# The timed steps outnumber those that a loader's queues can supply by this factor.
_QUEUES = 3
# An epoch so short is timed to its end, which shows what starting the next one costs.
_SHORT_EPOCH_SECONDS = 2


class StepTimer:
    def __init__(self, steps: Steps) -> None:
        self._steps, self.timing = steps, Timing()
        # The seconds of the steps that were interrupted, by cause.
        self._interrupted: dict[str, list[float]] = defaultdict(list)
        self._untimed = 0
        self._turns: Turns | None = None

    def sample(self, task: Task, pace: float) -> Waiting:
        """`pace` is the seconds of a step in the warm-up."""
        loaders, is_on_card = self._steps.loaders, not all(weight.is_cpu for weight in self._steps.weights.values())
        epochs = [feed.facts.epoch_steps + 1 for feed in loaders.feeds if feed.facts.workers]
        short_epochs = [steps for steps in epochs if steps * pace < _SHORT_EPOCH_SECONDS]
        least = max(task.settings["timed_steps"], _QUEUES * loaders.queued_steps, *short_epochs)
        if task.turn_line:
            self._turns = Turns(task, Group(0, 1, task.folder), _objection(is_on_card), may_go_by_clock=False)
        min_seconds, least = (0, 2) if task.smoke else (task.settings["min_seconds"], least)
        sampler = Sampler(min_seconds, least, self._turns, self._put_off)
        self.timing = sampler.timing
        for calls in sampler:
            while self._untimed:
                self._untimed -= 1
                yield
            yield from self._block(max(calls, _FEWEST_IN_A_CARDS_BLOCK * is_on_card), sampler)

    def _put_off(self, calls: int) -> None:
        """The sampler asks for untimed calls just before a block."""
        self._untimed += calls

    def count(self, calls: int) -> Waiting:
        """Just so many, with no regard for their times."""
        self.timing = (sampler := Sampler(0)).timing
        yield from self._block(max(calls, 1), sampler)

    def _block(self, calls: int, sampler: Sampler) -> Waiting:
        loaders, is_serial = self._steps.loaders, self._turns and self._turns.rules.is_serial
        # The CPU time is read on the clock. That call is where a process on a busy machine tends to lose its core, and
        # the script would have had the same wait a little later.
        core_wait, restarts = CoreWait() if is_serial else None, loaders.restart_seconds
        started = last = synchronised_clock()
        cpu_clock = time.thread_time if is_serial else time.process_time
        worked = cpu_clock()
        done, seconds, cpu_seconds, waited = 0, 0.0, 0.0, 0.0
        try:
            while done < calls:
                interruption = yield
                if interruption or done + 1 == calls:
                    synchronised_clock()
                cpu = cpu_clock() - worked
                step = time.perf_counter() - last - (loaders.restart_seconds - restarts)
                wait = core_wait.within(step - cpu) if core_wait else 0
                if interruption:
                    self._interrupted[interruption].append(step)
                else:
                    done, seconds = done + 1, seconds + step - wait
                    cpu_seconds, waited = cpu_seconds + cpu, waited + wait
                core_wait, restarts = CoreWait() if is_serial else None, loaders.restart_seconds
                last, worked = time.perf_counter(), cpu_clock()
        finally:  # the script may end within a block
            if done:
                sampler.add(Block(done, seconds, seconds, cpu_seconds, started, waited))

    def report(self, outcome: Outcome) -> None:
        timing, restart = self.timing, self._steps.loaders.restart_seconds_per_step
        seconds = timing.seconds + restart
        outcome.metrics |= {"seconds_per_step": seconds, "steps": timing.calls, "cpu_cores": timing.cpu_cores}
        outcome.metrics["worker_restart_share"] = restart / seconds
        outcome.series |= {"seconds_per_step": timing.series, TIMED: [timing.span]}
        outcome.caveats += timing.caveats
        for cause in (EVALUATION, CHECKPOINT):
            if steps := self._interrupted[cause]:
                outcome.metrics[f"{cause}_seconds"] = max(fmean(steps) - timing.seconds, 0)
            else:
                outcome.unmeasured[f"{cause}_seconds"] = "none fell between the timed steps"


def _objection(is_on_card: bool) -> str:
    """To taking turns. tqdm's thread only watches its bars."""
    has_threads = any(type(thread).__name__ != "TMonitor" for thread in threading.enumerate()[1:])
    if has_threads or usage.descendants(os.getpid()):
        return "the script has workers or threads, whose sleeps and reads would go on while it is frozen"
    return "a card's queue would run empty at each switch" if is_on_card else ""
