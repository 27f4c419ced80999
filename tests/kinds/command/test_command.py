"""kind: command, from spec to tables."""

import json
import os
import signal
import sys

import jobs
import psutil
import pytest
from project import reasons
from repository import Repository

import benchlib

PRINTER = """
    import sys
    print("warming up")
    print(sys.argv[1])
"""


def printing(project, lines, rest):
    project.write("printer.py", PRINTER)
    spec = f'kind: command\ncommand: [python, printer.py, "{{line}}"]\npython: {sys.executable}\n'
    project.write("spec.yaml", spec + f"matrix: {{line: {json.dumps(lines)}}}\n{rest}")


def test_sleeping_twice_as_long_is_slower_by_two(project):
    project.write(
        "spec.yaml",
        """
        kind: command
        command: [sleep, "{delay}"]
        matrix: {delay: [0.2, 0.4]}
        compare: {axis: delay, baseline: 0.2}
        """,
    )
    output = project.run()
    short, long = project.headline("seconds", "delay").values()
    assert (short["verdict"], long["verdict"], long["n"]) == ("baseline", "slower", "5")
    assert float(long["ratio"]) == pytest.approx(2, rel=0.1)
    assert float(long["ratio"]) == pytest.approx(float(long["value"]) / float(short["value"]))
    assert float(long["ratio_low"]) < float(long["ratio"]) < float(long["ratio_high"])
    assert project.verdicts() == ["slower"]
    assert "[10/10]" in output and " left" in output
    assert output.endswith(f"Report: {project.report}\n")
    assert "jobid" not in output and "jobid" in (project.folder / "results/snakemake.log").read_text()


def test_printed_numbers_become_metrics(project):
    lines = ['{"rate": 10, "loss": -1, "line": 7, "seconds": 99, "name": "a", "fine": true}', '{"rate": 30.0}']
    printing(project, lines, "metric: {name: rate, better: higher}\ncompare: {axis: line}\nrepeats: 3")
    project.run_warm()
    rival = project.headline("rate", "line")[lines[1]]
    assert (rival["value"], rival["ratio"], rival["verdict"]) == ("30", "3", "faster")
    first, *_, last = project.table("trials")
    assert (first["loss"], first["metric.line"], first["printed_seconds"]) == ("-1", "7", "99")
    assert float(first["seconds"]) < 99
    assert "name" not in first and "fine" not in first
    assert last["loss"] == ""
    loss = project.headline("loss", "line")[lines[0]]
    assert (loss["value"], loss["ratio"]) == ("-1", "") and "arithmetic" in loss["note"]


def test_an_unusable_metric_is_invalid(project):
    causes = {
        '{"other": 1}': "is missing",
        "rate: 5": "is missing",
        '{"rate": 0}': "is 0",
        '{"rate": -2}': "is -2",
        '{"rate": NaN}': "is NaN",
        '{"rate": Infinity}': "is Infinity",
        '{"rate": "5"}': 'is "5"',
        '{"rate": true}': "is true",
    }
    printing(project, list(causes), "metric: {name: rate, better: higher}\nrepeats: 1")
    project.run_warm(status=1)
    for trial in project.table("trials"):
        assert (trial["status"], trial["rate"]) == ("invalid", "")
        assert causes[trial["line"]] in trial["reason"]
    assert {(row["n"], row["value"]) for row in project.table("summary")} == {("0", "")}
    assert project.plan()["to_run"] == 0
    project.run_warm(status=1)


