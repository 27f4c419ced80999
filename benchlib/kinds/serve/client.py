"""Offering load. On the clock the client only notes each piece of a stream with its time; replies.py reads them."""

import asyncio
import gc
import json
import resource
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import fmean
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from benchlib.core.clock import time
from benchlib.core.settings import Settings, revived, without
from benchlib.kinds.serve.prompt_files import Prompt
from benchlib.kinds.serve.replies import Exchange, answer_of

_PATHS = {"chat": "/chat/completions", "completions": "/completions"}
# Fields that a server may refuse, with the word that shows it. Some quote the whole request, so the order counts.
_OBJECTIONS = {
    "ignore_eos": "ignore_eos",
    "max_tokens": "max_completion_tokens",
    "stream_options": "stream_options",
    "temperature": "temperature",
}
_JSON_WEB_TOKEN = "eyJ"
_BEAT_SECONDS = 0.02
_BEATS_TO_A_LOOK = 10
# The event loop rounds each wait up to a whole millisecond.
_TICK_SECONDS = 0.001


class TimedOut(Exception):
    """The server, or the trial, took longer than the spec allows."""


@dataclass
class Load:
    exchanges: list[Exchange]
    start: float
    end: float
    # By how much the client was late, on average, to send a request or to read a chunk.
    lag_seconds: float
    cpu_seconds: float


class Client:
    def __init__(self, url: str, key: str | None, settings: Settings, check: Callable[[], None]) -> None:
        """`check` is called now and then, and raises if there is no point in waiting on."""
        parts = urlsplit(url)
        path = parts.path.rstrip("/").removesuffix(_PATHS["chat"]).removesuffix(_PATHS["completions"])
        self.url = parts._replace(path=(path or "/v1") + _PATHS[settings["api"]]).geturl()
        # The fields that the server has refused, and that the spec does not insist on.
        self.refused: set[str] = set()
        self._settings, self._check = settings, check
        # A compressor would hold chunks back.
        self._headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
        if key:  # Azure, which alone has a query, takes only Entra's tokens as bearers
            is_bearer = not parts.query or key.startswith(_JSON_WEB_TOKEN)
            self._headers |= {"Authorization": f"Bearer {key}"} if is_bearer else {"api-key": key}
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def adapt(self, complaint: str) -> bool:
        """Give up a field to which the server objects. Says whether there was one."""
        insisted = {*(self._settings["extra_body"] or {}), *["ignore_eos"] * bool(self._settings["ignore_eos"])}
        spare = [name for name in _OBJECTIONS if name not in self.refused | insisted]
        # Not every server says what is wrong, and `ignore_eos` is no part of OpenAI's protocol.
        suspects = [name for name in spare if _OBJECTIONS[name] in complaint] or list({"ignore_eos"} & set(spare))
        self.refused.update(suspects[:1])
        return bool(suspects)

    def in_streams(self, prompts: Sequence[Prompt], streams: int, patience: float | None = None) -> Load:
        """Each stream sends its next request when it has its answer."""
        conversations = [[self._exchange(prompt)] for prompt in prompts]
        waiting = iter(conversations)

        async def stream(offering: _Offering) -> None:
            for conversation in waiting:
                await self._converse(conversation, offering)

        async def offer(offering: _Offering) -> None:
            async with asyncio.TaskGroup() as group:
                for _ in range(streams):
                    group.create_task(stream(offering))
                    await asyncio.sleep(0)  # the first can send while the last are yet to connect

        return self._load(conversations, offer, patience)

    def on_schedule(self, prompts: Sequence[Prompt], arrivals: Sequence[float]) -> Load:
        """Each conversation begins at its arrival, in seconds from now, however many are still open."""
        conversations = [[self._exchange(prompt)] for prompt in prompts]

        async def offer(offering: _Offering) -> None:
            async with asyncio.TaskGroup() as group:
                for conversation, arrival in zip(conversations, arrivals, strict=True):
                    (exchange,) = conversation
                    exchange.start, exchange.is_scheduled = offering.start + arrival, True
                    while (left := exchange.start - time.perf_counter()) > 0:
                        await asyncio.sleep(max(left - 2 * _TICK_SECONDS, 0))
                    group.create_task(self._converse(conversation, offering))

        return self._load(conversations, offer, None)

    async def _converse(self, conversation: list[Exchange], offering: "_Offering") -> None:
        """Sends its one exchange, and adds those of its later turns."""
        await offering.send(conversation[0])
        while (last := conversation[-1]).prompt.follow_ups:
            answer = answer_of(last)
            conversation.append(following := self._exchange(last.prompt.continued(answer or ""), last.turn + 1))
            if answer is None:
                following.fault = "an earlier turn of its conversation was lost"
            else:
                await offering.send(following)

    def _exchange(self, prompt: Prompt, turn: int = 1) -> Exchange:
        settings = self._settings
        tokens = prompt.output_tokens or settings["output_tokens"]
        limit = "max_completion_tokens" if "max_tokens" in self.refused else "max_tokens"
        body = {"model": settings["model"], limit: tokens, "temperature": 0, "tools": prompt.tools}
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        body |= (
            {"messages": prompt.messages} if settings["api"] == "chat" else {"prompt": prompt.messages[0]["content"]}
        )
        body |= {"ignore_eos": True} if settings["ignore_eos"] is not False and not prompt.answers else {}
        body = without(body, *self.refused) | revived(settings["extra_body"] or {})
        sent = {name: value for name, value in body.items() if value is not None}
        return Exchange(prompt, tokens, json.dumps(sent).encode(), turn, sent.get("tools"))

    def _load(
        self,
        conversations: list[list[Exchange]],
        offer: Callable[["_Offering"], Coroutine[Any, Any, None]],
        patience: float | None,
    ) -> Load:
        self._check()

        async def run() -> Load:
            trace = aiohttp.TraceConfig()
            trace.on_connection_create_end.append(_note_connection)
            trace.on_connection_reuseconn.append(_note_reuse)
            trace.on_request_chunk_sent.append(_note_sending)
            async with aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                headers=self._headers,
                timeout=aiohttp.ClientTimeout(),
                cookie_jar=aiohttp.DummyCookieJar(),
                trace_configs=[trace],
            ) as session:
                worked = time.thread_time()
                offering = _Offering(session, self.url, patience or self._settings["silence_timeout"], self._check)
                await offering.watch(offer(offering))
                end, exchanges = time.perf_counter(), list(chain.from_iterable(conversations))
                return Load(exchanges, offering.start, end, offering.lag(), time.thread_time() - worked)

        gc.freeze()  # a collection that walked all earlier objects would stall every stream
        try:
            return asyncio.run(run())
        finally:
            gc.unfreeze()


