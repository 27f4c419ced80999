"""One serving trial, inside its own process."""

import math
import os
import random
import sys
from dataclasses import replace
from http import HTTPStatus
from statistics import median

from benchlib.core.clock import time
from benchlib.core.contracts import Failure, Invalid
from benchlib.core.options import HIGHEST
from benchlib.core.settings import Settings
from benchlib.core.tasks import Outcome, Status, Task
from benchlib.kinds.serve import checks, metrics
from benchlib.kinds.serve.client import Client, Load, TimedOut
from benchlib.kinds.serve.prompts import Prompt, Prompts, Tokens, read_prompts
from benchlib.kinds.serve.replies import Fate, Reply, read_reply
from benchlib.kinds.serve.subject import Server, running
from benchlib.measure.highest_rate import Probe, highest_rate
from benchlib.store.inputs import locate
from benchlib.store.secrets import Secrets

_STARTING = (None, HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE)
_MALFORMED = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
_POLL_SECONDS = 0.1
# Where the load is a rate, the warm-up and the questions have so many streams.
_UNTIMED_STREAMS = 4
# Latency that grows by this share of the time that passes shows a queue that would never stop growing.
_MOST_GROWTH = 0.05
# A server takes a request's latency to fill, and as long to drain.
_FEWEST_LATENCIES = 5
_BRIEF = "met arrivals too briefly to reach a steady load; raise `min_seconds` to ten times a request's latency"
_OFFERED = "had its throughput set by the `rate`; to compare latency, add `metric: {name: ttft_ms, better: lower}`"

