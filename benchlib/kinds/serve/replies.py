"""Reading a stream of server-sent events. Only an answer that the next turn needs is read on the clock."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from http import HTTPStatus
from itertools import pairwise
from typing import Any

from benchlib.core.settings import load_json
from benchlib.kinds.serve.prompt_files import Prompt
from benchlib.kinds.serve.prompts import Tokens


class Fate(StrEnum):
    COMPLETED = "completed"
    FAILED = "failed"
    REFUSED = "refused"
    CUT_OFF = "cut_off"


_FINISHES = {"abort": Fate.CUT_OFF, "error": Fate.FAILED, "content_filter": Fate.REFUSED}
# Tokens that come quicker than this, in so small a share of the request's time, were made before the first was sent.
_BURST_TPOT_MS, _BURST_SHARE = 0.5, 0.05
# A server's parser sends nothing for the tokens that frame reasoning or a call, such as `<tool_call>{"name": "`.
_MARKERS_OF_REASONING, _MARKERS_OF_A_CALL = 4, 24
# Some chat templates end the prompt with the opening tag, so that the reply has only the closing one.
REASONING = re.compile(r"^.*</think>|<think>.*", re.DOTALL)


@dataclass
class Exchange:
    """One request, and what came back. All times are on time.perf_counter."""

    prompt: Prompt
    asked_tokens: int
    body: bytes
    turn: int = 1
    tools: list[Any] | None = None
    # Its scheduled arrival, or else the moment at which it was sent, less the time that it took to connect.
    start: float = 0
    connecting_seconds: float = 0
    is_scheduled: bool = False
    reuses_connection: bool = False
    is_resent: bool = False
    status: int | None = None
    # What broke the connection.
    fault: str = ""
    times: list[float] = field(default_factory=list)
    pieces: list[bytes] = field(default_factory=list)


@dataclass
class Reply:
    exchange: Exchange
    fate: Fate = Fate.COMPLETED
    cause: str = ""
    # The text that arrived at each moment, with reasoning and tool calls. Events that came together are one chunk.
    chunks: dict[float, str] = field(default_factory=dict)
    # Without the reasoning.
    answer: str = ""
    reasoning: str = ""
    calls: int = 0
    finish_reason: str = ""
    finished: float = 0
    # Events without text after the first with text. Each may stand for a special token, such as the end of the text.
    silent_events: int = 0
    # What the server says that it did.
    claimed_tokens: int | None = None
    claimed_prompt_tokens: int | None = None
    claimed_reasoning_tokens: int | None = None
    cached_tokens: int | None = None
    # By the tokenizer.
    counted_tokens: int = 0
    first_chunk_tokens: int = 0
    prompt_tokens: int = 0
    tool_tokens: int = 0
    # Those of its prompt that the conversation's earlier turns have shown to the server.
    history_tokens: int = 0
    # Of the tokens that have no text: those of reasoning which the server keeps to itself,
    # and how many would fit into the stream's pauses.
    unseen_reasoning_tokens: int = 0
    pause_tokens: int = 0

    @property
    def tokens(self) -> int:
        return self.counted_tokens if self.claimed_tokens is None else self.claimed_tokens

    @property
    def marker_tokens(self) -> int:
        """The most that a parser may have swallowed before a pause could show them."""
        return _MARKERS_OF_REASONING * bool(self.reasoning) + _MARKERS_OF_A_CALL * self.calls

    @property
    def leading_tokens(self) -> int:
        """Those without text that were made before the first chunk."""
        if not (self.reasoning or self.calls):
            return self.unseen_reasoning_tokens
        known = 0 if self.reasoning else self.unseen_reasoning_tokens
        unplaced = self.tokens - self.counted_tokens - self.pause_tokens
        return max(min(unplaced, self.unseen_reasoning_tokens + self.marker_tokens), known)

    @property
    def last_token_at(self) -> float:
        """A last token that has no text shows only in the event that finishes the answer."""
        return max(self.chunks) if self.chunks and self.counted_tokens >= self.tokens else self.finished

    @property
    def latency_ms(self) -> float:
        return 1000 * (self.last_token_at - self.exchange.start)

    @property
    def ttft_ms(self) -> float | None:
        return 1000 * (min(self.chunks) - self.exchange.start) if self.chunks else None

    @property
    def tpot_ms(self) -> float | None:
        """All the tokens of the first chunk were made before it came, so none of them counts."""
        if len(self.chunks) < 2:
            return None
        later_tokens = max(self.tokens - self.leading_tokens - self.first_chunk_tokens, len(self.chunks) - 1)
        return 1000 * (self.last_token_at - min(self.chunks)) / later_tokens

    @property
    def was_held_back(self) -> bool:
        """Whether its tokens came all at once, in one chunk or in a burst of them."""
        if (pace := self.tpot_ms) is None:
            return bool(self.chunks) and self.tokens - self.unseen_reasoning_tokens > 1
        return pace < _BURST_TPOT_MS and 1000 * (self.last_token_at - min(self.chunks)) < _BURST_SHARE * self.latency_ms


def read_reply(exchange: Exchange, tokens: Tokens) -> Reply:
    reply = Reply(exchange)
    reply.fate, reply.cause = _loss(reply) or (Fate.COMPLETED, "")
    if reply.fate == Fate.COMPLETED:
        reply.counted_tokens = tokens.count("".join(reply.chunks.values()))
        reply.first_chunk_tokens = tokens.count(next(iter(reply.chunks.values()), ""))
        lengths = [tokens.count(message.get("content") or "") for message in exchange.prompt.messages]
        reply.prompt_tokens, reply.history_tokens = sum(lengths), sum(lengths[:-1]) if exchange.turn > 1 else 0
        reply.tool_tokens = tokens.count(json.dumps(exchange.tools)) if exchange.tools else 0
        if (textless := reply.tokens - reply.counted_tokens) > 0:
            unseen = (reply.claimed_reasoning_tokens or 0) - tokens.count(reply.reasoning)
            reply.unseen_reasoning_tokens = max(min(unseen, textless), 0)
            reply.pause_tokens = _pause_tokens(reply, tokens)
    return reply


def answer_of(exchange: Exchange) -> str | None:
    """As a chat program would send it back, without reasoning. A lost request has none."""
    reply = Reply(exchange)
    return None if _loss(reply) else REASONING.sub("", reply.answer)


def _pause_tokens(reply: Reply, tokens: Tokens) -> int:
    """A token without text still takes its time, so the stream pauses for as long as others take."""
    steps = [(later - earlier, tokens.count(reply.chunks[later])) for earlier, later in pairwise(reply.chunks)]
    paces = sorted(seconds / count for seconds, count in steps if count and 1000 * seconds / count >= _BURST_TPOT_MS)
    if not paces:
        return 0
    room = (reply.finished - min(reply.chunks)) / paces[len(paces) // 4]  # the longer ones may hold the pauses
    return max(round(room) - (reply.counted_tokens - reply.first_chunk_tokens), 0)


def _loss(reply: Reply) -> tuple[Fate, str] | None:
    """Fills the reply from its stream, and says why it is not a whole answer if it is not."""
    exchange = reply.exchange
    if exchange.status is None:
        return Fate.FAILED, exchange.fault
    if exchange.status != HTTPStatus.OK:
        is_refusal = (
            exchange.status < HTTPStatus.INTERNAL_SERVER_ERROR or exchange.status == HTTPStatus.SERVICE_UNAVAILABLE
        )
        return Fate.REFUSED if is_refusal else Fate.FAILED, f"HTTP {exchange.status} {_text(exchange.pieces)}".strip()
    events = list(_events(exchange))
    if not (events or exchange.fault):
        return Fate.FAILED, f"the reply is no stream of events: {_text(exchange.pieces) or 'it is empty'}"
    for moment, data in events:
        try:
            event = {} if data == b"[DONE]" else load_json(data)
            if event.get("error"):
                return Fate.FAILED, f"the stream holds an error: {_text([data])}"
            _take(event, moment, reply)
        except (ValueError, TypeError, AttributeError, LookupError):
            return Fate.FAILED, f"an event is not in OpenAI's form: {_text([data])}"
    if not reply.finish_reason:
        return Fate.CUT_OFF, "the stream ended without a finish_reason"
    if reply.finish_reason in _FINISHES:
        return _FINISHES[reply.finish_reason], f"its finish_reason is {reply.finish_reason}"
    return None


def _events(exchange: Exchange) -> Iterator[tuple[float, bytes]]:
    """Each with the moment at which its data was complete. One that no empty line ends was cut off, and is none."""
    unfinished, complete_at, lines = b"", 0.0, list[bytes]()
    for moment, piece in zip(exchange.times, exchange.pieces, strict=True):
        *whole, unfinished = (unfinished + piece).split(b"\n")
        for line in whole:
            if line.startswith(b"data:"):
                complete_at, lines = moment, [*lines, line.removeprefix(b"data:").strip()]
            elif not line.strip():
                yield from [(complete_at, b"\n".join(lines))] if any(lines) else []
                lines = []


def _take(event: dict[str, Any], moment: float, reply: Reply) -> None:
    for choice in event.get("choices") or ():
        delta = choice.get("delta") or {}
        reasoning = delta.get("reasoning_content") or delta.get("reasoning") or ""
        answer = delta.get("content") or delta.get("refusal") or choice.get("text") or ""
        for call in [*(call.get("function") for call in delta.get("tool_calls") or ()), delta.get("function_call")]:
            name, arguments = ((call or {}).get(part) or "" for part in ("name", "arguments"))
            answer, reply.calls = answer + name + arguments, reply.calls + bool(name)
        if text := reasoning + answer:
            reply.chunks[moment] = reply.chunks.get(moment, "") + text
            reply.answer += answer
            reply.reasoning += reasoning
        elif reply.chunks:
            reply.silent_events += 1
        if choice.get("finish_reason") and not reply.finish_reason:
            reply.finish_reason, reply.finished = str(choice["finish_reason"]), moment
    if usage := event.get("usage"):
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        # SGLang has long given it at the top level.
        thought = (usage.get("completion_tokens_details") or usage).get("reasoning_tokens")
        counts = [usage.get("completion_tokens"), usage.get("prompt_tokens"), thought, cached]
        reply.claimed_tokens, reply.claimed_prompt_tokens, reply.claimed_reasoning_tokens, reply.cached_tokens = (
            None if count is None else int(count) for count in counts
        )


def _text(pieces: list[bytes]) -> str:
    return " ".join(b"".join(pieces).decode(errors="replace").split())
