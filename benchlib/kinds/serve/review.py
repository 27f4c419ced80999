"""Mistakes in a serving spec that its schema cannot see."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from benchlib.core.contracts import Failure
from benchlib.core.options import HIGHEST
from benchlib.core.placeholders import environment, fill_words, names_among
from benchlib.core.settings import Settings
from benchlib.kinds import _argv
from benchlib.kinds.serve.options import BOUNDS, FRESH_WORDS, PORT
from benchlib.kinds.serve.prompt_files import read_prompts
from benchlib.store.inputs import locate

Problems = Iterator[tuple[str, str]]
_PATH = re.compile(r"^[./~]|\.json$")
# The measurement rests on these fields of a request.
_OUR_FIELDS = {
    "model": "set `model`",
    "prompt": "set `prompts`",
    "messages": "set `prompts`",
    "max_tokens": "set `output_tokens`",
    "max_completion_tokens": "set `output_tokens`",
    "ignore_eos": "set `ignore_eos` at the top level",
    "stream": "every answer is streamed",
    "n": "a request has one answer",
}


def problems(settings: Settings, folder: Path) -> Problems:
    if bool(settings["server"]) == bool(settings["url"]):
        yield "url", 'give either `server`, as in [vllm, serve, MODEL, --port, "{port}"], or the `url` of one that runs'
    yield from _of_server(settings, folder) if settings["server"] else _of_url(settings["url"])
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", settings["api_key_variable"] or "_"):
        yield "api_key_variable", "this is no variable's name in capitals; export the key as MY_KEY, and write that"
    # Any other name goes to Hugging Face, which a mistyped path must not.
    if _PATH.search(name := settings["tokenizer"] or "") and not os.path.exists(path := locate(name, folder)):
        yield "tokenizer", f"there is no file or folder {path}; write its path relative to the spec file"
    yield from _of_load(settings)
    yield from _of_prompts(settings, folder)
    for name in _OUR_FIELDS.keys() & (settings["extra_body"] or {}):
        yield "extra_body", f"extra_body cannot hold `{name}`; {_OUR_FIELDS[name]}"


def _of_server(settings: Settings, folder: Path) -> Problems:
    yield from (("server", mistake) for mistake in _argv.mistakes(settings["server"], settings, folder))
    texts = [*fill_words(settings["server"], settings), *environment(settings).values()]
    if PORT in settings:
        yield PORT, "benchlib chooses a free port; remove `port`, or give the `url` of a server that runs"
    elif PORT not in names_among(texts, {PORT: 0}):
        yield "server", 'the server is not told its port; add something like --port, "{port}"'


def _of_url(url: str | None) -> Problems:
    if not url:
        return
    try:
        parts = urlsplit(url)
        is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_address = False
    if not is_address:
        yield "url", "url is no HTTP address; write it like http://127.0.0.1:8000/v1"
    elif "@" in parts.netloc or parts.query:
        yield "url", "url is stored, so it can hold neither a password nor a query; for a key use `api_key_variable`"


def _of_load(settings: Settings) -> Problems:
    streams, slo = settings["concurrency"], settings["slo"]
    if streams and settings["rate"]:
        yield "rate", "the load is either a `concurrency` or a `rate`; remove one"
    elif streams and streams > settings["requests"]:
        yield "requests", f"{settings['requests']} requests cannot fill {streams} streams; send {4 * streams} or more"
    if settings["min_seconds"] and not settings["rate"]:
        yield "min_seconds", "`min_seconds` applies to a `rate`; at a `concurrency`, raise `requests`"
    if slo is not None and not slo.keys() & BOUNDS:
        yield "slo", f"slo has no bound; give it any of {', '.join(BOUNDS)}"
    elif settings["rate"] == HIGHEST and not slo:
        yield "rate", "the search needs a bound; add `slo: {ttft_ms: 2000, tpot_ms: 200}`"


def _of_prompts(settings: Settings, folder: Path) -> Problems:
    if settings["prompts"] and settings["prompt_tokens"]:
        yield "prompt_tokens", "the file's prompts have their own lengths; remove `prompt_tokens` or `prompts`"
    if not settings["prompts"] and settings["prompt_tokens"] < (least := settings["prefix_tokens"] + 2 * FRESH_WORDS):
        yield "prompt_tokens", f"a prompt needs room to differ after its prefix; make prompt_tokens {least} or more"
    if settings["repeat_prompts"] and not settings["prompts"]:
        yield "repeat_prompts", "only a file's `prompts` can be repeated; generated ones share `prefix_tokens`"
    if settings["quality"] and not settings["questions"]:
        yield "quality", "a target needs `questions`: a JSON Lines file with a `prompt` and an `answer` on each line"
    for name in filter(settings.get, ("prompts", "questions")):
        if not os.path.isfile(path := locate(settings[name], folder)):
            yield name, f"there is no file {path}; write its path relative to the spec file"
            continue
        try:
            read_prompts(path, settings["api"], with_answers=name == "questions")
        except Failure as failure:
            yield name, str(failure)
