"""benchlib doctor. With --verify it also makes ordinary runs whose answers are known."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
import yaml

from benchlib import devices
from benchlib.cli.common import size
from benchlib.components import extras
from benchlib.core.contracts import Failure, Refusal
from benchlib.core.devices import first_gpu
from benchlib.core.tasks import Outcome
from benchlib.core.text import printable
from benchlib.devices import machine
from benchlib.devices.cpu import cgroups
from benchlib.devices.probe import Cards
from benchlib.ml import compute
from benchlib.run.telemetry import Recorder
from benchlib.store.files import full_disk, write_text
from benchlib.store.ownership import refuse_to_replace
from benchlib.store.paths import Store
from benchlib.store.records import RECORD_NAME, read_record

_HELD, _FAILED, _ABSENT = "held", "failed", "absent"
_Finding = tuple[str, str]
_SLOWDOWN, _ALLOWED = 1.25, 0.08
_TRIAL_TIMEOUT_SECONDS, _LOG_CHARACTERS = 120, 4000

_VERIFICATION_FILE = "benchlib-verify.txt"
_OK, _WARNING, _PROBLEM = "ok", "warning", "problem"
_WATCHED_SECONDS, _BUSY_CORES = 1, 0.2
_LITTLE_DISK, _LITTLE_SHARED_MEMORY, _LITTLE_MEMORY = 5e9, 1e9, 2e9


@dataclass(frozen=True)
class _Expectations:
    # Of the known work. A CPU may wake from it some milliseconds late.
    seconds: float
    matrix_size: int
    # The profiler runs in another process at another moment, and a CPU's speed wanders more than a card's.
    from_profiler: float
    watts: str
    # One busy core adds little to a large processor's power.
    above_idle: float


_ON_CPU, _ON_GPU = _Expectations(0.1, 512, 0.25, "cpu_watts", 1), _Expectations(0.01, 4096, 0.1, "gpu_watts", 1.2)


class _NoFigure(Exception):
    """A trial that should have given one did not."""


@dataclass
class _Verification:
    target: str
    # Each trial's record and log, for a bug report.
    details: list[str] = field(default_factory=list)
    _outcomes: dict[str, Outcome] = field(default_factory=dict)

    @property
    def _expected(self) -> _Expectations:
        return _ON_CPU if self.target == "cpu" else _ON_GPU

    def findings(self) -> Iterator[_Finding]:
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
        seconds, side = self._expected.seconds, self._expected.matrix_size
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

    def _known_length(self, name: str, metric: str) -> _Finding:
        seconds, known = self._figure(name, metric), self._expected.seconds
        return _near(seconds, known, _ALLOWED), f"{1000 * known:g} ms were timed as {1000 * seconds:.3g} ms"

    def _slowdown(self) -> _Finding:
        ratio = self._figure("slower") / self._figure("kernel")
        return _near(ratio, _SLOWDOWN, _ALLOWED), f"{_SLOWDOWN:g} times as long was timed as {ratio:.3g} times"

    def _wrong_result(self) -> _Finding:
        outcome = self._outcomes["wrong"]
        self._figure("gemm")  # checks that refuse everything prove nothing
        text = f"a product that lacks one of its terms is `{outcome.status}`"
        return (_HELD, text) if outcome.status == "invalid" else (_FAILED, f"{text}, and should be `invalid`")

    def _against_profiler(self, may_retry: bool = True) -> _Finding:
        ours, theirs = self._figure("gemm"), self._figure("profiler")
        if (standing := _near(ours, theirs, self._expected.from_profiler)) == _FAILED and may_retry:
            self._run("gemm", "profiler")  # a disturbance passes, and a wrong clock does not
            return self._against_profiler(may_retry=False)
        return standing, f"{1000 * ours:.3g} ms, and by the profiler {1000 * theirs:.3g} ms"

    def _energy(self) -> _Finding:
        metric = self._expected.watts
        if why := self._outcomes["idle"].unmeasured.get(metric):
            return _ABSENT, why
        busy, idle = self._figure("gemm", metric), self._figure("idle", metric)
        standing = _HELD if busy > self._expected.above_idle * idle else _FAILED
        return standing, f"{busy:.0f} W during the GEMM, and {idle:.0f} W at rest"


def _near(found: float, expected: float, allowed: float) -> str:
    return _HELD if abs(found / expected - 1) <= allowed else _FAILED


def _judged(title: str, check: Callable[[], _Finding]) -> _Finding:
    try:
        standing, text = check()
    except _NoFigure as why:
        standing, text = _FAILED, str(why)
    return standing, f"{title}: {text}"


def main(arguments: Namespace) -> int:
    target, file = _target(arguments), arguments.directory / _VERIFICATION_FILE
    refuse_to_replace([file] if arguments.verify else [], "choose another folder with -d")
    processes = list(psutil.process_iter(["name", "cpu_percent"]))  # the first reading only starts their clocks
    with (recorder := Recorder([])):
        subprocess.run(["sleep", str(_WATCHED_SECONDS)], check=True)
    findings = [*_cpus(), *_load(recorder, processes), *_memory(recorder), *_folders(arguments.directory)]
    findings += [finding for name, device in devices.known().items() if name != "cpu" for finding in _gpus(device)]
    findings += _sensors(recorder)
    lines = list(map(_shown, findings))
    if any(standing == _PROBLEM for standing, _ in findings):
        return 1
    return _verify(target, lines, file) if arguments.verify else 0


def _shown(finding: _Finding) -> str:
    print(line := f"{finding[0]:8}{printable(finding[1])}", flush=True)
    return line


def _target(arguments: Namespace) -> str:
    if arguments.target and not arguments.verify:
        raise Refusal("--target names the device that --verify proves; add --verify")
    if not (target := devices.spelled(arguments.target or "cpu")):
        raise Refusal(f"`{printable(arguments.target)}` is no device; choose from {', '.join(devices.known())}")
    return target


def _verify(target: str, lines: list[str], file: Path) -> int:
    if target != "cpu" and first_gpu(target) >= len(devices.of(target).find({})):
        _shown((_PROBLEM, f"there is no {target} to verify; choose another --target"))
        return 1
    print(f"\nVerifying the clocks and checks on {target}. This takes a minute or two.", flush=True)
    verification = _Verification(target)
    findings = list(verification.findings())
    lines += ["", *map(_shown, findings)]
    about = f"benchlib {metadata.version('benchlib')}, Python {platform.python_version()}, {platform.platform()}"
    write_text(file, "\n".join([f"{about}, target {target}", "", *lines, "", *verification.details]))
    if has_failed := any(standing == _FAILED for standing, _ in findings):
        print(f"Do not trust figures from {target} yet. If the machine was quiet, attach {file} to a bug report.")
    else:
        print(f"All that could be checked held. The details are in {file}.")
    return int(has_failed)


def _cpus() -> Iterator[_Finding]:
    facts, quota = machine.machine_class(), cgroups.quota_cores()
    yield _OK, f"CPU: {facts['cores']} usable cores of {facts['cpu']}"
    if quota and quota < len(os.sched_getaffinity(0)):
        yield _WARNING, f"a CPU quota allows {quota:g} cores; keep `threads` and `workers` within that"
    files = Path("/sys/devices/system/cpu").glob("cpu*/cpufreq/scaling_governor")
    for governor in sorted({file.read_text().strip() for file in files} - {"performance"}):
        yield _WARNING, f"the governor is {governor}, so clocks vary; run: cpupower frequency-set -g performance"


def _load(recorder: Recorder, processes: list[psutil.Process]) -> Iterator[_Finding]:
    totals = recorder.totals
    if (cores := (totals["busy_seconds"] - totals["recorder_seconds"]) / _WATCHED_SECONDS) < _BUSY_CORES:
        yield _OK, "no other process is busy"
    else:
        shares = [(proc.as_dict(["cpu_percent"])["cpu_percent"] or 0, proc) for proc in processes if proc.is_running()]
        busiest = sorted(shares, key=lambda pair: -pair[0])[:3]
        names = [
            f"{proc.info['name']} ({proc.pid})" for share, proc in busiest if share > 5 and proc.pid != os.getpid()
        ]
        yield _WARNING, f"other processes keep {cores:.1f} cores busy; end {', '.join(names) or 'them'}"
    if totals["stolen_seconds"] > _BUSY_CORES * _WATCHED_SECONDS:
        yield _WARNING, "the host gives this virtual machine's CPUs to others; use a dedicated one"


def _memory(recorder: Recorder) -> Iterator[_Finding]:
    free = psutil.virtual_memory().available
    yield (_OK, f"memory: {size(free)} free") if free > _LITTLE_MEMORY else (_WARNING, "memory is short; free some")
    if recorder.totals["swapped_bytes"]:
        yield _WARNING, "the machine is swapping; free some memory"


def _folders(directory: Path) -> Iterator[_Finding]:
    nearest = next(path for path in [directory.absolute(), *directory.absolute().parents] if path.exists())
    places = [
        ("results", nearest, _LITTLE_DISK, "free some space, or choose another folder with -d"),
        ("temporary files", Path(tempfile.gettempdir()), _LITTLE_DISK, "free some space, or set TMPDIR"),
        ("shared memory", Path("/dev/shm"), _LITTLE_SHARED_MEMORY, "give a container more with --shm-size"),
    ]
    for purpose, folder, little, remedy in places:
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            yield _PROBLEM, f"{purpose}: cannot write to {folder}; choose another folder"
        elif (free := shutil.disk_usage(folder).free) < little:
            standing = _PROBLEM if full_disk(folder) else _WARNING
            yield standing, f"{purpose}: only {size(free)} free in {folder}; {remedy}"
        else:
            yield _OK, f"{purpose}: {size(free)} free in {folder}"


def _gpus(device: devices.Device) -> Iterator[_Finding]:
    try:
        gpus = device.find({})
    except Failure as error:
        yield _PROBLEM, str(error)
        return
    if not gpus:
        yield _ABSENT, f"GPU: {device.name.upper()} sees none, so a GPU target would be `unsupported`"
    for index, card in enumerate(gpus):
        probe, name = Cards([card]), f"{device.name}:{index}"
        reading = probe.read()
        yield _OK, f"{name}: {card.name}, {card.identifier}"
        if reading.get("gpu_other_processes"):
            pids = ", ".join(map(str, sorted(card.processes())))
            yield _WARNING, f"{name} is in use by process {pids}; end it, or choose another card with `target`"
        if reading.get("gpu_throttled"):
            yield _WARNING, f"{name}: {card.warnings['gpu_throttled']}"
        yield from ((_ABSENT, f"{name}: {signal}: {why}") for signal, why in probe.absent.items())


def _sensors(recorder: Recorder) -> Iterator[_Finding]:
    for title, signal in (("CPU energy", "cpu_joules"), ("hardware counters", "instructions")):
        why = recorder.absent.get(signal)
        yield (_ABSENT, f"{title}: {why}") if why else (_OK, f"{title}: available")
