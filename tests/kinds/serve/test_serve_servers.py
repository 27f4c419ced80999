"""What today's servers do: tools, reasoning, their own dialects, compiling, and caches in conversations."""

import json

import known_server
import pytest
from serving import measured, running, settings_of, stamps, trial, write_lines

from benchlib.core.contracts import Failure
from benchlib.kinds.serve import checks
from benchlib.kinds.serve.prompt_files import read_prompts

TALK = {"conversation_turns": 3, "requests": 6, "prompt_tokens": 20, "warmup": 0}
AT_ONCE = {"requests": 4, "concurrency": 4, "warmup": 0}


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """On a busy machine the client does fall behind, which is not what these tests are about."""
    monkeypatch.setattr(checks, "_HARMLESS_LAG_MS", 1e6)


@pytest.mark.parametrize(("style", "textless"), [("tools", 0), ("framed-tools", 8), ("markers", 8), ("thinks", 16)])
def test_tokens_count_however_they_are_sent(project, style, textless):
    outcome = measured(project, "--speaks", style, "--tpot-ms", 25, output_tokens=32, **AT_ONCE)
    found = [outcome.metrics[f"{name}_tokens_per_request"] for name in ("output", "textless")]
    assert found == [32, textless] and {"token counts", "full answers"} <= set(outcome.checks)


def test_answers_that_end_within_unseen_reasoning_have_a_throughput_and_no_first_token(project):
    outcome = measured(project, "--speaks", "only-thinks")
    assert outcome.metrics["output_tokens_per_request"] == 12 and outcome.caveats
    assert {"ttft_ms", "tpot_ms"} <= outcome.unmeasured.keys() - outcome.metrics.keys()


def test_a_file_s_tools_and_earlier_calls_are_sent(project):
    tools = [{"type": "function", "function": {"name": "weather"}}]
    call = {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "function": {"name": "weather"}}]}
    messages = [{"role": "user", "content": "rain?"}, call, {"role": "tool", "content": "no", "tool_call_id": "1"}]
    measured(project, prompts=write_lines(project, "p.jsonl", {"messages": messages, "tools": tools}))
    body = stamps(project)[-1]["body"]
    assert (body["tools"], body["messages"][1:]) == (tools, messages[1:])


@pytest.mark.parametrize("end", ["", "/chat/completions"])
def test_a_reasoning_model_on_azure_is_measured(project, monkeypatch, end):
    monkeypatch.setenv("MY_KEY", "a-key-of-this-test")
    with running("--azure", "--key", "a-key-of-this-test") as host:
        azure = {"url": f"{host}/openai/deployments/known{end}?api-version=2024-10-21", "api_key_variable": "MY_KEY"}
        outcome, insisting = measured(project, **azure), trial(project, extra_body={"temperature": 0.5}, **azure)
    assert outcome.metrics["output_tokens_per_request"] == 12 and any("temperature" in each for each in outcome.caveats)
    assert insisting.status == "error" and "HTTP 400" in insisting.reason


@pytest.mark.parametrize(
    ("streams", "turns", "requests"), [(1, 1, 100), (16, 1, 112), (24, 1, 120), (64, 1, 256), (1, 3, 102), (24, 4, 192)]
)
def test_the_default_requests_are_whole_waves(project, streams, turns, requests):
    assert settings_of(project, concurrency=streams, conversation_turns=turns, requests=None)["requests"] == requests


def test_the_default_keeps_every_stream_busy_and_another_count_is_named(project):
    outcome = measured(project, concurrency=24, requests=None, warmup=0)
    assert outcome.metrics["requests_completed"] == 5 * 24 and not any("wave" in each for each in outcome.caveats)
    assert any("send 120" in each for each in measured(project, concurrency=24, requests=100, warmup=0).caveats)


def test_what_a_server_compiles_at_the_real_load_is_off_the_clock(project):
    """It compiles when 8 requests are first open at once, and this rate keeps 30 open."""
    measured(project, "--compiles-at", 8, "--ttft-ms", 300, rate=100, requests=40)
    arrived = sorted(stamps(project), key=lambda each: each["received"])
    assert [sum(each["compiles"] for each in part) for part in (arrived[:-40], arrived[-40:])] == [1, 0]


def test_a_cached_count_that_is_left_out_is_0(project):
    outcome = measured(project, "--prefix-cache", "on", **TALK | {"conversation_turns": 2, "requests": 2})
    found = [outcome.metrics[f"cached_tokens_{name}"] for name in ("turn_1", "turn_2", "per_request")]
    assert found == [0, 32, 16]
    assert "cached_tokens_per_request" in measured(project, "--prefix-cache", "off").unmeasured


