"""benchlib doctor --verify: ordinary runs whose answers are known."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from benchlib.components import extras
from benchlib.core.contracts import Refusal
from benchlib.core.tasks import Outcome
from benchlib.ml import compute
from benchlib.store.paths import Store
from benchlib.store.records import RECORD_NAME, read_record

HELD, FAILED, ABSENT = "held", "failed", "absent"
Finding = tuple[str, str]
_SLOWDOWN, _ALLOWED = 1.25, 0.08
_TRIAL_TIMEOUT_SECONDS, _LOG_CHARACTERS = 120, 4000


@dataclass(frozen=True)
class _Expectations:
    # Of the known work. A CPU may wake from it some milliseconds late.
    seconds: float
    side: int
    # The profiler runs in another process at another moment, and a CPU's speed wanders more than a card's.
    from_profiler: float
    watts: str
    # One busy core adds little to a large processor's power.
    above_idle: float


_ON_CPU, _ON_GPU = _Expectations(0.1, 512, 0.25, "cpu_watts", 1), _Expectations(0.01, 4096, 0.1, "gpu_watts", 1.2)


class _NoFigure(Exception):
    """A trial that should have given one did not."""


@dataclass
class Verification:
    target: str
    # Each trial's record and log, for a bug report.
    details: list[str] = field(default_factory=list)
    _outcomes: dict[str, Outcome] = field(default_factory=dict)

    @property
    def _expected(self) -> _Expectations:
        return _ON_CPU if self.target == "cpu" else _ON_GPU

    def findings(self) -> Iterator[Finding]:
        if remedy := extras.remedy(extras.ML, ["torch"]):
            raise Refusal(f"--verify {remedy}")
        self._run(*self._specs())
        yield _judged("a kernel of known length", lambda: self._known_length("kernel", "seconds_per_call"))
        yield _judged("a step of known length", lambda: self._known_length("step", "seconds_per_batch"))
        yield _judged("a planted slowdown", self._slowdown)
        yield _judged("a planted wrong result", self._wrong_result)
        yield _judged("a GEMM against the profiler", self._against_profiler)
        yield _judged("energy above idle", self._energy)

    def _specs(self) -> dict[str, dict[str, Any]]:
        seconds, side = self._expected.seconds, self._expected.side
        lasting = {"name": "known_work.py:lasting", "reference": "known_work.py:doubled", "shapes": [[64]], "flops": 64}
        brief, gemm = {"kind": "kernel", "min_seconds": 0.5}, {"name": "gemm", "m": side, "n": side, "k": side}
        model = {"name": "known_work.py:Lasting", "seconds": seconds}
        profiling = [sys.executable, "known_work.py", str(side), "{target}"]
        return {
            "kernel": brief | {"kernel": lasting | {"seconds": seconds}},
            "slower": brief | {"kernel": lasting | {"seconds": seconds * _SLOWDOWN}},
            "step": brief | {"kind": "step", "model": model, "input_shape": [4]},
            "wrong": brief | {"kernel": gemm | dict.fromkeys("mnk", 256), "operator": "known_work.py:short_of_a_term"},
            "gemm": {"kind": "kernel", "kernel": gemm, "flush_l2": False, "min_seconds": 2},
            "profiler": {"kind": "command", "command": profiling},
            "idle": {"kind": "command", "command": ["sleep", "2"]},
        }

    def _run(self, *names: str) -> None:
        shared = {"target": self.target, "threads": 1, "repeats": 1, "timeout": _TRIAL_TIMEOUT_SECONDS}
        with tempfile.TemporaryDirectory() as scratch:
            store = Store(folder := Path(scratch))
            shutil.copy(Path(compute.__file__).with_name("known_work.py"), folder)
            files = [folder / f"{name}.yaml" for name in names]
            for name, file in zip(names, files, strict=True):
                file.write_text(yaml.safe_dump(self._specs()[name] | shared | {"env": {"KNOWN_WORK": name}}))
            # In a process of its own, since a run takes a lock, handles signals and adopts orphans.
            command = [sys.executable, "-P", "-m", "benchlib", "run", *map(str, files), f"--directory={folder}"]
            printed = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace").stdout
            self.details.append(f"== benchlib run\n{printed}")
            self._outcomes |= dict.fromkeys(names, Outcome("error", "the run ended before it"))
            for file in store.trials.glob("*.json"):
                if RECORD_NAME.fullmatch(file.name) and (record := read_record(store, file.stem)):
                    self._outcomes[name := record.settings["env.KNOWN_WORK"]] = record
                    log = store.log(record.name)
                    tail = log.read_text(errors="replace")[-_LOG_CHARACTERS:] if log.exists() else ""
                    facts = {
                        key: getattr(record, key) for key in ("status", "reason", "metrics", "caveats", "warnings")
                    }
                    self.details.append(f"== {name}\n{yaml.safe_dump(facts | {'versions': record.versions})}{tail}")

    def _figure(self, name: str, metric: str = "seconds_per_call") -> float:
        outcome = self._outcomes[name]
        if outcome.status != "ok" or not outcome.metrics.get(metric):
            raise _NoFigure(f"the trial `{name}` is {outcome.status}: {outcome.reason or f'it has no {metric}'}")
        return outcome.metrics[metric]

    def _known_length(self, name: str, metric: str) -> Finding:
        seconds, known = self._figure(name, metric), self._expected.seconds
        return _near(seconds, known, _ALLOWED), f"{1000 * known:g} ms were timed as {1000 * seconds:.3g} ms"

    def _slowdown(self) -> Finding:
        ratio = self._figure("slower") / self._figure("kernel")
        return _near(ratio, _SLOWDOWN, _ALLOWED), f"{_SLOWDOWN:g} times as long was timed as {ratio:.3g} times"

    def _wrong_result(self) -> Finding:
        outcome = self._outcomes["wrong"]
        self._figure("gemm")  # checks that refuse everything prove nothing
        text = f"a product that lacks one of its terms is `{outcome.status}`"
        return (HELD, text) if outcome.status == "invalid" else (FAILED, f"{text}, and should be `invalid`")

    def _against_profiler(self, may_retry: bool = True) -> Finding:
        ours, theirs = self._figure("gemm"), self._figure("profiler")
        if (standing := _near(ours, theirs, self._expected.from_profiler)) == FAILED and may_retry:
            self._run("gemm", "profiler")  # a disturbance passes, and a wrong clock does not
            return self._against_profiler(may_retry=False)
        return standing, f"{1000 * ours:.3g} ms, and by the profiler {1000 * theirs:.3g} ms"

    def _energy(self) -> Finding:
        metric = self._expected.watts
        if why := self._outcomes["idle"].unmeasured.get(metric):
            return ABSENT, why
        busy, idle = self._figure("gemm", metric), self._figure("idle", metric)
        standing = HELD if busy > self._expected.above_idle * idle else FAILED
        return standing, f"{busy:.0f} W during the GEMM, and {idle:.0f} W at rest"


def _near(found: float, expected: float, allowed: float) -> str:
    return HELD if abs(found / expected - 1) <= allowed else FAILED


def _judged(title: str, check: Callable[[], Finding]) -> Finding:
    try:
        standing, text = check()
    except _NoFigure as why:
        standing, text = FAILED, str(why)
    return standing, f"{title}: {text}"
