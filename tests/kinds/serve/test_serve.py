"""`kind: serve` through the command line."""

import json
import os

import known_server
import pytest
from project import CHECKOUT, browse, reasons
from serving import assert_nothing_is_left, running, write_lines, write_spec

# Long enough that no busy machine puts the client behind by 5% of it.
PATIENT = ("--ttft-ms", 1000)
ONCE = {"repeats": 1, "requests": 2, "warmup": 0, "concurrency": 2}


@pytest.fixture(scope="module")
def rivals(shared_project):
    matrix = {"pace": [10, 100], "concurrency": [2, 4]}
    load = {"requests": 4, "warmup": 0, "repeats": 1, "slo": {"ttft_ms": 5000, "tpot_ms": 60}, "price_per_hour": 3.6}
    flags = [*PATIENT, "--tpot-ms", "{pace}", "--family", "family.jsonl"]
    write_spec(shared_project, *flags, matrix=matrix, compare={"axis": "pace"}, **load)
    shared_project.run()
    return shared_project


@pytest.mark.slow
def test_settings_of_the_server_are_rivals(rivals):
    trials = rivals.table("trials")
    assert [row["status"] for row in trials] == ["ok"] * 4
    for row in trials:
        pace, tokens_per_s = int(row["pace"]), float(row["output_tokens_per_s"])
        most = int(row["concurrency"]) * 12 / (1 + 11 * pace / 1000)
        assert 0.6 * most < tokens_per_s < most
        assert float(row["cost_per_million_tokens"]) == pytest.approx(1000 / tokens_per_s, rel=1e-3)
        assert float(row["slo_share"]) == (pace == 10)
    assert all(
        "joules_per_million_tokens" in each["metrics"] | each["unmeasured"] for each in rivals.records().values()
    )
    assert_nothing_is_left(known_server.stamps_in(rivals.folder / "family.jsonl"))
    assert rivals.plan()["to_run"] == 0


def test_the_report_draws_throughput_against_latency(rivals):
    assert [row["settings"]["pace"] for row in rivals.answer()["comparisons"]] == ["100"] * 2
    with browse(rivals.report) as page:
        drawn = page.locator(".chart", has_text="ms to the first token").text_content()
        assert all(text in drawn for text in ("output tokens a second", "pace=100", "concurrency=4"))
        assert page.complaints == []


def test_a_server_that_dies_hangs_or_never_starts_leaves_its_log_and_nothing_else(project):
    expected = {
        "crashes": ("error", "exited with status 1", "no such model"),
        "never-starts": ("timeout", "`startup_timeout` of 4 s", "compiling kernels"),
        "dies": ("error", "exited with status 3", "out of blocks for the cache"),
        "hangs": ("timeout", "sent nothing for 2 s", "waiting for a lock"),
    }
    limits = {"matrix": {"fault": ["crashes", "dies"]}}
    limits["include"] = [{"fault": "never-starts", "startup_timeout": 4}, {"fault": "hangs", "silence_timeout": 2}]
    write_spec(project, "--fault", "{fault}", "--family", "family.jsonl", **ONCE, **limits)
    project.run_warm(status=1)
    for row in project.table("trials"):
        status, cause, log = expected.pop(row["fault"])
        assert row["status"] == status and cause in row["reason"] and row["reason"].endswith(log)
    families = known_server.stamps_in(project.folder / "family.jsonl")
    assert (expected, len(families)) == ({}, 4)
    assert_nothing_is_left(families)


def test_a_running_server_s_key_is_never_stored(project):
    keys = {"RIGHT": "first-of-two-words", "WRONG": "second-of-two-words"}
    with running(*PATIENT, "--key", keys["RIGHT"]) as url:
        write_spec(project, url=url, matrix={"api_key_variable": [*keys, "UNSET"]}, **ONCE)
        output = project.run_warm(env=os.environ | keys, status=1)
    rows = {row["api_key_variable"]: row for row in project.table("trials")}
    assert (rows["RIGHT"]["status"], rows["RIGHT"]["startup_seconds"]) == ("ok", "")
    assert "HTTP 401" in rows["WRONG"]["reason"] and "Bearer ***" in rows["WRONG"]["reason"]
    assert "the variable UNSET holds no key" in rows["UNSET"]["reason"]
    plan = project.plan()
    assert (plan["cached"], reasons(plan)) == (0, {"the server at `url` may have changed"})
    written = [output.encode(), *(path.read_bytes() for path in project.folder.rglob("*") if path.is_file())]
    assert not any(b"of-two-words" in each for each in written)


@pytest.mark.slow
def test_a_rival_that_loses_requests_or_misses_the_quality_gets_no_ratio(project):
    questions = write_lines(project, "q.jsonl", {"prompt": "Go on.", "answer": known_server.WORDS[10]})
    rivals = {"matrix": {"fault": ["none", "refuses", "stops-early"]}, "compare": {"axis": "fault"}}
    # The second and fourth requests meet the fault: one that is timed, and the question.
    load = ONCE | {"requests": 3, "concurrency": 3, "ignore_eos": False, "questions": questions, "quality": 0.9}
    write_spec(project, *PATIENT, "--fault", "{fault}", "--every", 2, **rivals, **load)
    output = project.run_warm(status=1)
    rows = {row["fault"]: row for row in project.table("trials")}
    assert [rows[each]["status"] for each in rivals["matrix"]["fault"]] == ["ok", "invalid", "ok"]
    assert (float(rows["refuses"]["requests_refused"]), float(rows["refuses"]["requests_completed"])) == (1, 2)
    missed = project.headline("output_tokens_per_s", "fault")["stops-early"]
    assert missed["value"] and not missed["ratio"] and "target" in output


