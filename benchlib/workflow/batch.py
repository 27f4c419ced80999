"""The commands of Snakemake's cluster-generic executor: `python -m benchlib.workflow.batch submit|status …`.

A job leaves its exit status in the run's folder, so no scheduler's accounting is needed.
"""

import json
import os
import re
import shlex
import sys
import time
import uuid
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from pathlib import Path
from typing import Any

from benchlib.core.contracts import Refusal
from benchlib.store.files import read_cache, write_json, write_text
from benchlib.store.paths import Store
from benchlib.workflow.schedulers import SCHEDULERS, Request, ask, installed, why_stuck

_STORE = Store()
# A file that a node has written may take this long to show here.
_LATENCY_SECONDS = 60
_LOG_LINES_SHOWN = 10
_SCRIPT = """#!/bin/sh
trap {note_exit} EXIT
trap 'exit 1' HUP INT TERM USR1 USR2 XCPU
{inherit}/bin/sh {script}
"""
_INHERIT = """set -- 0
until [ -e {file} ] || [ $1 -ge {seconds} ]; do command -p sleep 1; set -- $(($1 + 1)); done
. {file}
command -p rm -f {file}
"""
_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def submit(arguments: Namespace, further: list[str]) -> str:
    """Gives the job's id. `further` words go to the scheduler as they are."""
    *further, script = further
    properties = re.findall(r"^# properties = (.*)", Path(script).read_text(), re.MULTILINE)[0]
    job, kind = json.loads(properties), arguments.scheduler or installed()
    name = f"{job['rule']}-{uuid.uuid4().hex[:8]}"
    request = _request(job["resources"], name, arguments)
    if request.nodes > 1 and kind != "slurm":
        raise Refusal("`nodes` needs Slurm; remove it, and give the ranks one node")
    (exit_file := _STORE.cluster_job(name, "exit").absolute()).parent.mkdir(exist_ok=True)
    note_exit = shlex.quote(f"echo $? > {shlex.quote(str(exit_file))}")
    command = [*SCHEDULERS[kind].submit(request), *further]
    inherit = "" if SCHEDULERS[kind].hides_environment else _leave_environment(exit_file.with_suffix(".env"))
    wrapper = _SCRIPT.format(note_exit=note_exit, inherit=inherit, script=shlex.quote(script))
    is_taken, answer = ask(*command, given=wrapper)
    if not (is_taken and (found := re.search(SCHEDULERS[kind].job_id, answer, re.MULTILINE))):
        raise Refusal(
            f"the cluster refused a job: {' '.join(answer.split())}\nThe command was: {shlex.join(command)}\n"
            "Change what it asks for in the profile's targets.yaml or config.yaml."
        )
    write_json(_STORE.cluster_job(found[1], "json"), {"scheduler": kind, "name": name})
    return found[1]


def _leave_environment(file: Path) -> str:
    """In a file that only the user can read, since it may hold secrets. Gives the job's lines that take it over.

    What the scheduler has set stays, as for the job's cards and temporary folder, apart from the search paths.
    """
    with open(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as stream:
        if file.stat().st_mode & 0o077:
            raise Refusal(f"{file.parent}: other users could read the jobs' secrets here; use another disk, with -d")
        for name in filter(_SHELL_NAME.fullmatch, os.environ):
            unless_set = "" if name.endswith("PATH") else f'[ "${{{name}+set}}" ] || '
            stream.write(os.fsencode(f"{unless_set}export {name}={shlex.quote(os.environ[name])}\n"))
    return _INHERIT.format(file=shlex.quote(str(file)), seconds=_LATENCY_SECONDS)


def _request(resources: dict[str, Any], name: str, arguments: Namespace) -> Request:
    """From the resources of graph.py, which give the GPUs as `[gpu:][TYPE:]COUNT`."""
    *types, gpus = str(resources.get("gres") or resources.get("gpu") or 0).removeprefix("gpu:").split(":")
    return Request(
        name,
        str(_STORE.cluster_job(name, "log").absolute()),
        minutes=resources["runtime"],
        memory_mb=resources["mem_mb"],
        whole_node=arguments.whole_node,
        cores=max(resources.get("cpus_per_task") or 0, 0) or None,
        nodes=resources.get("nodes") or 1,
        gpus=int(gpus),
        gpu_type=types[0] if types else resources.get("gpu_model"),
        partition=resources.get("slurm_partition"),
        constraint=resources.get("constraint"),
        parallel_environment=arguments.parallel_environment,
    )


def status(job_id: str) -> str:
    job = read_cache(file := _STORE.cluster_job(job_id, "json"))
    if code := _exit_status(job):
        return "success" if code == "0" else _failed(job_id, job, f"ended with status {code}")
    scheduler = SCHEDULERS[job["scheduler"]]
    _, answer = ask(*scheduler.status, job_id)
    if why := why_stuck(scheduler, answer):
        write_text(_STORE.refusal, why)
        return "failed"
    if re.search(scheduler.ended, answer, re.MULTILINE):
        write_json(file, job := {"gone": time.time()} | job)
        if time.time() - job["gone"] > _LATENCY_SECONDS:
            return _failed(job_id, job, "was cancelled, or its node has died or does not share this folder")
    return "running"


def _exit_status(job: dict[str, Any]) -> str:
    file = _STORE.cluster_job(job["name"], "exit")
    return file.read_text().strip() if file.exists() else ""


def _failed(job_id: str, job: dict[str, Any], how: str) -> str:
    log = _STORE.cluster_job(job["name"], "log")
    lines = log.read_text(errors="replace").splitlines()[-_LOG_LINES_SHOWN:] if log.exists() else []
    print(*lines, f"The job {job_id} {how}. The same command carries on.", sep="\n", file=sys.stderr)
    return "failed"


def cancel_unfinished() -> None:
    """The executor's own cancelling misses the jobs whose status it is checking, and gives up after two seconds."""
    unfinished, pattern = defaultdict(list), _STORE.cluster_job("*", "json")
    for file in pattern.parent.glob(pattern.name):
        if (job := read_cache(file)) and not (_exit_status(job) or "gone" in job):
            unfinished[job["scheduler"]].append(file.stem)
    for file in pattern.parent.glob("*.env"):
        file.unlink(missing_ok=True)
    for kind, ids in unfinished.items():
        ask(SCHEDULERS[kind].cancel, *ids)


def main(words: list[str]) -> None:
    parser = ArgumentParser(add_help=False, allow_abbrev=False, prog="the profile's config.yaml")
    parser.add_argument("action", choices=["submit", "status"])
    parser.add_argument("--scheduler", choices=SCHEDULERS)
    parser.add_argument("--whole-node", action="store_true")
    parser.add_argument("--parallel-environment", default=Request.parallel_environment)
    arguments, further = parser.parse_known_args(words)
    try:
        print(submit(arguments, further) if arguments.action == "submit" else status(further[-1]))
    except Refusal as refusal:
        write_text(_STORE.refusal, str(refusal))
        sys.exit(str(refusal))


if __name__ == "__main__":
    main(sys.argv[1:])
