import os
import random
import signal
import subprocess
import sys
import time
from itertools import groupby, pairwise
from statistics import fmean
from types import SimpleNamespace

import jobs
import psutil
import pytest
from project import CHECKOUT, wait_until

from benchlib.components import registry
from benchlib.core.turns import CORE_WAIT, WHOLE_SINCE, TurnCommand, TurnRules, TurnStatus
from benchlib.measure import turns as alone
from benchlib.measure.timing import Block, time_blocks
from benchlib.run.turns import NO_ROOM, Exposure, InterleavedRound, is_uneven
from benchlib.spec.load import load_specs

KERNEL = """
kind: kernel
kernel: {name: gemm, m: 8, n: 8, k: 8}
threads: 1
min_seconds: 0.3
repeats: 1
compare: {axis: operator}
"""
BURN = "import sys, time\nwhile time.process_time() < float(sys.argv[1]): pass\n"


def kernels(project, *names, lines="", turns=True):
    """Some read their diary, so they take turns only if the spec asks."""
    lines += f"\nturns: {turns}"
    project.write("ops.py", (CHECKOUT / "tests/support/planted_turns.py").read_text())
    project.write("spec.yaml", f"{KERNEL}matrix: {{operator: [{', '.join(f'ops.py:{n}' for n in names)}]}}\n{lines}")


def by(project, setting):
    return {str(each["settings"][setting]).removeprefix("ops.py:"): each for each in project.records().values()}


def timings(records):
    return {each["observed"]["timing"] for each in records.values()}


def diary(project):
    lines = (project.folder / "diary").read_text().split("\n")[:-1] if (project.folder / "diary").exists() else []
    return [(name, float(moment), int(pid)) for name, moment, pid in map(str.split, lines)]


def stretches(project):
    return [name for name, _ in groupby(name for name, *_ in diary(project))]


def cpu_seconds_per_call(record):
    """Unlike the time on the clock, it is the same on a busy machine."""
    return record["metrics"]["seconds_per_call"] * record["metrics"]["cpu_cores"]


def test_rivals_alternate_and_each_keeps_its_own_time_and_telemetry(project):
    kernels(project, "quick", "slow")
    project.run("spec.yaml", "--set", "min_seconds=0.8")
    records = by(project, "operator")
    assert timings(records) == {"in turns"} and len(stretches(project)) > 20
    for name, seconds in {"quick": 0.002, "slow": 0.006}.items():
        assert seconds < cpu_seconds_per_call(records[name]) < seconds + 0.0005
    for name, each in records.items():
        moments = [moment for who, moment, _ in diary(project) if who == name]
        ((start, end),) = each["series"]["timed"]
        assert 0.8 < end - start < 0.8 * (moments[-1] - moments[0])
        assert each["metrics"]["trial_cpu_seconds"] < each["duration_seconds"] + 0.2
        assert (each["status"], each["paused_seconds"]) == ("ok", 0)
    assert {row["timing"] for row in project.table("trials")} == {"in turns"}


def test_without_turns_each_trial_runs_whole(project):
    kernels(project, "quick", "slow", turns=False)
    jobs.measure(project)
    assert timings(by(project, "operator")) == {"whole"} and len(stretches(project)) == 2


def test_a_waiting_rival_is_frozen_with_all_its_threads(project):
    kernels(project, "quick", "with_a_thread")
    jobs.measure(project)
    names = [name for name, *_ in diary(project)]
    # The thread writes every millisecond, and a turn holds several calls of 2 ms.
    between = sum(triple == ("quick", "thread", "quick") for triple in zip(names, names[1:], names[2:], strict=False))
    assert names.count("thread") > 20 and between <= 3 < stretches(project).count("quick")


def test_work_that_mostly_waits_is_timed_whole(project):
    kernels(project, "quick", "sleeping")
    jobs.measure(project)
    records = by(project, "operator")
    assert timings(records) == {"whole"}
    assert all(any("the work waits for something" in text for text in each["warnings"]) for each in records.values())


