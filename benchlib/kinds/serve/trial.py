"""One serving trial, inside its own process."""

import os
import sys
from dataclasses import replace

from benchlib.core.clock import time
from benchlib.core.contracts import Failure, Invalid
from benchlib.core.settings import Settings
from benchlib.core.tasks import Outcome, Status, Task
from benchlib.kinds.serve.client import Client, TimedOut
from benchlib.kinds.serve.prompts import Prompts
from benchlib.kinds.serve.replies import Fate
from benchlib.kinds.serve.server import Server, running
from benchlib.kinds.serve.session import Session
from benchlib.kinds.serve.tokenizer import Tokens
from benchlib.store.secrets import Secrets

_STATUSES: dict[type[Exception], Status] = {Failure: "error", Invalid: "invalid", TimedOut: "timeout"}
_COUNTS = [f"requests_{fate}" for fate in Fate]
# A record's reason holds 400 characters, and the end of the log must fit.
_LONGEST_CAUSE, _LONGEST_REASON = 230, 390
# A server's streams break a moment before its process has ended.
_DYING_SECONDS = 0.5
_ELSEWHERE = "the server at `url` was running before the trial, and perhaps on another machine"
_UNSEEN = ("startup_seconds", "joules_per_million_tokens", "cpu_watts", "gpu_watts")
_EXPOSED = "the server listened on more than the loopback address; add something like --host, 127.0.0.1"


def measure(task: Task) -> Outcome:
    task = replace(task, settings=task.settings | _shrunk(task.settings)) if task.smoke else task
    trial = _Trial(task)
    if task.settings["url"]:
        return trial.against(None)
    with running(task) as server:
        outcome = trial.against(server)
        sys.stderr.write(f"--- the server's log\n{trial.secrets.masked(server.log_end())}")
    return outcome


def _shrunk(settings: Settings) -> Settings:
    streams = settings["concurrency"] and min(settings["concurrency"], 2)
    small = {"concurrency": streams, "requests": 2, "warmup": 0, "min_seconds": None}
    return small | {"output_tokens": min(settings["output_tokens"], 8), "rate": settings["rate"] and 10}


class _Trial:
    def __init__(self, task: Task) -> None:
        self._task, self._deadline = task, time.perf_counter() + task.settings["timeout"]
        variable = task.settings["api_key_variable"]
        self._key = os.environ.get(variable, "").strip() if variable else None
        if variable and not self._key:
            raise Failure(f"the variable {variable} holds no key; export it, or remove `api_key_variable`")
        self.secrets = Secrets.known(self._key or "", settings=task.settings)
        self._tokens = Tokens(task)
        self._prompts = Prompts(task, self._tokens)

    def against(self, server: Server | None) -> Outcome:
        outcome = Outcome()
        try:
            self._measure(server, outcome)
        except (Failure, Invalid, TimedOut) as fault:
            counts = {name: outcome.metrics[name] for name in _COUNTS if name in outcome.metrics}
            return replace(self._failed(fault, server), metrics=counts)
        return outcome

    def _measure(self, server: Server | None, outcome: Outcome) -> None:
        settings = self._task.settings

        def check() -> None:
            if server:
                server.check_alive()
            if time.perf_counter() > self._deadline:
                raise TimedOut(f"still running at the timeout of {settings['timeout']} s")

        client = Client(server.url if server else settings["url"], self._key, settings, check)
        session = Session(self._task, client, self._tokens, self._prompts, outcome)
        session.await_answer(is_starting=bool(server))
        if server:
            outcome.metrics["startup_seconds"] = time.perf_counter() - server.started
            outcome.warnings += [_EXPOSED] if server.is_exposed() else []
        else:
            outcome.unmeasured |= dict.fromkeys(_UNSEEN, _ELSEWHERE)
        session.measure()
        check()

    def _failed(self, fault: Exception, server: Server | None) -> Outcome:
        try:
            if server:
                server.check_alive(_DYING_SECONDS)
        except Failure as death:
            fault = death
        status, cause = _STATUSES[type(fault)], self.secrets.masked(str(fault))
        if not server or status == "invalid":
            return Outcome(status, cause)
        log = " ".join(self.secrets.masked(server.log_end()).split())
        reason = f"{cause[:_LONGEST_CAUSE]}; its log {'ends: ' if log else 'is empty'}"
        room = _LONGEST_REASON - len(reason)
        return Outcome(status, reason + (log if len(log) <= room else f"…{log[-room:]}"))