@pytest.mark.parametrize("load", [{"concurrency": 2}, {"rate": 30}], ids=["streams", "rate"])
def test_each_turn_carries_the_answers_so_far(project, load):
    outcome = measured(project, "--prefix-cache", "on", **TALK, **load)
    _, *timed = stamps(project)
    said = [[*each["body"]["messages"], {"role": "assistant", "content": each["answer"]}] for each in timed]
    assert sorted(map(len, said)) == [2, 2, 4, 4, 6, 6] and all(talk[:-2] in said for talk in said if talk[2:])
    assert [outcome.metrics[f"input_tokens_turn_{turn}"] for turn in (1, 2, 3)] == [27, 59, 91]
    assert [outcome.metrics[f"cached_tokens_{name}"] for name in ("turn_2", "turn_3", "later_turns")] == [32, 64, 48]
    assert "no cached prompts" in outcome.checks


def test_a_cache_that_holds_more_than_the_earlier_turns_is_invalid(project):
    outcome = trial(project, "--fault", "caches", "--every", 3, **TALK)
    assert outcome.status == "invalid" and "took 91 tokens of a prompt from a cache" in outcome.reason


def test_the_turns_after_a_lost_one_are_lost_too(project):
    found = measured(project, "--fault", "refuses", "--every", 5, tolerated_losses=0.5, **TALK).metrics
    assert [found[f"requests_{fate}"] for fate in ("completed", "refused", "failed")] == [4, 1, 1]


def shared(*speakers):
    return {"conversations": [{"from": who, "value": f"{who} {at}"} for at, who in enumerate(speakers)]}


SHAREGPT = [shared("system", "human", "gpt", "human", "gpt", "human"), shared("gpt", "human", "gpt"), shared()]
ALPACA = [
    {"instruction": "Add.", "input": "1, 2", "output": "3"},
    {"instruction": "Sing.", "input": "", "output": "La"},
]


def test_a_conversation_of_sharegpt_gets_the_server_s_own_answers(project):
    project.write("talks.json", json.dumps(SHAREGPT, indent=1))
    outcome = measured(project, prompts="talks.json", repeat_prompts=True, conversation_turns=2, requests=2, warmup=0)
    answer = "".join(f" {word}" for word in known_server.WORDS[:12])
    assert [each["content"] for each in stamps(project)[-1]["body"]["messages"]] == [
        "system 0",
        "human 1",
        answer,
        "human 3",
    ]
    assert "2 of the file's conversations" in outcome.warnings[0]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (SHAREGPT, [["system 0", "human 1"], ["human 1"]]),
        (ALPACA, [["Add.\n\n1, 2"], ["Sing."]]),
        ([{"system": "Be brief.", "prompt": "Sing."}], [["Be brief.", "Sing."]]),
    ],
    ids=["ShareGPT", "Alpaca", "system and prompt"],
)
@pytest.mark.parametrize("form", ["list", "lines", "windows"])
def test_a_file_gives_its_first_prompts_in_any_form(project, rows, expected, form):
    whole = json.dumps(rows, indent=1)
    windows = "\ufeff" + whole.replace("\n", "\r\n") + "\r\n\r\n"
    file = project.write("file", {"list": whole, "lines": "\n".join(map(json.dumps, rows)), "windows": windows}[form])
    assert [[each["content"] for each in prompt.messages] for prompt in read_prompts(file, "chat")[0]] == expected


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('[\n{"prompt": "a"},\n{"prompt":\n"b",}\n]', 4),
        ('[\n{"prompt": "a"},\n{"prompt": "b"}', 3),
        ('[\n{"prompt": "a"},\n\n{"conversations": ["b"]}]', 4),
        ('[{"prompt": "a"}]\n[{"prompt": "b"}]', 1),
        ('{"prompt": "a"\n{"prompt": "b"}', 1),
        ('{"prompt": "a"}\n' + json.dumps(shared("customer", "gpt", "human")), 2),
        ("[]", 1),
        ('{"prompt": "a"}\n{"prompt": "b", "tools": "[{}]"}', 2),
    ],
)
def test_a_fault_in_a_file_is_given_with_its_line(project, text, line):
    with pytest.raises(Failure, match=f"^file:{line}: "):
        read_prompts(project.write("file", text), "chat")
