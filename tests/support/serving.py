"""Serving trials against known_server.py."""

import json
import socket
import subprocess
from contextlib import contextmanager

import known_server
import psutil

from benchlib.core.tasks import Task
from benchlib.kinds.serve.trial import measure
from benchlib.spec.load import load_specs

SMALL = {"kind": "serve", "model": "known", "tokenizer": "tokenizer.json", "output_tokens": 12, "requests": 8}


def write_spec(project, *flags, **settings):
    project.write("tokenizer.json", known_server.tokenizer_json())
    server = {} if "url" in settings else {"server": known_server.command("--stamps", "stamps.jsonl", *flags)}
    spec = SMALL | server | settings
    return project.write(
        "spec.yaml", json.dumps({name: value for name, value in spec.items() if value is not None}, indent=1)
    )


def settings_of(project, *flags, **settings):
    (spec,) = load_specs([write_spec(project, *flags, **settings)])
    return spec.configurations[0].settings


def trial(project, *flags, **settings):
    """Its outcome, measured in this process."""
    return measure(Task("serve", settings_of(project, *flags, **settings), str(project.folder)))


def measured(*arguments, **settings):
    outcome = trial(*arguments, **settings)
    assert outcome.status == "ok", outcome.reason
    return outcome


def stamps(project):
    return known_server.stamps_in(project.folder / "stamps.jsonl")


def write_lines(project, name, *rows):
    project.write(name, "".join(f"{json.dumps(row)}\n" for row in rows))
    return name


@contextmanager
def running(*flags):
    """The address of a server that no trial has started."""
    command = [word.replace("{port}", "0") for word in known_server.command(*flags)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


def assert_nothing_is_left(families):
    for family in families:
        alive = [pid for pid in family["pids"] if psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie"]
        assert alive == []
        for port in family["ports"]:
            socket.create_server(("127.0.0.1", port)).close()