async def _note_connection(_: object, context: SimpleNamespace, __: object) -> None:
    exchange = context.trace_request_ctx["exchange"]
    exchange.connecting_seconds = time.perf_counter() - exchange.start


async def _note_reuse(_: object, context: SimpleNamespace, __: object) -> None:
    context.trace_request_ctx["exchange"].reuses_connection = True


async def _note_sending(_: object, context: SimpleNamespace, __: object) -> None:
    """A request's wait for the client's other streams is not the server's doing, but a wait to be let in is."""
    exchange = context.trace_request_ctx["exchange"]
    if not (exchange.is_scheduled or exchange.is_resent):
        exchange.start = time.perf_counter() - exchange.connecting_seconds


class _Offering:
    """The requests of one load, and a heartbeat that shows whether the client keeps up with them."""

    def __init__(self, session: aiohttp.ClientSession, url: str, patience: float, check: Callable[[], None]) -> None:
        self._session, self._url, self._patience, self._check = session, url, patience, check
        self.start = self._heard = self._beaten = time.perf_counter()
        self._open = 0
        self._late_beats: list[float] = []
        self._late_sends: list[float] = []

    async def send(self, exchange: Exchange) -> None:
        now = time.perf_counter()
        if exchange.is_scheduled:
            self._late_sends.append(now - exchange.start)
        else:
            exchange.start = now
        self._heard, self._open = self._heard if self._open else now, self._open + 1
        await self._attempt(exchange)
        # A server may close a connection that it seemed to keep. llama.cpp does so after each answer.
        while exchange.status is None and exchange.reuses_connection:
            exchange.fault, exchange.reuses_connection, exchange.is_resent = "", False, True
            await self._attempt(exchange)
        self._heard, self._open = time.perf_counter(), self._open - 1

    async def _attempt(self, exchange: Exchange) -> None:
        try:
            # A redirect could lead the key to another host.
            async with self._session.post(
                self._url, data=exchange.body, allow_redirects=False, trace_request_ctx={"exchange": exchange}
            ) as response:
                exchange.status = response.status
                while piece := await response.content.readany():
                    exchange.times.append(now := time.perf_counter())
                    exchange.pieces.append(piece)
                    if b"data:" in piece:  # comments that keep a connection alive are no sign of work
                        self._heard = now
        except (aiohttp.ClientError, OSError) as error:
            exchange.fault = str(error) or type(error).__name__

    async def watch(self, sending: Awaitable[None]) -> None:
        tasks = [asyncio.ensure_future(sending), asyncio.ensure_future(self._beat())]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        self._note_beat()  # a stall may have lasted to the end
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        for task in done:
            task.result()

    async def _beat(self) -> None:
        while True:
            for _ in range(_BEATS_TO_A_LOOK):
                await asyncio.sleep(_BEAT_SECONDS)
                self._note_beat()
            self._check()
            if self._open and time.perf_counter() - self._heard > self._patience:
                raise TimedOut(
                    f"the server sent nothing for {self._patience:.3g} s, with {self._open} of its requests open; "
                    "if it is only slow, raise `silence_timeout`"
                )

    def _note_beat(self) -> None:
        last, self._beaten = self._beaten, time.perf_counter()
        self._late_beats.append(max(self._beaten - last - _BEAT_SECONDS - _TICK_SECONDS, 0))

    def lag(self) -> float:
        """A stall delays what arrives during it by half its length, and a longer one meets more arrivals."""
        waited = sum(late * (_BEAT_SECONDS + late / 2) for late in self._late_beats)
        return max(waited / (time.perf_counter() - self.start), fmean(self._late_sends or [0]))
