"""benchlib run"""

import os
import signal
import subprocess
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

import benchlib
from benchlib.cli.common import renamed_columns, specs_of
from benchlib.cli.explain import explain
from benchlib.cli.plan import totals
from benchlib.core.contracts import Refusal
from benchlib.plan.planner import make_plan
from benchlib.spec.targets import TARGETS_FILE, profile_targets
from benchlib.store.files import full_disk, user_cache
from benchlib.store.manifests import exit_status, read_manifest
from benchlib.store.ownership import LOG_HEADING, protect_outputs
from benchlib.store.paths import Store
from benchlib.store.typed import read_if_whole
from benchlib.workflow import lifetime
from benchlib.workflow.graph import Graph
from benchlib.workflow.jobs import Forked
from benchlib.workflow.packages import build_environments
from benchlib.workflow.staging import write_orders

_LOG_LINES_SHOWN = 30
_CANCELLING_SECONDS = 30


def main(arguments: Namespace) -> int:
    specs, store, profile = specs_of(arguments), Store(arguments.directory), _profile(arguments)
    targets = profile_targets(profile)
    protect_outputs(store, [spec.name for spec in specs], store.snakemake_log)
    held = lifetime.lock(store)
    lifetime.begin_run(store, (secret for spec in specs for secret in spec.secrets))
    lifetime.become_starter()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A race has nothing to schedule, unless it needs checkouts.
    is_direct = arguments.is_race and not any(cell.revision for spec in specs for cell in spec.configurations)
    with store.snakemake_log.open("w", buffering=1) as log, ExitStack() as running:
        log.write(LOG_HEADING)
        if not is_direct:
            snakemake = _start_snakemake(arguments, store, held, log, on_cluster=bool(profile))
            running.callback(_stop, snakemake, on_cluster=bool(profile))
        build_environments(specs)
        plan = make_plan(specs, store, targets)
        write_orders(plan, store)
        print(*(note for spec in specs for note in renamed_columns(spec)), totals(plan), sep="\n", flush=True)
        jobs: Forked | subprocess.Popen[bytes]
        if is_direct:
            jobs = Forked("race", store, log)
            running.callback(jobs.wait)
            running.callback(jobs.terminate)
        else:
            lifetime.release(jobs := snakemake)
        if arguments.quiet:
            jobs.wait()
        else:
            from benchlib.cli.terminal import follow  # rich and the sentences load while the jobs start

            follow(plan, store, jobs)

    if store.refusal.exists():
        raise Refusal(store.refusal.read_text())
    if jobs.returncode and (full := full_disk(store.results, store.report.parent)):
        print(full, file=sys.stderr)
        return 1
    if not store.job_log("all", "status").exists():
        lines = store.snakemake_log.read_text(errors="replace").splitlines()[1:]
        if jobs.returncode == 0:  # it was asked for something else, such as a dry run
            print(*lines, sep="\n")
            return 0
        try:
            protect_outputs(store, plan.by_spec)
        except Refusal as refusal:  # a trial has written there
            print(refusal, "The trials that have finished are stored.", sep="\n", file=sys.stderr)
            return 1
        print(*lines[-_LOG_LINES_SHOWN:], sep="\n", file=sys.stderr)
        culprit = "The race" if is_direct else "Snakemake"
        print(
            f"{culprit} failed before the report; its whole log is {store.snakemake_log}",
            file=sys.stderr,
        )
        return 2 if jobs.returncode == 2 else 1
    explain(arguments, plan, store)
    if not arguments.quiet:
        from benchlib.cli.terminal import print_summary

        print_summary(list(plan.by_spec), store, arguments.answers)
    # Snakemake exits with 1 whichever status its last job had.
    return exit_status([read_manifest(store, spec) for spec in plan.by_spec]) or (1 if jobs.returncode else 0)


def report(arguments: Namespace) -> int:
    from benchlib.report.page import write_report

    store = Store(arguments.directory)
    graph = read_if_whole(store.graph, Graph)
    if not (graph and all(map(store.has_tables, graph.tables)) and store.job_log("all", "status").exists()):
        raise Refusal(f"{store.results}: no finished run has left its results here; run a spec or a race first")
    protect_outputs(store, graph.tables)
    write_report(list(graph.tables), store)
    print(f"Report: {store.report.absolute()}")
    return 0


def _start_snakemake(
    arguments: Namespace, store: Store, lock: int, log: IO[str], on_cluster: bool
) -> "subprocess.Popen[bytes]":
    """It loads while we plan, and then waits to be released."""
    defaults = Path(benchlib.WORKFLOW).parent / "profiles" / "default"
    may_choose_executor = arguments.profile or arguments.snakemake or os.environ.get("SNAKEMAKE_PROFILE")
    module = "snakemake" if may_choose_executor else "benchlib.workflow.local_snakemake"
    command = [sys.executable, "-P", "-m", module, "--snakefile", benchlib.WORKFLOW, "--cores", "all"]
    command += ["--directory", str(store.root.absolute()), "--workflow-profile", str(defaults)]
    command += ["--profile", str(arguments.profile.absolute())] if arguments.profile else []
    return subprocess.Popen(
        [*command, *arguments.snakemake],
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        env=os.environ | _writable_cache(store) | {lifetime.STAGED: "1"},
        pass_fds=[lock],
        # A Ctrl-C that reached it beside our own signal would cut the cancelling short.
        start_new_session=on_cluster,
    )


def _writable_cache(store: Store) -> dict[str, str]:
    """Snakemake does not start without one. Weights that a read-only home holds stay in reach."""
    try:
        (own := user_cache() / "snakemake").mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=own).close()
    except OSError:
        homes = {"HF_HOME": user_cache() / "huggingface", "TORCH_HOME": user_cache() / "torch"}
        kept = {name: os.environ.get(name, str(path)) for name, path in homes.items() if os.path.isdir(path)}
        return kept | {"XDG_CACHE_HOME": str(store.state.absolute() / "cache")}
    return {}


def _profile(arguments: Namespace) -> Path | None:
    """Ours, or one with targets among Snakemake's arguments."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--profile", type=Path, action="append", default=[])
    passed_on = parser.parse_known_args(arguments.snakemake)[0].profile
    return arguments.profile or next((folder for folder in passed_on if (folder / TARGETS_FILE).is_file()), None)


def _stop(snakemake: "subprocess.Popen[bytes]", on_cluster: bool) -> None:
    is_released = snakemake.stdin and snakemake.stdin.closed
    if on_cluster and is_released and snakemake.poll() is None:
        with suppress(subprocess.TimeoutExpired):
            snakemake.send_signal(signal.SIGINT)  # it cancels them
            snakemake.wait(_CANCELLING_SECONDS)
    # It would wait for a local round to end. Killed, its jobs notice and end their trials at once.
    snakemake.kill()
    snakemake.wait()
