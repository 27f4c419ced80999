"""Prompts, and the JSON Lines files that hold them."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from benchlib.core.contracts import Failure
from benchlib.core.settings import load_json

_EXAMPLE = 'write each line like {"prompt": "Name a colour."}'


@dataclass(frozen=True)
class Prompt:
    messages: list[dict[str, str]]
    # None stands for the spec's.
    output_tokens: int | None = None
    # Any of these is right.
    answers: tuple[str, ...] = ()

    @classmethod
    def of(cls, text: str) -> Self:
        return cls([{"role": "user", "content": text}])

    def after(self, opening: str) -> Self:
        first, *others = self.messages
        return replace(self, messages=[first | {"content": opening + first["content"]}, *others])


def read_prompts(path: Path, api: str, with_answers: bool = False) -> list[Prompt]:
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        number = error.object[: error.start].count(b"\n") + 1
        raise Failure(f"{path.name}:{number}: this is not UTF-8; save the file in that encoding") from None
    except OSError as error:
        raise Failure(f"{path.name}: {error.strerror}; make it readable") from None
    prompts = []
    for number, line in enumerate(lines, 1):
        try:
            prompts += [_prompt(load_json(line), api, with_answers)] if line.strip() else []
        except json.JSONDecodeError as error:
            raise Failure(f"{path.name}:{number}: this line is not JSON ({error.msg}); {_EXAMPLE}") from None
        except ValueError as error:
            raise Failure(f"{path.name}:{number}: {error}") from None
    if not prompts:
        raise Failure(f"{path.name}:1: it holds no prompt; {_EXAMPLE}")
    return prompts


def _prompt(written: Any, api: str, with_answers: bool) -> Prompt:
    if not isinstance(written, dict):
        raise ValueError(f"this line is not one object; {_EXAMPLE}")
    row = {key.strip().lower(): value for key, value in written.items() if value is not None}
    name = "output_tokens" if "output_tokens" in row else "max_tokens"
    length = row.get(name)
    if length is not None and not (type(length) in (int, float) and length >= 1 and length % 1 == 0):
        raise ValueError(f"`{name}` is {json.dumps(length)}; write a whole number above 0, without quotes")
    return Prompt(_messages(row, api), length and int(length), _answers(row.get("answer")) if with_answers else ())


def _messages(row: dict[str, Any], api: str) -> list[dict[str, str]]:
    if "messages" not in row:
        if not (isinstance(text := row.get("prompt"), str) and text.strip()):
            raise ValueError(f"this line has no text as its `prompt`; {_EXAMPLE}")
        return Prompt.of(text).messages
    if api != "chat":
        raise ValueError("`messages` need `api: chat`; set that, or write a `prompt`")
    messages = row["messages"]
    if not (messages and isinstance(messages, list) and all(map(_is_message, messages))):
        raise ValueError('`messages` must be a list like [{"role": "user", "content": "Name a colour."}]')
    return messages


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(value.get(key), str) for key in ("role", "content"))


def _answers(written: Any) -> tuple[str, ...]:
    answers = written if isinstance(written, list) else [written]
    if not (answers and all(isinstance(answer, str | int | float) and str(answer).strip() for answer in answers)):
        raise ValueError('this line has no `answer`; add one, or a list of right ones, as in "answer": "blue"')
    return tuple(map(str, answers))
