"""The machine's signals against known loads, and the warnings that they raise."""

import json
import os
import subprocess
import sys
import threading
import time
from functools import partial

import pytest
from project import browse

from benchlib.core.tasks import Outcome, Task
from benchlib.devices.cpu import cgroups
from benchlib.devices.cpu.probes import Packages
from benchlib.run import telemetry
from benchlib.run.processes.freezing import Tree
from benchlib.run.telemetry import add_disturbances, add_figures

LOAD = """
    import json, os, time
    held = b"x" * 200_000_000
    with open("written", "wb") as file:
        file.write(held[:30_000_000])
        os.fsync(file)
    while time.process_time() < 1:
        pass
    time.sleep(1.5)
    print(json.dumps({"host": 7, "trial_cycles": 8}))
"""


def test_a_known_load_beside_a_busy_process(project):
    project.write("load.py", LOAD)
    project.write("spec.yaml", f"kind: command\ncommand: [{sys.executable}, load.py]\nrepeats: 1")
    busy = subprocess.Popen(["sh", "-c", "while :; do :; done"])
    try:
        output, advice = project.run(), project.call("doctor")
    finally:
        busy.kill()
        busy.wait()
    assert "warning: other processes were using the CPUs; end them" in output
    assert f"sh ({busy.pid})" in advice
    (row,) = project.table("trials")
    assert float(row["trial_cpu_seconds"]) == pytest.approx(1, abs=0.15)
    assert float(row["other_cpu_seconds"]) > 1
    assert 200e6 < float(row["trial_resident_bytes"]) < 270e6
    assert (row["metric.host"], row["trial_cycles"], row["host"]) == ("7", "8", os.uname().nodename)
    summary = {row["metric"]: row for row in project.table("summary")}
    for metric in ("joules", "cpu_watts", "trial_instructions", "trial_page_faults", "machine_disk_written_bytes"):
        assert float(row[metric]) > 0 if row[metric] else summary[metric]["note"]
    with browse(project.report) as page:
        page.get_by_text("The machine during the first round").click()
        page.get_by_text("resident memory, MB").wait_for()
        assert not page.complaints


def test_telemetry_can_be_turned_off(project):
    project.write(
        "spec.yaml", "kind: command\ncommand: ['true']\nrepeats: 1\nmatrix: {env.BENCHLIB_TELEMETRY: [on, off]}"
    )
    project.run()
    assert [bool(row["trial_cpu_seconds"]) for row in project.table("trials")] == [True, False]


def test_energy_is_that_of_the_timed_work_across_a_wrap(tmp_path, monkeypatch):
    for zone, name in (("intel-rapl:0", "package-0"), ("intel-rapl:0:0", "core")):
        (tmp_path / zone).mkdir()
        for file, text in (("name", name), ("max_energy_range_uj", "70000000"), ("energy_uj", "0")):
            (tmp_path / zone / file).write_text(text)
    monkeypatch.setattr(telemetry, "Packages", partial(Packages, tmp_path))
    started, done = time.perf_counter(), threading.Event()

    def count():
        """10 W for half a second of start-up, then 100 W."""
        while not done.wait(0.002):
            seconds = time.perf_counter() - started
            for zone in tmp_path.iterdir():
                (zone / "next").write_text(str(round(1e6 * (10 * seconds + 90 * max(seconds - 0.5, 0))) % 70_000_000))
                (zone / "next").replace(zone / "energy_uj")

    threading.Thread(target=count).start()
    with (recording := telemetry.Recorder([])):
        time.sleep(2.1)
    done.set()

    def figures(kind, seconds, **outcome):
        outcome = Outcome(series={"timed": [(started + 0.55, started + 0.55 + seconds)]}, **outcome)
        add_figures(recording, kind, outcome)
        return outcome

    reached = figures("train", 1.5, metrics={"samples_per_s": 50, "seconds_to_quality": 3}).metrics
    assert [reached[name] for name in ("cpu_watts", "joules_per_sample", "joules_to_quality")] == pytest.approx(
        [100, 2, 300], rel=0.05
    )
    missed = figures("train", 1.5, metrics={"samples_per_s": 50}, at_least={"seconds_to_quality": 3})
    assert "joules_to_quality" not in missed.metrics
    assert missed.at_least["joules_to_quality"] == pytest.approx(300, rel=0.05)
    assert "too short" in figures("step", 0.3, metrics={"samples_per_s": 50}).unmeasured["joules_per_sample"]


