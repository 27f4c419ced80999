"""The files that hold a user's own prompts: JSON Lines or one JSON list, in OpenAI's, ShareGPT's or Alpaca's form."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from benchlib.core.contracts import Failure
from benchlib.core.settings import TOO_DEEP, is_too_deep

Message = dict[str, Any]

_EXAMPLE = 'write each line like {"prompt": "Name a colour."}'
_BETWEEN_ENTRIES = re.compile(r"[\s,\ufeff]*")
# ShareGPT's names for the speakers. The server answers in place of all models and their tools.
_ANSWERING = ("gpt", "chatgpt", "bing", "bard", "assistant", "model", "bot", "function_call", "observation", "tool")
_ROLES = {"human": "user", "user": "user", "system": "system"} | dict.fromkeys(_ANSWERING, "assistant")


@dataclass(frozen=True)
class Prompt:
    messages: list[Message]
    # None stands for the spec's.
    output_tokens: int | None = None
    # Any of these is right.
    answers: tuple[str, ...] = ()
    # What the user says after each answer.
    follow_ups: tuple[str, ...] = ()
    tools: list[Any] | None = None

    @classmethod
    def of(cls, text: str) -> Self:
        return cls([_said("user", text)])

    def after(self, opening: str) -> Self:
        first, *others = self.messages
        return replace(self, messages=[first | {"content": opening + (first.get("content") or "")}, *others])

    def continued(self, answer: str) -> Self:
        """The conversation's next request."""
        messages = [*self.messages, _said("assistant", answer), _said("user", self.follow_ups[0])]
        return replace(self, messages=messages, follow_ups=self.follow_ups[1:])


def _said(role: str, text: str) -> Message:
    return {"role": role, "content": text}


def read_prompts(path: Path, api: str, turns: int = 1, with_answers: bool = False) -> tuple[list[Prompt], int]:
    """Those that have so many turns, cut to that length, and the number of the others."""
    try:
        state = path.stat()
        return _read(path, (state.st_mtime_ns, state.st_size), api, turns, with_answers)
    except UnicodeDecodeError as error:
        number = error.object[: error.start].count(b"\n") + 1
        raise Failure(f"{path.name}:{number}: this is not UTF-8; save the file in that encoding") from None
    except OSError as error:
        raise Failure(f"{path.name}: {error.strerror}; make it readable") from None


@lru_cache(2)  # each configuration is reviewed, and ShareGPT has hundreds of megabytes
def _read(path: Path, _state: object, api: str, turns: int, with_answers: bool) -> tuple[list[Prompt], int]:
    prompts = []
    for line, entry in _entries(path):
        try:
            prompts.append(_prompt(entry, api, turns, with_answers))
        except ValueError as error:
            raise Failure(f"{path.name}:{line}: {error}") from None
    if not any(prompts):
        lack = f"no conversation in it has {turns} turns; lower `conversation_turns`, or give ShareGPT's form"
        raise Failure(f"{path.name}:1: {lack if prompts and turns > 1 else f'it holds no prompt; {_EXAMPLE}'}")
    return list(filter(None, prompts)), prompts.count(None)


def _entries(path: Path) -> Iterator[tuple[int, Any]]:
    """Each with the line on which it begins, which json.loads would not tell."""
    text, decoder = path.read_text("utf-8-sig").rstrip(), json.JSONDecoder()
    is_list = text.lstrip().startswith("[")
    at, begun, line = text.index("[") + 1 if is_list else 0, 0, 1
    while gap := _BETWEEN_ENTRIES.match(text, at):
        line, begun = line + text.count("\n", begun, gap.end()), gap.end()
        if text[begun : begun + 2] == "]" * is_list:
            return
        try:
            entry, at = decoder.raw_decode(text, begun)
        except RecursionError:
            raise Failure(f"{path.name}:{line}: {TOO_DEEP}; {_EXAMPLE}") from None
        except ValueError as error:
            place, why = getattr(error, "lineno", line) if is_list else line, getattr(error, "msg", error)
            fix = "mend the list, which must end with the file" if is_list else _EXAMPLE
            raise Failure(f"{path.name}:{place}: this line is not JSON ({why}); {fix}") from None
        if is_too_deep(entry):
            raise Failure(f"{path.name}:{line}: {TOO_DEEP}; {_EXAMPLE}")
        yield line, entry