def test_each_failure_gets_its_status_and_the_others_finish(project):
    project.write(
        "fail.sh",
        """
        case $1 in
          crash) echo "no such kernel" >&2; exit 3;;
          hang) trap '' TERM; setsid sleep 600 & echo $! > daemon.pid; sleep 600;;
          killed) kill -9 $$;;
          segfault) kill -SEGV $$;;
          group) kill 0;;
          memory) exec python -c "bytearray(2**60)";;
          leaky) setsid sleep 600 & echo $! > leak.pid;;
        esac
        """,
    )
    project.write(
        "spec.yaml",
        """
        kind: command
        command: [sh, fail.sh, "{how}"]
        matrix: {how: [fine, crash, hang, killed, segfault, group, memory, leaky]}
        include: [{how: absent, command: [no-such-program]}]
        timeout: 2
        repeats: 1
        """,
    )
    output = project.run_warm(status=1)
    found = {row["how"]: (row["status"], row["reason"]) for row in project.table("trials")}
    assert found == {
        "fine": ("ok", ""),
        "leaky": ("ok", ""),
        "crash": ("error", "exited with status 3: no such kernel"),
        "hang": ("timeout", "still running at the timeout of 2 s"),
        "killed": ("error", "killed by SIGKILL"),
        "segfault": ("error", "killed by SIGSEGV"),
        "group": ("error", "killed by SIGTERM"),
        "memory": ("oom", "exited with status 1: MemoryError"),
        "absent": ("error", "cannot start no-such-program: No such file or directory"),
    }
    assert not any(psutil.pid_exists(int(path.read_text())) for path in project.folder.glob("*.pid"))
    assert "7 of 9 trials failed" in output and "no such kernel" in project.report.read_text()
    assert any("no such kernel" in log.read_text() for log in project.folder.glob("results/trials/*.log"))
    assert project.plan()["to_run"] == 6
    assert "7 trials failed" in project.snakemake("--cores", "all", "--config", "specs=spec.yaml", status=1)


def test_settings_reach_the_program_as_typed(project):
    values = ["a; rm -rf victim", "$(touch made)", "two words", "{x}", "|", "=1+1", "é\n\"'"]
    project.write("victim", "")
    project.write("note.py", "import json, sys\nprint(json.dumps(sys.argv[1:]), file=open('seen', 'a'))")
    project.write(
        "spec.yaml",
        f"""
        kind: command
        command: [python, note.py, "{{x}}", "--lr={{lr}}", 2.10, on, "{{{{x}}}}", '{{"a": {{"b": 1}}}}']
        lr: 1e-3
        matrix: {{x: {json.dumps(values)}}}
        repeats: 1
        """,
    )
    project.run_warm()
    seen = [json.loads(line) for line in (project.folder / "seen").read_text().splitlines()]
    assert sorted(seen) == sorted([x, "--lr=1e-3", "2.10", "on", "{x}", '{"a": {"b": 1}}'] for x in values)
    assert (project.folder / "victim").exists() and not (project.folder / "made").exists()


def test_a_trial_gets_its_own_process_threads_variables_and_folders(project):
    project.write(
        "sub/probe.py",
        """
        import json, os, tempfile
        import beside, mine
        leftovers = os.listdir(tempfile.gettempdir())
        tempfile.mkstemp()
        numbers = {name: int(os.environ[name]) for name in ("OMP_NUM_THREADS", "LEVEL")}
        print(json.dumps(numbers | {"pid": os.getpid(), "leftovers": len(leftovers), "version": mine.VERSION}))
        """,
    )
    project.write("sub/mine.py", "VERSION = 0  # beside the script, where Python looks first")
    project.write("sub/beside.py", "")
    project.write("sub/old/mine.py", "VERSION = 1")
    project.write("sub/new/mine.py", "VERSION = 2")
    project.write(
        "sub/spec.yaml",
        """
        kind: command
        command: [python, probe.py]
        threads: 3
        env: {LEVEL: "{n}"}
        matrix: {n: [7], source: [old, new]}
        compare: {axis: source}
        repeats: 2
        """,
    )
    project.run("sub/spec.yaml", env=os.environ | {"OMP_NUM_THREADS": "9"})
    trials = project.table("trials")
    assert {(row["OMP_NUM_THREADS"], row["LEVEL"], row["leftovers"]) for row in trials} == {("3", "7", "0")}
    assert {(row["source"], row["version"]) for row in trials} == {("old", "1"), ("new", "2")}
    assert len({row["pid"] for row in trials}) == 4
    rival = project.headline("seconds", "source")["new"]
    assert (rival["setting.n"], rival["n"], rival["verdict"]) == ("7", "2", "inconclusive")