OWN = """
import ctypes, fcntl, socket, threading, time
compiled = ctypes.CDLL("./limit.so")

def plain():
    return sum(range(20_000)) and None

def stamped():
    return time.time() and plain()

def limited():
    compiled.limit()

def locking(held=open("lock", "w")):
    fcntl.flock(held, fcntl.LOCK_EX)
    return plain()

def reading():
    return open("own.py").read() and plain()

def lumpy(calls=[0]):
    # Half as much again as `plain`.
    calls[0] += 1
    for _ in range(6 if calls[0] % 10 == 0 else 1):
        plain()

def threaded():
    (thread := threading.Thread(target=plain)).start()
    thread.join()

def threaded_later(began=[]):
    began or began.append(time.thread_time())
    return plain() if time.thread_time() < began[0] + 0.12 else threaded()

def listening(held=[]):
    held or held.append(socket.socket(socket.AF_UNIX)) or held[0].bind(b"\\0" + __file__.encode()[-90:])
    return plain()
"""
# It allows 500 calls a second with a burst of 20, and waits by spinning.
LIMIT = """
#include <time.h>
static double now(void) { struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); return t.tv_sec + t.tv_nsec / 1e9; }
void limit(void) { static double due; if (due < now() - 0.04) due = now() - 0.04; due += 0.002; while (now() < due); }
"""


def own_functions(project, axis, lines="", **options):
    project.write("own.py", OWN)
    subprocess.run(["gcc", "-shared", "-fPIC", "-olimit.so", project.write("limit.c", LIMIT)], cwd=project.folder)
    rivals = f"matrix: {{{axis}}}\ncompare: {{axis: {axis.partition(':')[0]}}}"
    project.write("spec.yaml", f"kind: function\nmin_seconds: 0.2\nrepeats: 1\ntimeout: 20\n{rivals}\n{lines}")
    jobs.measure(project, **options)
    records = by(project, axis.partition(":")[0])
    assert [record["reason"] for record in records.values()] == ["", ""]
    return records


def test_compiled_code_that_goes_by_the_clock_gets_its_own_time_and_soon(project):
    records = own_functions(project, "function: [own.py:plain, own.py:limited]")
    assert timings(records) == {"whole"}
    # A stall before the timing refills the burst, so 0.2 s hold up to 120 calls. Turns would let 200 through.
    assert 0.2 / 121 < records["own.py:limited"]["metrics"]["seconds_per_call"] < 0.003


def test_code_that_merely_reads_the_clock_takes_turns(project):
    assert timings(own_functions(project, "function: [own.py:plain, own.py:stamped]")) == {"in turns"}


def on_one_core():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])


def test_work_on_one_thread_takes_short_turns_and_keeps_its_lumps_but_not_its_wait_for_a_core(project):
    with subprocess.Popen(["sh", "-c", "while :; do :; done"], preexec_fn=on_one_core) as busy:
        try:
            records = own_functions(project, "function: [own.py:plain, own.py:lumpy]", preexec_fn=on_one_core)
        finally:
            busy.kill()
    plain, lumpy = records["own.py:plain"], records["own.py:lumpy"]
    assert lumpy["metrics"]["seconds_per_call"] / plain["metrics"]["seconds_per_call"] == pytest.approx(1.5, rel=0.15)
    for record in records.values():
        assert CORE_WAIT in record["observed"] and record["metrics"]["cpu_cores"] > 0.8
        assert len(record["series"]["seconds_per_call"]) > 15  # turns of 20 ms would be ten


def test_time_that_a_host_stole_is_a_wait_for_a_core_but_a_sleep_is_not():
    time.sleep(0.001)  # from here on the kernel has a count for this thread
    # Ten seconds that no count of the kernel's explains.
    assert any(alone.CoreWait().within(10) == 10 for _ in range(3))
    wait = alone.CoreWait()
    time.sleep(0.001)
    assert wait.within(10) < 1


def test_one_rival_with_threads_leaves_all_their_wait_for_a_core(project):
    records = own_functions(project, "function: [own.py:plain, own.py:threaded]", "turns: true")
    assert not any(CORE_WAIT in record["observed"] for record in records.values())


