"""benchlib doctor"""

import os
import platform
import shutil
import subprocess
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import psutil

from benchlib import devices
from benchlib.cli.common import size
from benchlib.cli.verification import FAILED, Finding, Verification
from benchlib.core.contracts import Failure, Refusal
from benchlib.core.devices import first_gpu
from benchlib.core.text import printable
from benchlib.devices import machine
from benchlib.devices.cpu import cgroups
from benchlib.devices.probe import Cards
from benchlib.run.telemetry import Recorder
from benchlib.store.files import full_disk, write_text
from benchlib.store.ownership import refuse_to_replace

_VERIFICATION_FILE = "benchlib-verify.txt"
_OK, _ABSENT, _WARNING, _PROBLEM = "ok", "absent", "warning", "problem"
_WATCHED_SECONDS, _BUSY_CORES = 1, 0.2
_LITTLE_DISK, _LITTLE_SHARED_MEMORY, _LITTLE_MEMORY = 5e9, 1e9, 2e9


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


def _shown(finding: Finding) -> str:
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
    verification = Verification(target)
    findings = list(verification.findings())
    lines += ["", *map(_shown, findings)]
    about = f"benchlib {metadata.version('benchlib')}, Python {platform.python_version()}, {platform.platform()}"
    write_text(file, "\n".join([f"{about}, target {target}", "", *lines, "", *verification.details]))
    if has_failed := any(standing == FAILED for standing, _ in findings):
        print(f"Do not trust figures from {target} yet. If the machine was quiet, attach {file} to a bug report.")
    else:
        print(f"All that could be checked held. The details are in {file}.")
    return int(has_failed)


def _cpus() -> Iterator[Finding]:
    facts, quota = machine.machine_class(), cgroups.quota_cores()
    yield _OK, f"CPU: {facts['cores']} usable cores of {facts['cpu']}"
    if quota and quota < len(os.sched_getaffinity(0)):
        yield _WARNING, f"a CPU quota allows {quota:g} cores; keep `threads` and `workers` within that"
    files = Path("/sys/devices/system/cpu").glob("cpu*/cpufreq/scaling_governor")
    for governor in sorted({file.read_text().strip() for file in files} - {"performance"}):
        yield _WARNING, f"the governor is {governor}, so clocks vary; run: cpupower frequency-set -g performance"


def _load(recorder: Recorder, processes: list[psutil.Process]) -> Iterator[Finding]:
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


def _memory(recorder: Recorder) -> Iterator[Finding]:
    free = psutil.virtual_memory().available
    yield (_OK, f"memory: {size(free)} free") if free > _LITTLE_MEMORY else (_WARNING, "memory is short; free some")
    if recorder.totals["swapped_bytes"]:
        yield _WARNING, "the machine is swapping; free some memory"


def _folders(directory: Path) -> Iterator[Finding]:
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


def _gpus(device: devices.Device) -> Iterator[Finding]:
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


def _sensors(recorder: Recorder) -> Iterator[Finding]:
    for title, signal in (("CPU energy", "cpu_joules"), ("hardware counters", "instructions")):
        why = recorder.absent.get(signal)
        yield (_ABSENT, f"{title}: {why}") if why else (_OK, f"{title}: available")