Offered = tuple[Load, list[Reply]]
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
    """Its dealings with the server: the first answer, the warm-up, the timed load and the questions."""

    _client: Client

    def __init__(self, task: Task) -> None:
        self._task, self._settings, self._outcome = task, task.settings, Outcome()
        self._deadline = time.perf_counter() + task.settings["timeout"]
        variable = task.settings["api_key_variable"]
        self._key = os.environ.get(variable, "").strip() if variable else None
        if variable and not self._key:
            raise Failure(f"the variable {variable} holds no key; export it, or remove `api_key_variable`")
        self.secrets = Secrets.known(self._key or "", settings=task.settings)
        self._tokens = Tokens(task)
        self._prompts = Prompts(task, self._tokens)
        self._streams = task.settings["concurrency"] or _UNTIMED_STREAMS
        # The rivals of a round meet the same arrivals.
        self._random = random.Random(task.seed)

    def against(self, server: Server | None) -> Outcome:
        settings, outcome = self._settings, self._outcome

        def check() -> None:
            if server:
                server.check_alive()
            if time.perf_counter() > self._deadline:
                raise TimedOut(f"still running at the timeout of {settings['timeout']} s")

        self._client = Client(server.url if server else settings["url"], self._key, settings, check)
        try:
            self._await_answer(is_starting=bool(server))
            if server:
                outcome.metrics["startup_seconds"] = time.perf_counter() - server.started
                outcome.warnings += [_EXPOSED] if server.is_exposed() else []
            else:
                outcome.unmeasured |= dict.fromkeys(_UNSEEN, _ELSEWHERE)
            self._measure()
            check()
        except (Failure, Invalid, TimedOut) as fault:
            counts = {name: outcome.metrics[name] for name in _COUNTS if name in outcome.metrics}
            return replace(self._failed(fault, server), metrics=counts)
        return outcome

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

    def _await_answer(self, is_starting: bool) -> None:
        """A server may open its port, and say that it is healthy, before it has loaded its model."""
        allowed = self._settings["startup_timeout"]
        deadline, prompt = time.perf_counter() + allowed, replace(self._prompts.fresh(1)[0], output_tokens=1)
        late = f"the server gave no answer within the `startup_timeout` of {allowed:g} s"
        while (left := deadline - time.perf_counter()) > 0:
            try:
                _, (reply,) = self._in_streams([prompt], 1, patience=left)
            except TimedOut as error:
                raise (TimedOut(late) if time.perf_counter() > deadline else error) from None
            status = reply.exchange.status
            if reply.fate == Fate.COMPLETED:
                return
            if status in _MALFORMED and self._client.ignores_eos and not self._settings["ignore_eos"]:
                self._client.ignores_eos = False  # it is no part of OpenAI's protocol
            elif is_starting and status in _STARTING:
                time.sleep(_POLL_SECONDS)
            else:
                raise Failure(f"the first request to {self._client.url} was lost: {reply.cause}")
        raise TimedOut(late)

    def _measure(self) -> None:
        settings, outcome = self._settings, self._outcome
        warm_rate = self._warm_up()
        if settings["rate"] == HIGHEST:
            offered = self._search(warm_rate)
        elif settings["rate"]:
            offered = self._at_rate(settings["rate"])
            if _queue_grows(offered[1]):
                outcome.caveats.append("fell behind the arrivals, so its latencies would grow with more requests")
            elif not self._task.metric:
                outcome.caveats.append(_OFFERED)
        else:
            offered = self._in_streams(self._prompts.timed(settings["requests"]), self._streams)
        if offered:
            self._check(*offered)
            metrics.add_figures(*offered, settings, outcome)
            outcome.caveats += [_BRIEF] if settings["rate"] and _is_brief(*offered) else []
        if settings["questions"]:
            questions = read_prompts(locate(settings["questions"], self._task.folder), settings["api"], True)
            _, replies = self._in_streams(questions[: 2 if self._task.smoke else None], self._streams)
            checks.add_quality(replies, settings, outcome)

    def _warm_up(self) -> float:
        """Gives the requests that it got through in a second."""
        if not (count := self._settings["warmup"]):
            return 1
        load, replies = self._in_streams(self._prompts.fresh(count), self._streams)
        if not (whole := checks.completed(replies)):
            raise Failure(checks.losses(replies, "requests of the warm-up"))
        if len(whole) < count:
            self._outcome.warnings.append("the server lost some requests of the warm-up")
        return len(whole) / (load.end - load.start)

    def _search(self, warm_rate: float) -> Offered | None:
        def attempt(rate: float) -> Probe:
            load, replies = offered = self._at_rate(rate)
            keeps_up = not (checks.loses_too_many(replies, self._settings) or _queue_grows(replies))
            if not (holds := keeps_up and metrics.keeps_slo(replies, self._settings["slo"])):
                checks.check_client(load, replies)  # or the limit that is found would be the client's
            return Probe(holds, offered)

        found = highest_rate(attempt, warm_rate / 2)
        self._outcome.series["rates_tried"] = found.tried
        last: Offered = found.result
        if found.rate is None:
            self._check(*last)
            self._outcome.unmeasured |= dict.fromkeys(("highest_rate", "output_tokens_per_s"), found.why_not)
            return None
        self._outcome.metrics["highest_rate"] = found.rate
        return last

    def _check(self, load: Load, replies: list[Reply]) -> None:
        self._outcome.metrics |= metrics.request_counts(replies)
        checks.check_load(load, replies, self._settings, self._outcome)

    def _at_rate(self, rate: float) -> Offered:
        """Poisson arrivals, given their number, are uniform over their time. So the rate is exactly the one asked."""
        count = max(self._settings["requests"], math.ceil(rate * (self._settings["min_seconds"] or 0)))
        arrivals = sorted(self._random.uniform(0, count / rate) for _ in range(count))
        load = self._client.on_schedule(self._prompts.timed(count), arrivals)
        return self._read(replace(load, end=max(load.end, load.start + count / rate)))

    def _in_streams(self, prompts: list[Prompt], streams: int, patience: float | None = None) -> Offered:
        return self._read(self._client.in_streams(prompts, streams, patience))

    def _read(self, load: Load) -> Offered:
        return load, [read_reply(exchange, self._tokens) for exchange in load.exchanges]


def _is_brief(load: Load, replies: list[Reply]) -> bool:
    latency = median(reply.latency_ms for reply in checks.completed(replies)) / 1000
    return max(exchange.start for exchange in load.exchanges) - load.start < _FEWEST_LATENCIES * latency


def _queue_grows(replies: list[Reply]) -> bool:
    """The first quarter of the requests meets an empty server, so the last is set against the second."""
    whole = checks.completed(replies)
    if not (quarter := len(whole) // 4):
        return False
    earlier, later = whole[quarter : 2 * quarter], whole[-quarter:]
    growth = median(reply.latency_ms for reply in later) - median(reply.latency_ms for reply in earlier)
    passed = median(reply.exchange.start for reply in later) - median(reply.exchange.start for reply in earlier)
    return growth / 1000 > _MOST_GROWTH * passed