@pytest.mark.parametrize(
    ("is_old", "limit", "stat"),
    [
        (False, "memory.max", "anon 300\nfile 500\nshmem 100\nanon_thp 200"),
        (True, "memory.limit_in_bytes", "rss 1\ntotal_cache 500\ntotal_rss 300\ntotal_rss_huge 200\ntotal_shmem 100"),
    ],
)
def test_the_memory_left_in_a_cgroup_counts_cached_files_as_free(tmp_path, monkeypatch, is_old, limit, stat):
    monkeypatch.setattr(cgroups, "_folders", lambda _: [(tmp_path / "absent", is_old), (tmp_path, is_old)])
    (tmp_path / limit).write_text("1000\n")
    (tmp_path / "memory.stat").write_text(stat)
    assert cgroups.memory_left_bytes() == 600


def test_the_memory_guard_ends_a_trial_within_its_cgroup(project):
    project.write("memory.max", str(200_000_000))
    project.write("memory.stat", "anon 100000000")
    script = """
        import pathlib, time
        from benchlib.devices.cpu import cgroups
        from benchlib.measure.launch import MemoryGuard

        cgroups._folders = lambda _: [(pathlib.Path(), False)]
        outcome = MemoryGuard(None).run(1, lambda _: (b"x" * 150_000_000, time.sleep(60)))
        print(outcome.status, outcome.reason)
    """
    said = subprocess.check_output([sys.executable, project.write("guarded.py", script)], cwd=project.folder, text=True)
    assert said.startswith("oom it needs more than the 0.09 GB")


def test_energy_covers_only_a_trials_own_turns(tmp_path, monkeypatch):
    joules = {"cpu_joules": 0.0}
    monkeypatch.setattr(telemetry.Packages, "__init__", lambda self: setattr(self, "absent", {}))
    monkeypatch.setattr(telemetry.Packages, "energy", lambda _: dict(joules))
    monkeypatch.setattr(Tree, "pids", lambda _: [])
    recording, tree, started = telemetry.Recorder([]), Tree(), time.perf_counter()
    with recording.beside(tree, None):
        for _ in range(30):
            began = tree.clock()
            time.sleep(0.04)
            with tree.lock:
                tree.freeze()
                joules["cpu_joules"] += 10 * (tree.clock() - began)
                recording.begin_gap()
            time.sleep(0.02)
            joules["cpu_joules"] += 5  # a rival's
            with tree.lock:
                recording.end_gap(is_last=False)
                tree.end_gap()
    add_figures(recording, "kernel", outcome := Outcome(series={"timed": [(started, time.perf_counter())]}))
    assert outcome.metrics["cpu_watts"] == pytest.approx(10, rel=0.1)


def test_the_machines_counters_are_shared_out_by_time_over_short_turns(monkeypatch):
    counts = telemetry.probes.Host.counts
    monkeypatch.setattr(telemetry.probes.Host, "counts", lambda host: counts(host) | {"seconds": time.perf_counter()})
    monkeypatch.setattr(Tree, "pids", lambda _: [])
    recording, tree = telemetry.Recorder([]), Tree()
    with recording.beside(tree, None):
        for turn in range(21):
            time.sleep(0.002)
            with tree.lock:
                tree.park()
                recording.begin_gap(is_short=0 < turn < 20)
            time.sleep(0.02)
            with tree.lock:
                recording.end_gap(is_last=turn == 20)
                tree.end_gap()
    own_seconds = recording.samples[-1].moment - recording.samples[0].moment
    assert recording.totals["seconds"] == pytest.approx(own_seconds, abs=0.1)


def test_a_quota_and_too_many_workers_for_it(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "_folders", lambda _: [(tmp_path / "absent", False), (tmp_path, False)])
    (tmp_path / "cpu.max").write_text("50000 100000")

    def warnings(workers, stops):
        (tmp_path / "cpu.stat").write_text("nr_periods 90\nnr_throttled 10\n")
        with (recording := telemetry.Recorder([])):
            (tmp_path / "cpu.stat").write_text(f"nr_periods 190\nnr_throttled {10 + stops}\n")
        add_disturbances(recording, Task("loader", {"workers": workers}, "."), outcome := Outcome())
        return " ".join(outcome.warnings)

    assert warnings(1, 0) == ""
    assert "more workers than the 1 cores" in warnings(2, 0)
    assert "the CPU quota throttled the trial" in warnings(1, 20)


@pytest.mark.parametrize(("times", "drifts"), [([100, 104, 107, 112, 115], True), ([100, 112, 104, 115, 101], False)])
@pytest.mark.slow
def test_drift_over_the_rounds(project, times, drifts):
    project.write("times", "\n".join(json.dumps({"ms": each}) for each in times) + "\n")
    project.write("next.sh", "echo >> calls; sed -n $(wc -l < calls)p times")
    project.write("spec.yaml", "kind: command\ncommand: [sh, next.sh]\nmetric: {name: ms, better: lower}")
    output = project.run()
    assert ("warning: ms drifted by +15% from the first round to the last" in output) == drifts
    assert ("drifted" in output) == drifts
