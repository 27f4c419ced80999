"""The settings of a serving trial."""

from benchlib.core.options import (
    COMMON_OPTIONS,
    FLAG,
    FRACTION,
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

# The placeholder that the trial fills, and no spec.
PORT = "port"
BOUNDS = ("ttft_ms", "tpot_ms", "latency_ms")
# So many random words make a prompt one that no server has seen.
FRESH_WORDS = 4

_SLO = {
    "type": "object",
    "properties": dict.fromkeys(BOUNDS, POSITIVE) | {"share": SHARE},
    "additionalProperties": False,
}
_API = choice("chat", "completions", chatcompletions="chat", completion="completions")

OPTIONS = {
    "server": Option(list_of(TEXT, at_least=1), "The program that serves, and its arguments, with {port} among them."),
    "url": Option(TEXT, "In place of `server`: one that is running, such as http://127.0.0.1:8000/v1."),
    "api_key_variable": Option(TEXT, "The name of the environment variable that holds the server's key."),
    "api": Option(_API, "Which of OpenAI's streaming protocols to speak.", "chat"),
    "model": Option(TEXT, "The name by which the server knows its model.", required=True),
    "tokenizer": Option(TEXT, "A Hugging Face repository, a folder or a tokenizer.json. Default: `model`."),
    "concurrency": Option(whole(1, 16_384), "Requests that are open at all times. Default: 1, unless there is a rate."),
    "rate": Option(RATE, "Requests a second, arriving at random, or `highest` to search within `slo`."),
    "requests": Option(whole(1, 10**7), "How many are timed. Default: 100, or four for each stream if that is more."),
    "min_seconds": Option(NOT_NEGATIVE, "With a rate, arrivals go on for at least this long. Default: 30 in a search."),
    "warmup": Option(whole(0, 10**5), "Requests before the clock starts. Default: one for each stream, or 4."),
    "prompt_tokens": Option(whole(1, 10**7), "The length of a generated prompt, with its prefix. Default: 128."),
    "prefix_tokens": Option(whole(0, 10**7), "The length of a prefix that all prompts of a trial share.", 0),
    "prompts": Option(TEXT, "In place of generated prompts: a JSON Lines file.", is_path=True),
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
}