def test_threads_that_start_after_the_warm_up_rule_turns_out(project):
    records = own_functions(project, "function: [own.py:plain, own.py:threaded_later]")
    assert timings(records) == {"whole"} and all(WHOLE_SINCE in record["observed"] for record in records.values())


@pytest.mark.parametrize("name", ["locking", "reading", "listening"])
def test_rivals_that_share_a_file_or_a_port_are_timed_whole(project, name):
    assert timings(own_functions(project, "threads: [1, 2]", f"function: own.py:{name}")) == {"whole"}


def checked(seed, cost, noise):
    """`cost` gives a call's seconds from the time at which it starts. Gives the objection, and the time it took."""
    draw, now, factor, until = random.Random(seed), 0.0, 1.0, 0.0

    def run(calls):
        nonlocal now, factor, until
        started = now
        for _ in range(calls):
            if noise and now >= until:  # a neighbour halves the speed for a while
                factor, until = draw.choice([2 / 3, 4 / 3]), now + draw.expovariate(3)
            now += factor * cost(now)
        now += (now - started) * (draw.lognormvariate(0, noise) - 1)
        return ((now - started) / calls,) * 2

    def pause(seconds):
        nonlocal now
        now += seconds

    in_turns = fmean(pause(0.04) or (run(2) and run(10)[0]) for _ in range(50))
    began = now
    return alone.distortion(run, pause, in_turns, 1, TurnRules()), now - began


def test_a_noisy_machine_throws_few_honest_trials_out_of_turns_and_the_check_costs_little():
    objections, seconds = zip(*(checked(seed, lambda _: 0.002, 0.1) for seed in range(1000)), strict=True)
    assert sum(map(bool, objections)) <= 5 and fmean(seconds) < 0.45


@pytest.mark.parametrize("how", ["less", "more"])
def test_work_that_goes_by_the_clock_is_found_on_a_noisy_machine(how):
    def by_the_clock():
        due = 0

        def limited(now):
            nonlocal due
            due = max(due, now - 0.01) + 0.002
            return max(due - now, 0.0005)

        def expiring(now):
            """It must connect again after a pause, for its next five calls."""
            nonlocal due, cold
            cold, due = 5 if now > due else cold - 1, now + 0.03
            return 0.006 if cold > 0 else 0.002

        cold = 0
        return limited if how == "less" else expiring

    assert sum(f"takes {how} time" in checked(seed, by_the_clock(), 0.05)[0] for seed in range(100)) >= 80


def test_a_cheap_turn_does_not_make_the_next_one_long():
    made, longest = 0, 0

    def block(calls):
        """The first turn meets a burst."""
        nonlocal made, longest
        seconds = calls * (1e-6 if 51 <= made < 63 else 0.002)
        made, longest = made + calls, max(longest, seconds)
        return Block(calls, seconds, seconds, seconds, 0)

    time_blocks(block, 1, 1, Patient())
    assert longest < 0.1


@pytest.mark.slow
def test_a_rival_that_dies_or_hangs_in_its_turn_takes_no_other_with_it(project):
    kernels(project, "quick", "crashing", "hanging", lines="timeout: 12")
    jobs.measure(project)
    statuses = {name: each["status"] for name, each in by(project, "operator").items()}
    # The time that `quick` spent frozen while `hanging` hung is longer than the timeout.
    assert statuses == {"quick": "ok", "crashing": "error", "hanging": "timeout"}
    assert not any(psutil.pid_exists(pid) for *_, pid in diary(project))


def test_a_rival_that_runs_out_of_memory_beside_others_is_measured_whole(project):
    kernels(project, "quick", "crowded")
    jobs.measure(project)
    records = by(project, "operator")
    assert (project.folder / "was crowded").exists() and timings(records) == {"whole"}
    assert all(each["status"] == "ok" and NO_ROOM in " ".join(each["warnings"]) for each in records.values())