def test_the_python_setting_reaches_into_a_shell(project):
    project.write("mine/python3.99", """#!/bin/sh\necho '{"mine": 1}'""").chmod(0o755)
    project.write("spec.yaml", "kind: command\ncommand: [sh, -c, python -V]\npython: mine/python3.99\nrepeats: 1")
    project.run_warm()
    assert project.table("trials")[0]["mine"] == "1"


@pytest.mark.parametrize(
    ("rate", "repeats", "status", "gate", "verdict"),
    [(5, 3, 1, "tripped", "slower"), (20, 3, 0, "passed", "faster"), (5, 2, 1, "tripped", "inconclusive")],
)
def test_a_gate_sets_the_exit_status(project, rate, repeats, status, gate, verdict):
    rest = f"metric: {{name: rate, better: higher}}\ncompare: {{axis: line, fail_if: slower}}\nrepeats: {repeats}"
    printing(project, ['{"rate": 10}', f'{{"rate": {rate}}}'], rest)
    output = project.run_warm(status=status)
    assert (project.answer()["gate"], project.verdicts()) == (gate, [verdict])
    assert ("compared nothing" in output) == (repeats == 2)


def test_rivals_that_print_unlike_units_are_not_compared_by_their_numbers(project):
    metric = r"metric: {name: rate, pattern: 'rate: ([\d.]+)', better: higher}"
    rivals = "matrix: {speed: [900 MB/s, 1.1 GB/s]}\ncompare: {axis: speed}\nrepeats: 3"
    project.write("spec.yaml", f"kind: command\ncommand: [echo, 'rate: {{speed}}']\n{metric}\n{rivals}")
    printed = project.run_warm(status=1)
    assert "Nothing can be recommended" in printed and "in GB/s, and other trials in MB/s" in printed
    assert not project.headline("rate", "speed")["1.1 GB/s"]["ratio"]


def test_work_that_is_left_running_is_named(project):
    project.write(
        "spec.yaml",
        "kind: command\nmatrix: {command: [[sh, -c, 'sleep 3 &'], [sh, -c, 'sleep 0.1 & wait']]}\nrepeats: 3",
    )
    jobs.measure(project)
    answer = benchlib.load(project.folder / "spec.yaml").results(project.folder).answer
    assert answer.splitlines()[0].endswith("left work running that is not timed.")
    left, awaited = (row["note"] for row in project.headline("seconds", "command").values())
    assert "left sleep running" in left and "running" not in awaited


def test_files_behind_a_variable_or_an_at_sign_count_by_content(project):
    names = ["args.txt", "listed.toml", "settings.json", "second.json"]
    for name in names:
        project.write(name, "--config=listed.toml\n" if name == "args.txt" else "")
    project.write(
        "spec.yaml",
        "kind: command\ncommand: [echo, '@args.txt']\nenv: {FILES: 'settings.json:second.json'}\nrepeats: 1",
    )
    jobs.measure(project)
    assert project.plan()["to_run"] == 0
    for name in names:
        original = (project.folder / name).read_bytes()
        project.write(name, original + b"\n")
        assert reasons(project.plan()) == {f"{name} changed"}
        project.write(name, original)


def test_a_long_last_line_gives_its_metric_up_to_a_stated_limit(project):
    project.write("long.py", "import json, sys\nprint(json.dumps({'log': 'x' * int(sys.argv[1]), 'rate': 7}))")
    sizes = "matrix: {size: [2000000, 17000000]}\nmetric: {name: rate, better: higher}\nrepeats: 1"
    project.write("spec.yaml", f'kind: command\ncommand: [python, long.py, "{{size}}"]\n{sizes}')
    jobs.measure(project)
    within, beyond = project.table("trials")
    assert (within["rate"], beyond["status"]) == ("7", "invalid") and "over 16 MiB" in beyond["reason"]


