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
from benchlib.kinds.serve.prompt_files import Prompt, read_prompts
from benchlib.kinds.serve.prompts import Prompts, Tokens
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
_FULL_ENOUGH = 0.95
_BRIEF = "met arrivals too briefly to reach a steady load; raise `min_seconds` to ten times a request's latency"
_LOST_EARLY = "the server lost some requests of the warm-up"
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
    turns = min(settings["conversation_turns"], 2)
    small = {
        "concurrency": streams,
        "conversation_turns": turns,
        "requests": 2 * turns,
        "warmup": 0,
        "min_seconds": None,
    }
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
        self._turns: int = task.settings["conversation_turns"]
        # The highest rate that the server has met, and how long a conversation of the warm-up took.
        self._warm_at = self._conversation_seconds = 0.0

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
        whole = replace(self._prompts.fresh(1)[0], follow_ups=())
        deadline, prompt = time.perf_counter() + allowed, replace(whole, output_tokens=1)
        late = f"the server gave no answer within the `startup_timeout` of {allowed:g} s"
        while (left := deadline - time.perf_counter()) > 0:
            try:
                _, (reply,) = self._in_streams([prompt], 1, patience=left)
            except TimedOut as error:
                raise (TimedOut(late) if time.perf_counter() > deadline else error) from None
            status = reply.exchange.status
            if reply.fate == Fate.COMPLETED:
                return
            if status in _MALFORMED and self._client.adapt(reply.cause):
                continue
            if status in _MALFORMED and prompt is not whole:
                prompt = whole  # OpenAI refuses a limit that leaves a model no room to reason
            elif is_starting and status in _STARTING:
                time.sleep(_POLL_SECONDS)
            else:
                raise Failure(f"the first request to {self._client.url} was lost: {reply.cause}")
        raise TimedOut(late)

    def _measure(self) -> None:
        settings, outcome = self._settings, self._outcome
        if "temperature" in self._client.refused:
            outcome.caveats.append("refused a temperature of 0, and sampled with its own")
        if left_out := self._prompts.left_out:
            lack = f"fewer than {self._turns} turns" if self._turns > 1 else "no prompt"
            outcome.warnings.append(f"{left_out:,} of the file's conversations have {lack}, and were left out")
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
            wave = self._streams * self._turns
            if settings["requests"] < _FULL_ENOUGH * (full := math.ceil(settings["requests"] / wave) * wave):
                outcome.caveats.append(
                    f"left streams idle in its last wave, which lowers throughput; send {full} `requests`"
                )
        if offered:
            self._check(*offered)
            metrics.add_figures(*offered, settings, outcome)
            outcome.caveats += [_BRIEF] if settings["rate"] and _is_brief(*offered) else []
        if settings["questions"]:
            questions, _ = read_prompts(locate(settings["questions"], self._task.folder), settings["api"], 1, True)
            _, replies = self._in_streams(questions[: 2 if self._task.smoke else None], self._streams)
            checks.add_quality(replies, settings, outcome)

    def _warm_up(self) -> float:
        """Gives the requests that it got through in a second."""
        count, rate = self._settings["warmup"], self._settings["rate"]
        if count == 0 or (count and rate not in (None, HIGHEST)):
            return 1
        load, replies = self._in_streams(self._prompts.fresh(count or self._streams * self._turns), self._streams)
        self._check_warm_up(replies)
        self._conversation_seconds = _conversation_seconds(replies)
        return len(checks.completed(replies)) / (load.end - load.start)

    def _warm_up_at(self, rate: float, timed: int) -> None:
        """Every trial's compile caches are empty, and a server compiles for each size of batch that it meets."""
        if (count := self._settings["warmup"]) is None:
            count = min(math.ceil(_FEWEST_LATENCIES * self._conversation_seconds * rate), timed)
            count *= count > self._streams * self._turns  # or the streams have loaded it more
        if count and rate > self._warm_at:
            # Their number depends on the server, so they must not draw on the rivals' common arrivals.
            self._warm_at, (_, replies) = rate, self._arriving(self._prompts.fresh(count), rate, random.Random())
            if self._settings["rate"] != HIGHEST:  # a search overloads it on purpose
                self._check_warm_up(replies)

    def _check_warm_up(self, replies: list[Reply]) -> None:
        if not (whole := checks.completed(replies)):
            raise Failure(checks.losses(replies, "requests of the warm-up"))
        if len(whole) < len(replies) and _LOST_EARLY not in self._outcome.warnings:
            self._outcome.warnings.append(_LOST_EARLY)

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
        count = max(self._settings["requests"], math.ceil(rate * (self._settings["min_seconds"] or 0)))
        self._warm_up_at(rate, count)
        return self._arriving(self._prompts.timed(count), rate, self._random)

    def _arriving(self, prompts: list[Prompt], rate: float, chance: random.Random) -> Offered:
        """Poisson arrivals, given their number, are uniform over their time. So the rate is exactly the one asked."""
        seconds = len(prompts) * self._turns / rate
        load = self._client.on_schedule(prompts, sorted(chance.uniform(0, seconds) for _ in prompts))
        return self._read(replace(load, end=max(load.end, load.start + seconds)))

    def _in_streams(self, prompts: list[Prompt], streams: int, patience: float | None = None) -> Offered:
        return self._read(self._client.in_streams(prompts, streams, patience))

    def _read(self, load: Load) -> Offered:
        return load, [read_reply(exchange, self._tokens) for exchange in load.exchanges]


def _is_brief(load: Load, replies: list[Reply]) -> bool:
    last_arrival = max(exchange.start for exchange in load.exchanges if exchange.is_scheduled)
    return last_arrival - load.start < _FEWEST_LATENCIES * _conversation_seconds(replies)


def _conversation_seconds(replies: list[Reply]) -> float:
    turns = checks.by_turn(checks.completed(replies)).values()
    return sum(median(reply.latency_ms for reply in turn) for turn in turns) / 1000


def _queue_grows(replies: list[Reply]) -> bool:
    """The first quarter of the requests meets an empty server, so the last is set against the second."""
    whole = checks.completed(replies)
    if not (quarter := len(whole) // 4):
        return False
    earlier, later = whole[quarter : 2 * quarter], whole[-quarter:]
    growth = median(reply.latency_ms for reply in later) - median(reply.latency_ms for reply in earlier)
    passed = median(reply.exchange.start for reply in later) - median(reply.exchange.start for reply in earlier)
    return growth / 1000 > _MOST_GROWTH * passed
