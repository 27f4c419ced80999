"""kind: serve. Throughput and latency of a server that streams a language model's answers."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar
from urllib.parse import urlsplit

from benchlib import devices
from benchlib.components import command_line
from benchlib.components.interpreters import find_program
from benchlib.core.contracts import Failure, Metric, Needs, WorkerKind
from benchlib.core.options import (
    COMMON_OPTIONS,
    FLAG,
    FRACTION,
    HIGHEST,
    NOT_NEGATIVE,
    POSITIVE,
    RATE,
    SHARE,
    TEXT,
    Option,
    choice,
    list_of,
    whole,
)
from benchlib.core.settings import Settings, environment, fill_words, names_among, names_in, texts_in
from benchlib.core.tasks import Launcher, Outcome, Task
from benchlib.core.threads import shell_threads
from benchlib.kinds.serve.prompt_files import read_prompts
from benchlib.kinds.serve.prompts import FRESH_WORDS
from benchlib.store.inputs import locate

# The placeholder that the trial fills, and no spec.
PORT = "port"
BOUNDS = ("ttft_ms", "tpot_ms", "latency_ms")

_SLO = {
    "type": "object",
    "properties": dict.fromkeys(BOUNDS, POSITIVE) | {"share": SHARE},
    "additionalProperties": False,
}
_API = choice("chat", "completions", chatcompletions="chat", completion="completions")

_OPTIONS = {
    "server": Option(list_of(TEXT, at_least=1), "The program that serves, and its arguments, with {port} among them."),
    "url": Option(TEXT, "In place of `server`: one that is running, such as http://127.0.0.1:8000/v1."),
    "api_key_variable": Option(TEXT, "The name of the environment variable that holds the server's key."),
    "api": Option(_API, "Which of OpenAI's streaming protocols to speak.", "chat"),
    "model": Option(TEXT, "The name by which the server knows its model.", required=True),
    "tokenizer": Option(TEXT, "A Hugging Face repository, a folder or a tokenizer.json. Default: `model`."),
    "concurrency": Option(whole(1, 16_384), "Requests that are open at all times. Default: 1, unless there is a rate."),
    "rate": Option(RATE, "Requests a second, arriving at random, or `highest` to search within `slo`."),
    "requests": Option(whole(1, 10**7), "How many are timed. Default: 100 or more, the same number for each stream."),
    "conversation_turns": Option(whole(1, 100), "Requests in a conversation, each with the answers so far.", 1),
    "min_seconds": Option(NOT_NEGATIVE, "With a rate, arrivals go on for at least this long. Default: 30 in a search."),
    "warmup": Option(whole(0, 10**5), "Requests before the clock starts. Default: enough to reach the load."),
    "prompt_tokens": Option(whole(1, 10**7), "The length of a generated prompt, with its prefix. Default: 128."),
    "prefix_tokens": Option(whole(0, 10**7), "The length of a prefix that all prompts of a trial share.", 0),
    "prompts": Option(TEXT, "In place of generated prompts: JSON Lines, or ShareGPT's or Alpaca's JSON.", is_path=True),
    "repeat_prompts": Option(FLAG, "Send the file's prompts as they are, so that a cache may know them.", False),
    "output_tokens": Option(whole(1, 10**6), "The length of an answer.", 128),
    "ignore_eos": Option(FLAG, "Whether answers go on to `output_tokens`. Default: they must, and are asked to."),
    "extra_body": Option({"type": "object"}, "More fields for each request, such as {temperature: 0.7}."),
    "slo": Option(_SLO, "Bounds for a request, as in {ttft_ms: 2000, tpot_ms: 200}, and the `share` to keep them."),
    "tolerated_losses": Option(FRACTION, "The share of requests that may fail, be refused or be cut off.", 0),
    "questions": Option(TEXT, "A JSON Lines file of prompts with answers, which gives a quality.", is_path=True),
    "quality": Option(SHARE, "The target on the questions, as 0.94, 94 or 94%."),
    "quality_metric": Option(choice("accuracy", "exact_match"), "A reply holds the answer, or is it.", "accuracy"),
    "price_per_hour": Option(NOT_NEGATIVE, "What the machine costs. A change reruns nothing.", only_reported=True),
    "startup_timeout": Option(POSITIVE, "Seconds allowed for the server's first answer.", 600),
    "silence_timeout": Option(POSITIVE, "Seconds for which the server may send nothing while requests are open.", 120),
    **COMMON_OPTIONS,
    "threads": Option(COMMON_OPTIONS["threads"].schema, "Threads for OpenMP and BLAS. Default: the server's choice."),
}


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
# The trial keeps its own time limit, so that it can still end the server and quote its log.
_GRACE_SECONDS = 30
# Servers that would ask for updates or report their use, and Python's buffer, which a kill would take from the log.
_VARIABLES = dict.fromkeys(("HF_HUB_DISABLE_UPDATE_CHECK", "VLLM_NO_USAGE_STATS", "PYTHONUNBUFFERED"), "1")
_UNWATCHED_GPU = (
    "`target` is cpu on a machine with a GPU; if the server uses that, set `target: gpu` to count its energy"
)


def _problems(settings: Settings, folder: Path) -> Problems:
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
    yield from (("server", mistake) for mistake in command_line.mistakes(settings["server"], settings, folder))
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
    elif "@" in parts.netloc or not re.fullmatch(r"(api-version=[\w.-]+)?", parts.query):
        rule = "url is stored, so it can hold neither a password nor a query other than Azure's api-version"
        yield "url", f"{rule}; for a key use `api_key_variable`"


def _of_load(settings: Settings) -> Problems:
    streams, slo, turns = settings["concurrency"], settings["slo"], settings["conversation_turns"]
    if streams and settings["rate"]:
        yield "rate", "the load is either a `concurrency` or a `rate`; remove one"
    elif streams and streams * turns > settings["requests"]:
        yield (
            "requests",
            f"{settings['requests']} requests cannot fill {streams} streams; send {4 * streams * turns} or more",
        )
    elif settings["requests"] % turns:
        yield "requests", f"{settings['requests']} requests are no whole conversations; send a multiple of {turns}"
    if turns > 1 and settings["api"] != "chat":
        yield "conversation_turns", "conversations need `api: chat`; set that, or remove `conversation_turns`"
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
            read_prompts(
                path, settings["api"], settings["conversation_turns"] if name == "prompts" else 1, name == "questions"
            )
        except Failure as failure:
            yield name, str(failure)


class Serve(WorkerKind):
    summary = "Throughput, latency and cost of a server that speaks OpenAI's streaming protocol."
    extra, libraries = "serve", ("aiohttp", "tokenizers")
    headline = Metric("output_tokens_per_s", "higher")
    runs_program = True
    billed = "cost_per_million_tokens", "seconds_per_million_tokens"
    energy: ClassVar = {"joules_per_million_tokens": "seconds_per_million_tokens"}
    aliases: ClassVar = {"qps": "rate", "max_tokens": "output_tokens", "turns": "conversation_turns"}
    options: ClassVar = _OPTIONS

    def headline_of(self, configurations: Sequence[Settings]) -> Metric:
        searches = all(settings["rate"] == HIGHEST for settings in configurations)
        return Metric("highest_rate", "higher") if searches else self.headline

    def placeholders(self, settings: Settings) -> set[str]:
        named = names_in(settings) | names_among(texts_in(settings.get("server")), settings)
        return named | {PORT} if PORT in settings else named - {PORT}

    def why_fresh(self, settings: Settings) -> str | None:
        return "the server at `url` may have changed" if settings["url"] else None

    def complete(self, settings: Settings, written: set[str], folder: Path) -> Settings:
        streams = settings["concurrency"] or (None if settings["rate"] else 1)
        turns = settings["conversation_turns"]
        # A last wave that filled only some of the streams would take as long as any other, and lower the throughput.
        wave = (streams or 1) * turns
        defaults = {
            "concurrency": streams,
            "requests": wave * max(math.ceil(100 / wave), math.ceil(4 / turns)),
            "warmup": streams and wave,
            "min_seconds": 30 if settings["rate"] == HIGHEST else None,
            "prompt_tokens": None if settings["prompts"] else 128,
        }
        # Where a spec may invent settings, `gpu` would be a mere label.
        target = devices.spelled(settings["target"]) or settings["target"]
        return settings | {name: defaults[name] for name in defaults if settings[name] is None} | {"target": target}

    def review(self, settings: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        return _problems(settings, folder)

    def likely_mistakes(self, settings: Settings, folder: Path) -> Iterator[str]:
        for program in command_line.filled(settings["server"], settings, folder)[:1] if settings["server"] else ():
            if not find_program(program, settings, folder):
                yield f"there is no program `{program}`; check its name and PATH"

    def needs(self, settings: Settings, folder: Path) -> Needs:
        needs = Needs(libraries=list(self.libraries), may_fork=False, variables=dict(_VARIABLES))
        named = (settings[name] for name in ("prompts", "questions", "model", "tokenizer"))
        needs.inputs = [path for path in named if path and os.path.exists(locate(path, folder))]
        if settings["server"]:
            needs.command = command_line.words_of(command_line.filled(settings["server"], settings, folder))
            needs.watched = dict.fromkeys(command_line.named_files(needs.command[1:], settings, folder), False)
            # vLLM gives up its own choice of threads once OMP_NUM_THREADS is set.
            needs.own_threads = None if settings["threads"] else shell_threads()
        return needs

    def run(self, task: Task, launch: Launcher) -> Outcome:
        outcome = launch.function(f"{self.trial}:measure", task.settings["timeout"] + _GRACE_SECONDS)
        if (
            task.settings["server"]
            and task.device == "cpu"
            and any(device.installed() for device in devices.known().values())
        ):
            outcome.warnings.append(_UNWATCHED_GPU)
        known = {*outcome.metrics, *outcome.unmeasured, *self.billed, *self.energy}
        if outcome.status == "ok" and task.metric and task.metric not in known:
            outcome.warnings.append(f"the spec's `metric` is {task.metric}, which is not among this trial's figures")
        return outcome


COMPONENT = Serve()