def _fields(written: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in written.items() if value is not None}


def _prompt(written: Any, api: str, turns: int, with_answers: bool) -> Prompt | None:
    if not isinstance(written, dict):
        raise ValueError(f"this line is not one object; {_EXAMPLE}")
    row = _fields(written)
    name = "output_tokens" if "output_tokens" in row else "max_tokens"
    length = row.get(name)
    if length is not None and not (type(length) in (int, float) and length >= 1 and length % 1 == 0):
        raise ValueError(f"`{name}` is {json.dumps(length)}; write a whole number above 0, without quotes")
    answers = _answers(row.get("answer")) if with_answers else ()
    messages, follow_ups = _messages(row, api), list[str]()
    if turns > 1 or "messages" not in row:
        # The server's own answers take the place of the file's.
        asked = [
            at for at, message in enumerate(messages) if message["role"] == "user" and _is_text(message["content"])
        ]
        if len(asked) < turns:
            return None
        first, follow_ups = messages[asked[0]], [messages[at]["content"] for at in asked[1:turns]]
        messages = [*(message for message in messages[: asked[0]] if message["role"] in ("system", "developer")), first]
    if api != "chat":
        messages = [_said("user", "\n\n".join(message["content"] for message in messages))]
    tools = row.get("tools") if api == "chat" else None
    if tools and not isinstance(tools, list):
        raise ValueError("`tools` must be a list as in OpenAI's requests; write it without quotes, or remove it")
    return Prompt(messages, length and int(length), answers, tuple(follow_ups), tools or None)


def _messages(row: dict[str, Any], api: str) -> list[Message]:
    if "messages" in row:
        if api != "chat":
            raise ValueError("`messages` need `api: chat`; set that, or write a `prompt`")
        messages = row["messages"]
        if not (messages and isinstance(messages, list) and all(map(_is_message, messages))):
            raise ValueError('`messages` must be a list like [{"role": "user", "content": "Name a colour."}]')
        return messages
    system = [_said("system", row["system"])] if _is_text(row.get("system")) else []
    if _is_text(row.get("prompt")):
        return [*system, _said("user", row["prompt"])]
    if (talk := row.get("conversations", row.get("conversation"))) is not None:
        return system + [_shared(entry) for entry in (talk if isinstance(talk, list) else [None])]
    if _is_text(row.get("instruction")):
        parts = (str(row.get(name, "")) for name in ("instruction", "input"))
        return [*system, _said("user", "\n\n".join(filter(str.strip, parts)))]
    raise ValueError(f"this line has no text as its `prompt`, `instruction` or `conversations`; {_EXAMPLE}")


def _shared(written: Any) -> Message:
    entry = _fields(written) if isinstance(written, dict) else {}
    speaker, text = entry.get("from", entry.get("role")), entry.get("value", entry.get("content"))
    if not (isinstance(speaker, str) and isinstance(text, str)):
        raise ValueError('`conversations` must be a list like [{"from": "human", "value": "Name a colour."}]')
    if not (role := _ROLES.get(speaker.strip().lower())):
        raise ValueError(f"{json.dumps(speaker[:40])} is no known speaker; write human, gpt or system")
    return _said(role, text)


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _is_message(value: Any) -> bool:
    if not (isinstance(value, dict) and isinstance(value.get("role"), str)):
        return False
    is_call = value["role"] == "assistant" and bool(value.get("tool_calls")) and value.get("content") is None
    return is_call or isinstance(value.get("content"), str)


def _answers(written: Any) -> tuple[str, ...]:
    answers = written if isinstance(written, list) else [written]
    if not (answers and all(isinstance(answer, str | int | float) and str(answer).strip() for answer in answers)):
        raise ValueError('this line has no `answer`; add one, or a list of right ones, as in "answer": "blue"')
    return tuple(map(str, answers))