def test_a_run_needs_neither_a_writable_home_nor_a_reader(project):
    project.write("spec.yaml", "kind: command\ncommand: ['true']\nrepeats: 2")
    variables = {
        name: value for name, value in os.environ.items() if name not in ("XDG_CACHE_HOME", "PYTHONUNBUFFERED")
    }
    process = project.start("run", "spec.yaml", env=variables | {"HOME": "/proc/nobody"})
    process.stdout.readline()
    process.stdout.close()
    assert process.wait(timeout=120) == 0 and project.report.exists()


@pytest.mark.parametrize(
    "arguments", [[None], [3], [b"spec.yaml"], [["spec.yaml"]], ["a\0b"], ["kind: " * 99], ["spec.yaml", 3]]
)
def test_loading_what_is_no_path_is_a_plain_error(arguments):
    with pytest.raises(benchlib.Error):
        benchlib.load(*arguments)


def lines_of(project, name):
    return (project.folder / name).read_text().splitlines()


def test_a_script_is_gated_as_it_is(project):
    project.write("job/seed.txt", "1200")
    project.write("job/helper.py", "")
    project.write(
        "job/train.py",
        r"""
        import os, sys, helper
        rate = int(open("state").read()) * (2 if sys.argv[1:] == ["--fused", "a b"] else 1 + len(sys.argv[1:]))
        os.remove("state")
        print(f"\rthroughput: 3\r\033[1mthroughput:\033[0m {rate:,.1f}\r\ndone", file=sys.stderr)
        """,
    )
    project.write(
        "spec.yaml",
        r"""
        kind: command
        command: [python, train.py, "{flag}"]
        cwd: job
        prepare: [cp, seed.txt, state]
        warmup: 1
        matrix: {flag: [[--fused, a b], []]}
        metric: {name: rate, pattern: 'throughput: ([\d.,]+)', better: higher}
        compare: {axis: flag, baseline: [], fail_if: slower}
        repeats: 3
        """,
    )
    assert "The gate passed" in project.run()
    found = {flag: (row["value"], row["verdict"]) for flag, row in project.headline("rate", "flag").items()}
    assert found == {"": ("1200", "baseline"), "'--fused 'a b'": ("2400", "faster")}
    assert project.plan()["to_run"] == 0
    assert project.plan("spec.yaml", "--set", "metric.take=first")["to_run"] == 6
    for name in ("seed.txt", "helper.py", "train.py"):
        original = (project.folder / "job" / name).read_bytes()
        project.write(f"job/{name}", original + b"\n")
        assert any(name in reason for reason in reasons(project.plan()))
        project.write(f"job/{name}", original)


def test_prepare_and_warmup_stay_off_the_clock(project):
    project.write("run.sh", 'echo run >>order; [ -e "$TMPDIR/warm" ] || sleep 1; touch "$TMPDIR/warm"')
    project.write("prepare.sh", 'echo "prepare $1" >>order; sleep 0.5; sleep 600 &')
    rest = "prepare: [sh, prepare.sh, '{size}']\nsize: 4\nwarmup: 2\nrepeats: 1"
    project.write("spec.yaml", f"kind: command\ncommand: [sh, run.sh]\n{rest}")
    jobs.measure(project)
    assert lines_of(project, "order") == ["prepare 4", "run"] * 3
    (record,) = project.records().values()
    assert record["metrics"]["seconds"] < 0.5 and record["metrics"]["off_clock_seconds"] >= 2.5
    assert record["caveats"] == ["its `prepare` left sleep running, which was ended before the command started"]


def test_a_failure_names_its_step(project):
    project.write(
        "spec.yaml",
        r"""
        kind: command
        command: [sh, -c, 'printf "\033[31mbroken\033[0m" >&2; exit 3']
        matrix: {warmup: [1]}
        include: [{prepare: ["false"]}, {prepare: [sleep, 600], timeout: 0.2}, {cwd: gone}]
        repeats: 1
        """,
    )
    assert "there is no folder `gone`" in project.quick("check", "spec.yaml")
    jobs.measure(project)
    assert [(row["status"], row["reason"]) for row in project.table("trials")] == [
        ("error", "warmup: exited with status 3: broken"),
        ("error", "prepare: exited with status 1"),
        ("timeout", "prepare: still running at the timeout of 0.2 s"),
        ("error", "there is no folder `gone`; write `cwd` relative to the spec file"),
    ]


