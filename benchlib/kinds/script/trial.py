"""One script trial. The script has the process, and benchlib's code runs at the end of each of its steps."""

import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchlib.components.command_line import cwd_of
from benchlib.core.clock import time
from benchlib.core.contracts import Failure, Invalid
from benchlib.core.scripts import PARTS, SURVEY, TRACE, read_changes
from benchlib.core.tasks import Outcome, Task
from benchlib.devices.cpu import usage
from benchlib.devices.cpu.preloading import INHERITED
from benchlib.kinds.script.changes import Changer
from benchlib.kinds.script.checks import Tracer, verify_training
from benchlib.kinds.script.metrics import StepTimer, Waiting
from benchlib.kinds.script.split import Split
from benchlib.kinds.script.steps import Steps, Stop
from benchlib.kinds.script.subject import Program, once_torch_is_imported, seed_all
from benchlib.measure.clock import synchronised_clock
from benchlib.store.files import read_json

# The first step makes the optimizer's state, and a compiler may work again in the next two.
_WARM_UP_STEPS = 3
_FEWEST_TIMED_STEPS = 3
_SPLIT_STEPS, _SPLIT_SECONDS = 5, 0.6
_SPLIT_METRICS = [*(f"{part}_share" for part in PARTS), "collector_share", "page_faults_per_step"]


def measure(task: Task) -> Outcome:
    program, trial = Program.of(task.settings), _Trial(task)
    if not os.path.isdir(folder := task.folder / cwd_of(task.settings)):
        raise Failure(f"there is no folder {folder}; write `cwd` relative to the spec file")
    os.chdir(folder)
    os.environ["PWD"] = os.getcwd()
    if not (program.is_module or os.path.exists(program.name)):
        raise Failure(f"there is no script {program.name} in {os.getcwd()}")
    once_torch_is_imported(trial.prepare)
    try:
        program.run(bool(task.import_path))
    except Stop:
        pass
    except SystemExit as request:
        if request.code and not trial.is_over:
            raise  # the launcher quotes what it printed last
    except Exception:
        if not trial.is_over:  # or else it only failed to tidy up
            raise
    return trial.conclude()


class _Trial:
    def __init__(self, task: Task) -> None:
        self._task, self._outcome, self._started = task, Outcome(), time.perf_counter()
        self._steps: Steps | None = None
        self.is_over = False

    def prepare(self, torch: Any) -> None:
        settings = self._task.settings
        # A script without a seed of its own then trains alike in all rivals.
        seed_all(settings["seed"] if settings["trace"] else self._task.seed)
        self._steps = steps = Steps(torch, self._on_step)
        self._changer = Changer(torch, steps, read_changes(settings["changes"]))
        self._timer, self._split, self._tracer = StepTimer(steps), Split(torch, steps), None
        if mode := settings["trace"]:
            references = read_json(Path(settings["trace_against"])) if settings["trace_against"] else None
            self._tracer = Tracer(torch, steps, mode, references)
        self._course = self._follow(steps)
        next(self._course)

    def _on_step(self, interruption: str) -> None:
        assert self._steps
        try:
            if not self.is_over:
                if self._tracer:
                    self._tracer.end_step()
                self._course.send(interruption)
                return
        except StopIteration:
            pass
        except Exception as error:  # the script must not catch it
            self._steps.refusal = error
        self.is_over = True
        self._steps.loaders.let_run_ahead()
        raise Stop

    def _follow(self, steps: Steps) -> Waiting:
        task, metrics = self._task, self._outcome.metrics
        yield
        metrics["startup_seconds"] = synchronised_clock() - self._started
        self._first_checksums, self._script = steps.checksums(), str(sys.modules["__main__"].__file__)
        while steps.count < _WARM_UP_STEPS:
            started = synchronised_clock()
            yield
        pace = synchronised_clock() - started
        metrics["warmup_seconds"] = time.perf_counter() - self._started - metrics["startup_seconds"]
        if self._tracer:
            yield from self._timer.count(task.settings["timed_steps"] - _WARM_UP_STEPS)
            return
        yield from self._timer.sample(task, pace)
        metrics["peak_memory_bytes"] = usage.status_bytes(os.getpid(), "VmHWM") + INHERITED.library_bytes
        if task.settings["split_step"] and not task.is_vetted:
            with self._split.sampling():
                while self._split.steps < _SPLIT_STEPS or self._split.seconds < _SPLIT_SECONDS * (not task.smoke):
                    self._split.end_step(is_plain=not (yield))

    def conclude(self) -> Outcome:
        if not (steps := self._steps):
            raise Invalid("the script ended without importing torch, and only PyTorch's steps can be found")
        self._course.close()
        if steps.refusal:
            raise steps.refusal
        if (timed := self._timer.timing.calls) < (_FEWEST_TIMED_STEPS if not self.is_over else 1):
            raise Invalid(_why_too_few(steps))
        self._changer.verify_effect()
        outcome, survey = self._outcome, self._changer.survey(self._script)
        outcome.checks += verify_training(steps, self._first_checksums)
        self._timer.report(outcome)
        if self._tracer:
            outcome.series[TRACE] = asdict(self._tracer.conclude())
            outcome.caveats.append("was traced, which slows its steps")
        elif timed < self._task.settings["timed_steps"] and not self.is_over:
            outcome.caveats.append(f"was timed for only {timed} steps, since the script then ended")
        self._add_split(outcome)
        survey.lines = self._split.lines()
        outcome.series[SURVEY] = asdict(survey)
        outcome.observed |= {"threads": survey.threads, "device": survey.device}
        outcome.metrics.setdefault("peak_memory_bytes", usage.status_bytes(os.getpid(), "VmHWM"))
        return outcome

    def _add_split(self, outcome: Outcome) -> None:
        earlier = {name: value for name, value in self._task.earlier_metrics.items() if name in _SPLIT_METRICS}
        if split := self._split.metrics() or earlier:
            outcome.metrics |= split
            outcome.measured_once += split
        else:
            why = "the script ended first" if self._task.settings["split_step"] else "`split_step` is off"
            outcome.unmeasured |= dict.fromkeys(_SPLIT_METRICS, why)


def _why_too_few(steps: Steps) -> str:
    if steps.count:
        needed = _WARM_UP_STEPS + _FEWEST_TIMED_STEPS + 1
        return f"the script ended after {steps.count} steps, and timing needs {needed} or more; let it train for longer"
    if steps.passes:
        return f"the script ended after {steps.passes} backward passes, between which no weight was updated"
    return "the script ended without a training step: it called neither `backward` nor an optimizer in its main thread"