def test_a_slow_start_makes_all_rivals_begin_again(project):
    kernels(project, "quick", "slow_to_start")
    jobs.measure(project)
    assert cpu_seconds_per_call(by(project, "operator")["slow_to_start"]) < 0.0026


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_no_frozen_process_outlives_its_job(project, number):
    kernels(project, "quick", "hanging", *["with_a_thread"] * (number != signal.SIGINT))
    # A shell starts its background jobs deaf to Ctrl-C.
    job = jobs.start(project, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_until(lambda: "hung" in stretches(project))
    family = psutil.Process(job.pid).children(recursive=True)
    # Rivals on one thread wait without being frozen.
    assert number == signal.SIGINT or psutil.STATUS_STOPPED in {process.status() for process in family}
    job.send_signal(number)
    job.communicate(timeout=30)
    wait_until(lambda: all(map(is_gone, family)))


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_trial_that_someone_else_stops_is_still_measured_again(project):
    kernels(project, "quick", "hanging")
    project.edit("ops.py", "time.sleep(600)", "Path('diary').read_text().count('hung') > 1 or time.sleep(1)")
    job = jobs.start(project)
    wait_until(lambda: "hung" in stretches(project), 0.01)
    pid = next(pid for name, _, pid in diary(project) if name == "hung")
    os.kill(pid, signal.SIGSTOP)
    time.sleep(1.5)
    os.kill(pid, signal.SIGCONT)
    jobs.finish(job)
    assert "so that round was measured again" in " ".join(by(project, "operator")["hanging"]["warnings"])


class Patient:
    """Stands in for the round job."""

    def __init__(self, is_short=False):
        self.rules = TurnRules(is_short, is_short)

    def begin(self, *_, **__):
        return True

    def wait(self, status):
        return TurnCommand.GO

    def finish(self, *_):
        return True


@pytest.mark.parametrize("is_short", [False, True])
@pytest.mark.parametrize("period", [2, 3, 4, 5, 11, 12])
def test_untimed_calls_hide_no_periodic_work(period, is_short):
    unit = 0.0001 if is_short else 0.01
    made = 0

    def block(calls):
        nonlocal made
        seconds = sum(unit + unit * period * (number % period == 0) for number in range(made, made + calls))
        made += calls
        return Block(calls, seconds, seconds, seconds, 0)

    assert time_blocks(block, 20_000 * unit, 1, Patient(is_short)).seconds == pytest.approx(2 * unit, rel=0.03)


class FakeHandle:
    def __init__(self, trial, order, size):
        self.name, self.steps, self.order = trial.name, trial.steps, order
        self.status, self.turns, self.resident_bytes, self.has_sensors = TurnStatus(), 0, size, False

    def start(self, measure):
        pass

    def take_turn(self, command, rules):
        self.turns += 1
        self.order.append(self.name)
        self.status = TurnStatus(self.turns / self.steps)

    def exposure(self):
        return Exposure(self.turns, 0)

    def finish(self, command):
        return SimpleNamespace(observed={}, last_command=command)


def conducted(steps, size=1):
    """Gives what each rival was told last, the order of the turns, and the objection."""
    order = []
    rivals = [
        SimpleNamespace(name=name, steps=steps[name], task=SimpleNamespace(first_core=None, seed=0)) for name in steps
    ]
    played = InterleavedRound(
        rivals, lambda *_: SimpleNamespace(last_command=None), lambda rival: FakeHandle(rival, order, size)
    )
    return [record.last_command for record in played.run()], order, played.objection


def test_a_long_rival_and_a_short_one_span_the_same_time_in_no_fixed_order():
    last_commands, order, _ = conducted({"a": 200, "b": 20, "c": 200})
    assert last_commands == [TurnCommand.END] * 3
    assert [order[start : start + 105].count("b") for start in range(0, 420, 105)] == pytest.approx([5] * 4, abs=1)
    assert {"aa", "ac", "ca", "cc"} <= set(map("".join, pairwise(order)))


@pytest.mark.parametrize(
    ("met", "expected"),
    [([(1.3, 0.02), (1.6, 0.3)], True), ([(1.3, -0.05), (1.3, 0.1)], False), ([(1, 0.8), (3, 3)], False)],
    ids=["a burst", "the kernel's coarse count", "a busy machine"],
)
def test_only_a_burst_of_other_work_is_uneven(met, expected):
    assert is_uneven([Exposure(5, 70)] * 2, [Exposure(5 + ran, 70 + others) for ran, others in met]) == expected


BURST = """
    import os, threading, time

    threading.Thread(target=threading.Event().wait, daemon=True).start()
    pipe, worked = os.pipe(), 0

    def plain():
        sum(range(50_000))

    def hit():
        global worked
        started = time.thread_time()
        plain()
        before, worked = worked, worked + time.thread_time() - started
        if before < 0.2 <= worked:  # as a thread waits for one that has lost its core
            os.mkdir(os.environ["MARK"])
            while os.path.exists(os.environ["MARK"]):
                pass
"""
NEIGHBOUR = """
import os, sys, time
while not os.path.exists(sys.argv[1]):
    time.sleep(0.02)
while time.process_time() < 1.5:
    pass
os.rmdir(sys.argv[1])
"""


@pytest.mark.slow
def test_a_round_begins_again_after_a_burst_of_other_work_in_one_rivals_turn(project, tmp_path):
    project.write("own.py", BURST)
    spec = "kind: function\nmatrix: {function: [own.py:plain, own.py:hit]}\ncompare: {axis: function}\nturns: true\n"
    project.write("spec.yaml", f"{spec}repeats: 1\nmin_seconds: 0.4\nenv: {{MARK: {tmp_path}/mark}}")
    with subprocess.Popen([sys.executable, "-c", NEIGHBOUR, tmp_path / "mark"], preexec_fn=on_one_core) as neighbour:
        try:
            project.run(preexec_fn=on_one_core)  # a test on the other core would make the machine busy throughout
        finally:
            neighbour.kill()
    plain, hit = (float(row["seconds_per_call"]) for row in project.table("trials"))
    assert neighbour.returncode == 0 and hit / plain == pytest.approx(1, rel=0.3)
    # The burst may have hit an untimed call. A timing that was given up counts as warm-up.
    assert min(float(row["warmup_seconds"]) for row in project.table("trials")) > 0.4


def test_rivals_that_do_not_fit_together_run_whole():
    size = 0.6 * psutil.virtual_memory().available
    assert conducted({"a": 5, "b": 5}, size) == ([TurnCommand.ALONE, None], [], NO_ROOM)


@pytest.mark.parametrize(
    "spec",
    [
        "kind: step\nmodel: {name: paradnn-fc, layers: 2, nodes: 32, inputs: 32, outputs: 8}\nmin_seconds: 0.2",
        "kind: kernel\nkernel: {name: all-reduce, floats: 100000}\nmin_seconds: 0.2\nfork_server: false",
        "kind: inference\ndataset: {name: digits, limit: 200}\nmodel: convnet\nmin_seconds: 0.2",
    ],
    ids=["step", "ranks", "inference"],
)
@pytest.mark.slow
def test_each_kind_that_times_calls_takes_turns(project, spec):
    project.write("spec.yaml", f"{spec}\nthreads: 1\nrepeats: 1\nmatrix: {{seed: [1, 2]}}\ncompare: {{axis: seed}}")
    jobs.measure(project)
    records = by(project, "seed")
    assert [each["reason"] for each in records.values()] == ["", ""] and timings(records) == {"in turns"}
    for each in records.values():
        assert each["metrics"].get("queries", 0) % each["metrics"].get("held_out_samples", 1) == 0


LOADER = "kind: loader\ndataset: digits\nepochs: 4\nrepeats: 1\nmatrix: {workers: [0, 2]}\ncompare: {axis: workers}\n"


def test_a_warm_loader_takes_turns_and_its_rivals_time_is_in_none_of_its_figures(project):
    project.write("spec.yaml", LOADER)
    jobs.measure(project)
    records = by(project, "workers")
    assert timings(records) == {"in turns"}
    for each in records.values():
        seconds, series = sum(each["series"]["epoch_seconds"]), each["series"]
        # Without workers the clock stops for the counting, which the spans of the sensors still hold.
        counting = 0 if each["settings"]["workers"] else 0.05
        assert 0.99 < sum(end - start for start, end in series["timed"]) / seconds < 1.01 + counting
        waits = [wait for epoch in series["batch_wait_seconds"] for wait in epoch]
        assert min(waits) > 0 and sum(waits) < seconds
    # Without workers there is one thread, so time that it was not given would show as more than a core.
    assert records["0"]["metrics"]["cpu_cores"] < 1.1


@pytest.mark.parametrize(
    ("lines", "why"),
    [
        ("cache: cold", "storage would work on"),
        ("data_dir: s3://bucket/data", "storage would work on"),
        ("model: {name: emulated, seconds_per_batch: 0.01}", "the diagnosis"),
        ("ranks: 2", "its ranks"),
        ("transform: own.py:transform", "your own code"),
        ("loader: own.py:transform", "your own code"),
        ("loader: litdata", "may sleep or poll"),
    ],
)
def test_a_loader_that_may_wait_takes_no_turns(project, lines, why):
    project.write("own.py", "def transform(): ...")
    (spec,) = load_specs([project.write("spec.yaml", f"{LOADER}turns: true\n{lines}")])
    assert why in registry.kind("loader").needs(spec.configurations[0].settings, project.folder).why_whole


def commands(project, script, repeats=2):
    """The records of the last round."""
    project.write("work.py", script)
    command = f"command: ['{sys.executable}', -S, work.py, '{{seconds}}']"
    rivals = f"matrix: {{seconds: [0.3, 0.5]}}\ncompare: {{axis: seconds}}\nrepeats: {repeats}"
    project.write("spec.yaml", f"kind: command\n{command}\n{rivals}\nturns: true")
    jobs.measure(project)
    records = list(project.records().values())
    assert {record["observed"]["timing"] for record in records if record["repeat"] == 1} == {"whole"}
    return {record["settings"]["seconds"]: record for record in records if record["repeat"] == repeats}


def test_turns_that_proved_unsound_for_a_command_are_not_tried_again(project):
    commands(project, "import time\nopen('runs', 'a').write('.')\ntime.sleep(0.15)", repeats=3)
    assert len((project.folder / "runs").read_text()) == 2 * (1 + 2 + 1)


def test_commands_run_once_a_round_and_take_turns_after_the_first(project):
    # Each notes the longest time for which it did not run.
    script = """
        import sys, time
        open("runs", "a").write(".")
        last, gaps = time.perf_counter(), 0
        while time.process_time() < float(sys.argv[1]):
            last, before = time.perf_counter(), last
            gaps += (last - before) * (last - before > 0.04)
        open(f"gaps {sys.argv[1]}", "w").write(f"{gaps} {last - STARTED}")
    """
    records = commands(project, script.replace("import sys, time", "import sys, time; STARTED = time.perf_counter()"))
    for seconds, each in records.items():
        gaps, whole = map(float, (project.folder / f"gaps {seconds}").read_text().split())
        if each["observed"]["timing"] == "whole":  # the machine was busier during the first, whole run
            assert "far less time in turns" in " ".join(each["warnings"])
        else:
            assert (project.folder / "runs").read_text() == "...."
            assert gaps > 0.15 and float(seconds) <= each["metrics"]["seconds"] < whole - 0.6 * gaps


@pytest.mark.parametrize(
    ("script", "why"),
    [
        ("import sys, time\ntime.sleep(float(sys.argv[1]))", "always waits"),
        (
            "import sys, threading, time\n"
            "(timer := threading.Thread(target=threading.Event().wait, args=[float(sys.argv[1])])).start()\n"
            "while timer.is_alive(): pass",
            "always waits",
        ),
        ("import sys, time\nend = time.time() + float(sys.argv[1])\nwhile time.time() < end: pass", "its own clock"),
        (BURN + "print('{\"rate\": 5}')", "prints figures"),
    ],
    ids=["sleep", "timer", "deadline", "printed"],
)
def test_freezing_flatters_no_command(project, script, why):
    for seconds, each in commands(project, script).items():
        assert each["observed"]["timing"] == "whole" and why in " ".join(each["warnings"])
        assert each["metrics"]["seconds"] >= float(seconds)