def test_with_cwd_the_interpreter_is_still_found_from_the_spec(project):
    project.write("mine/python3.99", '#!/bin/sh\n[ "$1" = -V ] && echo "$PWD" >seen').chmod(0o755)
    project.write("a/keep", "")
    rest = "python: mine/python3.99\ncwd: '{side}'\nside: a\nrepeats: 1"
    project.write("spec.yaml", f"kind: command\ncommand: [python, -V]\n{rest}")
    jobs.measure(project)
    assert lines_of(project, "a/seen") == [str(project.folder / "a")]


@pytest.mark.parametrize(
    "name", ["revision", "build", "cwd", "prepare", "warmup", "turns", "inputs", "tune", "relative_to"]
)
@pytest.mark.parametrize("dollar", ["", "$"])
def test_a_placeholder_with_a_name_of_benchlibs_is_refused_with_a_rename_that_works(project, name, dollar):
    project.write("spec.yaml", f"kind: command\n{name}: fast\ncommand: [echo, '{dollar}{{{name}}}']")
    for command in ("check", "run"):
        (line,) = project.quick(command, "spec.yaml", status=2).splitlines()
        assert line.startswith("spec.yaml:3: ") and f"`my_{name}` and {{my_{name}}}" in line
    project.edit("spec.yaml", name, f"my_{name}")
    project.quick("check", "spec.yaml")


def test_a_shell_may_have_a_variable_named_like_a_setting_that_is_not_set(project):
    project.write("spec.yaml", "kind: command\ncommand: [sh, -c, 'cwd=here; echo ${cwd} >seen']\nrepeats: 1")
    jobs.measure(project)
    assert lines_of(project, "seen") == ["here"]


def test_a_setting_named_like_a_column_takes_a_prefix_and_says_so(project):
    project.write("spec.yaml", "kind: command\ncommand: [echo, '{host}']\nhost: far\nrepeats: 1")
    assert all("`setting.host`" in said for said in (project.quick("check", "spec.yaml"), project.run_warm()))
    assert [(row["setting.host"], row["host"]) for row in project.table("trials")] == [("far", os.uname().nodename)]


def test_a_list_reaches_a_shell_and_a_variable_as_quoted_words(project):
    command = """[sh, -c, 'printf "%s\\n" {words} "$ALL" "$@" >seen', sh, "{words}", "{{words}}"]"""
    rest = "words: [2.10, 'a; b']\nenv: {ALL: '{words}'}\nrepeats: 1"
    project.write("spec.yaml", f"kind: command\ncommand: {command}\n{rest}")
    jobs.measure(project)
    assert lines_of(project, "seen") == ["2.10", "a; b", "2.10 'a; b'", "2.10", "a; b", "{words}"]


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("warmup: lots", "must be a whole number"),
        ("warmpu: 2", "did you mean warmup?"),
        ("prepare: make clean", "write [make, clean]"),
        ("prepare: [make, '&&', sync]", "meets no shell"),
        ("prepare: [make, '{goal}']", "{goal} has no value"),
        ("prepare: [make, '-j{n}']\nn: [1, 2]", "list them under `matrix`"),
        ("prepare: ['{tool}']\ntool: []", "names no program"),
        ("cwd: [a, b]", "list them under `matrix`"),
        ("metric: {name: r, better: lower, pattern: 'r: (\\d'}", "no regular expression"),
        ("metric: {name: r, better: lower, pattern: 'r: \\d+'}", "put it in parentheses"),
        ("metric: {name: r, better: lower, pattern: '(r|s): (\\d+)'}", "(?:…)"),
        ("metric: {name: r, better: lower, pattern: '(.)', take: medain}", "did you mean median?"),
        ("metric: {name: r, better: lower, take: last}", "add one"),
    ],
)
def test_a_mistake_gets_its_line_and_its_fix(project, line, fix):
    project.write("spec.yaml", f"kind: command\ncommand: [ls]\n{line}")
    (message,) = project.quick("check", "spec.yaml", status=2).splitlines()
    assert message.startswith("spec.yaml:3: ") and fix in message