@pytest.mark.slow
def test_another_headline_is_not_called_a_throughput(project):
    write_spec(project, *PATIENT, metric={"name": "ttft_ms", "better": "lower"}, **ONCE)
    output = " ".join(project.run_warm().split())
    assert "ms to the first token" in output and "tokens a second" not in output
    write_spec(project, *PATIENT, metric={"name": "ttft", "better": "lower"}, **ONCE)
    assert "`metric` is ttft, which is not among" in project.run_warm()


def test_the_answer_the_tables_and_the_report_give_the_first_token_by_turn(project):
    """A word takes 25 ms to read. Turn 1 has 40, and turn 2 has 92."""
    load = ONCE | {"conversation_turns": 2, "concurrency": 1, "prompt_tokens": 40}
    write_spec(project, "--prefill-ms", 25, **load)
    output = " ".join(project.run_warm().split())
    (row,) = project.table("trials")
    first, second = float(row["ttft_turn_1_ms"]), float(row["ttft_turn_2_ms"])
    assert 1000 <= first < 2300 <= second == float(row["ttft_later_turns_ms"])
    said = f"{first:,.0f} ms to the first token in turn 1 and {second:,.0f} in turn 2"
    assert said in output and said in project.answer()["answer"]
    with browse(project.report) as page:
        assert page.locator("figure", has_text="first token by the turn").locator("svg").is_visible()
        assert page.complaints == []


@pytest.mark.slow
def test_a_server_gets_the_shell_s_threads_unless_the_spec_names_some(project):
    shell = {name: value for name, value in os.environ.items() if "_THREADS" not in name} | {"MKL_NUM_THREADS": "7"}
    cases = {"case": "unset", "include": [{"case": "set", "threads": 3}]}
    write_spec(project, *PATIENT, "--stamps", "{case}.jsonl", **ONCE, **cases)
    project.run(env=shell)
    unset, given = (known_server.stamps_in(project.folder / f"{case}.jsonl")[0]["threads"] for case in ("unset", "set"))
    assert unset == {"MKL_NUM_THREADS": "7"} and given["OMP_NUM_THREADS"] == given["MKL_NUM_THREADS"] == "3"
    assert [project.plan(env=shell | more)["to_run"] for more in ({}, {"OMP_NUM_THREADS": "5"})] == [0, 1]


def test_a_search_runs_under_smoke(project):
    write_spec(project, *PATIENT, rate="highest", slo={"ttft_ms": 5000})
    project.run_warm("spec.yaml", "--smoke")
    assert [row["status"] for row in project.table("trials")] == ["ok"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"server": ["serve"]}, "not told its port"),
        ({"server": ["serve", "{port}", "{flavour}"]}, "flavour"),
        ({"url": "127.0.0.1:8000"}, "no HTTP address"),
        ({"url": "http://me:secret@127.0.0.1:8000"}, "neither a password nor a query"),
        ({"url": "http://127.0.0.1:8000?api-version=1&key=secret"}, "neither a password nor a query"),
        ({"conversation_turns": 3}, "send a multiple of 3"),
        ({"conversation_turns": 2, "api": "completions"}, "need `api: chat`"),
        ({"conversation_turns": 2, "prompts": "prompts.jsonl"}, "no conversation in it has 2 turns"),
        ({"turns": 5}, "send a multiple of 5"),
        ({"api_key_variable": "sk-12345678"}, "no variable's name"),
        ({"tokenizer": "tokeniser.json"}, "there is no file or folder"),
        ({"rate": 2, "concurrency": 2}, "either a `concurrency` or a `rate`"),
        ({"rate": "highest"}, "the search needs a bound"),
        ({"concurrency": 16}, "8 requests cannot fill 16 streams"),
        ({"prefix_tokens": 128}, "room to differ"),
        ({"extra_body": {"max_tokens": 1}}, "set `output_tokens`"),
        ({"concurency": 2}, "concurrency"),
        ({"questions": "prompts.jsonl"}, "prompts.jsonl:1: this line has no `answer`"),
        ({"prompts": "broken.jsonl"}, "broken.jsonl:3: this line is not JSON"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(project, settings, message):
    write_lines(project, "prompts.jsonl", {"prompt": "Why?"})
    project.write("broken.jsonl", f"\ufeff{json.dumps({'Prompt': 'Why?'})}\r\n\r\nWhy not?\r\n")
    write_spec(project, **settings)
    output = project.quick("check", "spec.yaml", status=2)
    assert message in output and "spec.yaml:" in output and "secret" not in output and "sk-123" not in output


@pytest.mark.parametrize("name", ["transformers", "llama-cpp", "conversations", "vllm", "sglang"])
def test_the_shipped_specs_are_valid(project, name):
    assert "ok, " in project.quick("check", str(CHECKOUT / f"specs/serving/{name}.yaml"))