def test_the_peak_memory_of_a_small_program_is_its_own(project):
    command = "[dd, if=/dev/zero, of=/dev/null, 'bs={size}M', count=1]"
    gate = "compare: {axis: size, fail_if: slower, tolerance: 0.2, watch: [peak_memory_bytes]}"
    project.write("spec.yaml", f"kind: command\ncommand: {command}\nmatrix: {{size: [1, 9]}}\n{gate}\nrepeats: 4")
    assert "1 worse in peak_memory_bytes" in jobs.measure(project)["gate"]
    small, large = (float(row["value"]) for row in project.headline("peak_memory_bytes", "size").values())
    assert 1 << 20 < small < 6 << 20 and large - small == pytest.approx(8 << 20, rel=0.15)


def test_a_program_starts_as_if_no_shell_came_before_it(project):
    project.write(
        "probe.py",
        """
        import json, os, signal
        seen = {name: os.environ.get(name) for name in ("odd-name", "IFS", "BASH_FUNC_f%%", "BENCHLIB_WORD")}
        seen |= {"stdin": os.readlink("/proc/self/fd/0"), "open": len(os.listdir("/proc/self/fd"))}
        seen["ignores"] = signal.getsignal(signal.SIGQUIT) == signal.SIG_IGN
        json.dump(seen, open("seen", "w"))
        """,
    )
    rest = "env: {odd-name: a b, IFS: x}\nrepeats: 1"
    project.write("spec.yaml", f"kind: command\ncommand: ['{sys.executable}', -S, probe.py]\n{rest}")
    jobs.measure(project, env=os.environ | {"BASH_FUNC_f%%": "() { :\n}"})
    assert json.loads((project.folder / "seen").read_text()) == {
        "odd-name": "a b",
        "IFS": "x",
        "BASH_FUNC_f%%": "() { :\n}",
        "BENCHLIB_WORD": None,
        "stdin": "/dev/null",
        "open": 4,
        "ignores": signal.getsignal(signal.SIGQUIT) == signal.SIG_IGN,
    }
    assert project.table("trials")[0]["peak_memory_bytes"]


def test_cwd_lies_in_each_revision_s_checkout(tmp_path):
    repository = Repository(tmp_path / "repository")
    repository.commit("Start", {"job/rate.txt": "rate: 100"})
    repository.write("job/rate.txt", "rate: 50")
    repository.write(
        "spec.yaml",
        r"""
        kind: command
        command: [cat, prepared.txt]
        build: [cp, "{files}"]
        files: [job/rate.txt, job/built.txt]
        cwd: job
        prepare: [cp, built.txt, prepared.txt]
        matrix: {revision: [HEAD, working-tree]}
        metric: {name: rate, pattern: 'rate: (\d+)', better: higher}
        repeats: 1
        """,
    )
    repository.run_warm()
    assert {row["revision"]: row["rate"] for row in repository.table("trials")} == {"HEAD": "100", "working-tree": "50"}
    assert os.listdir(repository.folder / "job") == ["rate.txt"]


def test_a_quoted_log_line_keeps_no_secret(project):
    command = r"""[sh, -c, 'printf "rate: 1,234 for \033[1m%s\033[0m" "$API_TOKEN"']"""
    metric = r"{name: rate, pattern: 'rate: ([\d.,]+)', better: higher}"
    project.write("spec.yaml", f"kind: command\ncommand: {command}\nmetric: {metric}\nrepeats: 1")
    jobs.measure(project, env=os.environ | {"API_TOKEN": "made-up-4-this-test"})
    (trial,) = project.table("trials")
    assert trial["status"] == "invalid" and trial["reason"].endswith("to read 1.234. The line is: rate: 1,234 for ***")
