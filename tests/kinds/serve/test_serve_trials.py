"""Serving trials against a server whose delays are known, and whose faults are planted."""

import json
import socket
import threading
import time

import known_server
import pytest
from serving import measured, running, stamps, trial, write_lines

from benchlib.core.contracts import Invalid
from benchlib.core.tasks import REACHED, Outcome
from benchlib.kinds.serve import checks, metrics, subject
from benchlib.kinds.serve.checks import mark
from benchlib.kinds.serve.client import Client, Load
from benchlib.kinds.serve.prompt_files import Prompt
from benchlib.kinds.serve.replies import Exchange, read_reply

TRUE_LAG_LIMIT = checks._HARMLESS_LAG_MS


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """On a busy machine the client does fall behind, which is not what most of these tests are about."""
    monkeypatch.setattr(checks, "_HARMLESS_LAG_MS", 1e6)


class Words:
    def count(self, text):
        return len(text.split())


def reply_to(*pieces):
    """Each is a moment, and the bytes that arrived then."""
    times, content = map(list, zip(*pieces, strict=True))
    return read_reply(Exchange(Prompt.of("a b"), 9, b"", start=10, status=200, times=times, pieces=content), Words())


def event(finish_reason=None, **delta):
    return f"data: {json.dumps({'choices': [{'delta': delta, 'finish_reason': finish_reason}]})}\n\n".encode()


def test_times_are_those_of_tokens_and_not_of_chunks():
    three = event(content=" x y z")
    usage = b'data: {"choices": [], "usage": {"completion_tokens": 9}}\n\ndata: [DONE]\n\n'
    opening = [(10.01, event(role="assistant", content="")), (10.1, b": ping\n\n")]
    reply = reply_to(*opening, (10.2, three), (10.26, three), (10.32, three), (10.5, event("length") + usage))
    assert (reply.tokens, reply.ttft_ms, reply.tpot_ms, reply.latency_ms) == pytest.approx((9, 200, 20, 320))


def test_an_event_counts_when_it_is_whole_however_the_stream_is_cut():
    first = event(reasoning_content="café").replace(b"\\u00e9", "é".encode()).replace(b"\n", b"\r\n")
    middle = first.index("é".encode()) + 1
    reply = reply_to((10.1, first[:middle]), (10.2, first[middle:]), (10.3, event("stop", content=" yes")))
    assert (reply.chunks, reply.answer, reply.fate) == ({10.2: "café", 10.3: " yes"}, " yes", "completed")


def test_throughput_and_goodput_count_the_time_of_lost_requests_and_not_their_tokens():
    def answer(first, last):
        return reply_to((first, event(content="a")), (last, event("length", content=" b c")))

    replies = [answer(10.1, 10.2), answer(10.9, 11), answer(10.2, 11.2), reply_to((10.1, event(content="a b c")))]
    outcome, slo = Outcome(), {"ttft_ms": 500, "tpot_ms": 100}
    metrics.add_figures(Load([], 10, 12, 0, 0), replies, {"slo": slo}, outcome)
    expected = {"output_tokens_per_s": 4.5, "goodput_requests_per_s": 0.5, "goodput_tokens_per_s": 1.5}
    expected |= {"slo_share": 0.25, "ttft_ms": 400, "ttft_p50_ms": 200, "tpot_ms": 200, "chunk_gap_max_ms": 1000}
    assert {name: outcome.metrics[name] for name in expected} == pytest.approx(expected)
    assert "ttft_p99_ms" not in outcome.metrics and "100 values" in outcome.unmeasured["ttft_p99_ms"]


def test_an_answer_that_comes_in_a_burst_shows_no_pace_and_does_not_escape_its_bound():
    def answer(gap):
        return reply_to((11, event(content="a")), (11 + gap, event("length", content=" b")))

    def figures_of(*gaps):
        outcome = Outcome()
        metrics.add_figures(Load([], 10, 12, 0, 0), list(map(answer, gaps)), {"slo": {"tpot_ms": 100}}, outcome)
        assert ("all at once" in outcome.caveats[0]) == ("tpot_ms" in outcome.unmeasured)
        return [outcome.metrics.get(name) for name in ("tpot_ms", "chunk_gap_ms", "slo_share")]

    assert figures_of(0.0001, 0.03) == pytest.approx([30, 30, 0.5])
    assert figures_of(0.0001, 0.0001, 0.004) == [None, None, 0]


def test_counts_beyond_the_text_are_not_believed():
    def checked(words, **usage):
        told = f"data: {json.dumps({'usage': usage})}\n\n".encode()
        reply, outcome = reply_to((11, event(content=" a" * words) + event("length") + told)), Outcome()
        settings = {"tolerated_losses": 0, "ignore_eos": None, "repeat_prompts": False}
        checks.check_load(Load([], 10, 12, 0, 0), [reply], settings, outcome)
        return outcome.caveats

    assert checked(8, completion_tokens=9, prompt_tokens=40) == []
    assert "adds to them or miscounts" in checked(9, completion_tokens=9, prompt_tokens=400)[0]
    with pytest.raises(Invalid, match="sent 10 tokens, and their text has 9"):
        checked(9, completion_tokens=10)


def paced(*deltas, **usage):
    """The checked outcome of nine tokens that come 20 ms apart, after 200 ms. None is one for which nothing is sent."""
    pieces = [(10.2 + 0.02 * at, event(**delta)) for at, delta in enumerate(deltas) if delta]
    told = f"data: {json.dumps({'usage': {'completion_tokens': 9} | usage})}\n\n".encode()
    reply = reply_to(*pieces, (10.2 + 0.02 * (len(deltas) - 1), event("length") + told))
    load, outcome = Load([], 10, 12, 0, 0), Outcome()
    settings = {"tolerated_losses": 0, "ignore_eos": None, "repeat_prompts": False, "slo": None}
    checks.check_load(load, [reply], settings, outcome)
    metrics.add_figures(load, [reply], settings, outcome)
    return outcome


WORD, THOUGHT = {"content": " a"}, {"reasoning": " a"}
CALL, ARGUMENT = ({"tool_calls": [{"function": {part: " a"}}]} for part in ("name", "arguments"))


@pytest.mark.parametrize(
    ("deltas", "usage", "ttft", "textless"),
    [
        ([CALL, *[ARGUMENT] * 8], {}, 200, 0),
        ([*[None] * 4, CALL, *[ARGUMENT] * 4], {}, 280, 4),
        ([WORD, WORD, None] * 3, {}, 200, 3),
        ([None, THOUGHT, THOUGHT, THOUGHT, None, None, WORD, WORD, WORD], {}, 220, 3),
        ([*[None] * 5, *[WORD] * 4], {"completion_tokens_details": {"reasoning_tokens": 5}}, 300, 5),
        ([*[None] * 5, *[WORD] * 4], {"reasoning_tokens": 5}, 300, 5),
    ],
    ids=["call", "framed call", "markers", "framed reasoning", "unseen reasoning", "SGLang's unseen reasoning"],
)
def test_tokens_without_text_keep_the_true_pace(deltas, usage, ttft, textless):
    outcome = paced(*deltas, **usage)
    found = [outcome.metrics[name] for name in ("ttft_ms", "tpot_ms", "latency_ms", "textless_tokens_per_request")]
    assert found == pytest.approx([ttft, 20, 360, textless]) and len(outcome.caveats) == bool(textless)


@pytest.mark.parametrize("usage", [{}, {"reasoning_tokens": 1}])
def test_tokens_that_have_no_text_and_took_no_time_are_not_believed(usage):
    with pytest.raises(Invalid, match="sent 9 tokens, and their text has 6"):
        paced(*[WORD] * 6, **usage)


@pytest.mark.parametrize(("streams", "chunk", "api"), [(1, 1, "completions"), (256, 3, "chat")])
def test_latencies_are_the_server_s_own(project, streams, chunk, api):
    flags = ["--ttft-ms", 1500, "--tpot-ms", 200, "--tokens-per-chunk", chunk]
    found = measured(project, *flags, concurrency=streams, requests=streams, warmup=0, output_tokens=9, api=api).metrics
    _, *timed = stamps(project)
    ttft, tpot = known_server.delays(timed, chunk)
    # Wide enough for a busy machine. To count the first chunk's tokens would be 25% off.
    assert ttft <= found["ttft_ms"] < 1.15 * ttft and found["tpot_ms"] == pytest.approx(tpot, rel=0.15)
    assert max(each["received"] for each in timed) < min(each["last"] for each in timed)
    assert (found["requests_completed"], found["tokens_per_chunk"]) == (streams, chunk)


def test_a_wait_to_be_let_in_counts():
    """A listener whose queue is full ignores a caller, which tries again after a second."""

    def answer_late():
        time.sleep(0.5)
        listener.accept()[0].close()
        with listener.accept()[0] as caller:
            caller.recv(4096)
            caller.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nx")

    settings = dict.fromkeys(("ignore_eos", "extra_body", "model")) | {"api": "chat", "output_tokens": 1}
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as listener,
        socket.create_connection(listener.getsockname()),
    ):
        client = Client(f"http://127.0.0.1:{listener.getsockname()[1]}", None, settings, lambda: None)
        threading.Thread(target=answer_late, daemon=True).start()
        load = client.in_streams([Prompt.of("a")], 1, patience=30)
    (exchange,) = load.exchanges
    assert exchange.times[0] - exchange.start > 0.5 * (load.end - load.start)


def test_arrivals_do_not_wait_for_answers_and_a_growing_queue_is_named(project):
    outcome = measured(project, "--slots", 1, "--ttft-ms", 90, rate=40, requests=20, warmup=0)
    _, *timed = stamps(project)
    assert max(each["received"] for each in timed) < timed[-5]["first"]
    assert outcome.metrics["ttft_ms"] >= known_server.delays(timed)[0] > 500
    assert "fell behind the arrivals" in outcome.caveats[0]


def test_a_rate_that_sets_the_throughput_or_ends_too_soon_is_named(project):
    offered, brief = measured(project, "--ttft-ms", 100, rate=20, requests=3, warmup=0).caveats
    assert "set by the `rate`" in offered and "raise `min_seconds`" in brief


def test_a_request_that_is_sent_late_is_timed_from_its_arrival():
    settings = dict.fromkeys(("ignore_eos", "extra_body", "model")) | {"api": "chat", "output_tokens": 2}
    with running() as url:
        client = Client(url, None, settings | {"silence_timeout": 30}, lambda: None)
        load = client.on_schedule([Prompt.of("a")], [-2])
    assert read_reply(load.exchanges[0], Words()).ttft_ms > 2000 and load.lag_seconds >= 2


@pytest.mark.parametrize("load", [{"concurrency": 4}, {"rate": 20}], ids=["streams", "rate"])
def test_a_client_that_falls_behind_is_invalid(project, monkeypatch, load):
    monkeypatch.setattr(checks, "_HARMLESS_LAG_MS", TRUE_LAG_LIMIT)
    monkeypatch.setattr(subject.Server, "check_alive", lambda *_: time.sleep(0.3))
    outcome = trial(project, "--ttft-ms", 100, "--tpot-ms", 10, warmup=0, **load)
    assert outcome.status == "invalid" and "the client fell behind" in outcome.reason


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("overcounts", "says that it sent 144 tokens, and their text has 96"),
        ("counts-chunks", "says that it sent 32 tokens, and their text has 96"),
        ("stops-early", "8 of 8 answers stopped early, with 48 of 96 tokens"),
        ("runs-on", "sent 192 tokens where 96 were asked for"),
        ("truncates", "read 71 tokens of a prompt of 128"),
        ("caches", "took 135 tokens of a prompt from a cache"),
    ],
)
def test_other_work_than_was_asked_is_invalid(project, fault, reason):
    outcome = trial(project, "--fault", fault, "--tokens-per-chunk", 3)
    assert outcome.status == "invalid" and reason in outcome.reason
    assert "output_tokens_per_s" not in outcome.metrics


@pytest.mark.parametrize(
    ("fault", "fate"),
    [("refuses", "refused"), ("fails", "failed"), ("errs", "failed"), ("cuts", "cut_off"), ("ends", "cut_off")],
)
def test_lost_requests_are_counted(project, fault, fate):
    flags = ["--fault", fault, "--every", 4]
    strict, lenient = trial(project, *flags, warmup=0), measured(project, *flags, warmup=0, tolerated_losses=0.25)
    assert strict.status == "invalid" and "2 of 8 requests were lost" in strict.reason
    for outcome in (strict, lenient):
        assert (outcome.metrics["requests_completed"], outcome.metrics[f"requests_{fate}"]) == (6, 2)
    assert "lost some requests" in lenient.caveats[0]


@pytest.mark.parametrize(
    ("fault", "settings", "caveat", "tokens"),
    [
        ("no-usage", {}, "counted by the tokenizer alone", 12),
        ("buffers", {}, "answers all at once", 12),
        ("stops-early", {"ignore_eos": False}, "ended answers early", 6),
    ],
)
def test_what_weakens_a_result_stands_beside_it(project, fault, settings, caveat, tokens):
    outcome = measured(project, "--fault", fault, "--tokens-per-chunk", 3, **settings)
    assert caveat in outcome.caveats[0] and outcome.metrics["output_tokens_per_request"] == tokens
    assert ("tpot_ms" in outcome.unmeasured) == (fault == "buffers")


def test_only_a_request_on_a_connection_that_was_closing_is_sent_again(project):
    outcome = measured(project, "--fault", "closes", requests=4)
    assert (outcome.metrics["requests_completed"], outcome.metrics["requests_resent"]) == (4, 3)
    assert min(outcome.series["ttft_ms"][1:]) > 100
    outcome = trial(project, "--fault", "drops", warmup=0)
    assert (outcome.status, outcome.metrics["requests_failed"]) == ("error", 8)


def test_a_server_that_is_loading_or_refuses_ignore_eos_is_measured(project):
    outcome = measured(project, "--strict", "--loading-seconds", 0.5)
    assert outcome.metrics["startup_seconds"] > 0.5 and "full answers" in outcome.checks
    assert (outcome.caveats, outcome.warnings) == ([], [])
    measured(project)
    assert [each["ignore_eos"] for each in stamps(project)] == [False] * 10 + [True] * 10


def test_prompts_have_their_length_and_share_only_their_prefix(project):
    for _ in range(2):
        measured(project, prompt_tokens=50, prefix_tokens=20)
    prompts = [tuple(each["prompt"].split()) for each in stamps(project)]
    assert {len(each) for each in prompts} == {50}
    assert len({each[:20] for each in prompts[:10]}) == 1 and len({each[:20] for each in prompts}) == 2
    assert len({each[20:24] for each in prompts}) == 20


def test_a_file_s_prompts_are_repeated_only_if_asked(project):
    messages = [{"role": "system", "content": "be brief"}, {"role": "user", "content": "why"}]
    turns = {"messages": messages, "max_tokens": 12}
    file = write_lines(project, "prompts.jsonl", {"prompt": "how so", "output_tokens": 4}, turns)
    assert measured(project, prompts=file, output_tokens=2).metrics["output_tokens_per_request"] == 8
    assert len({tuple(each["prompt"].split()[:4]) for each in stamps(project)}) == 10
    outcome = measured(project, "--fault", "caches", prompts=file, repeat_prompts=True)
    assert [each["prompt"] for each in stamps(project)[-8:]] == ["how so", "be brief why"] * 4
    assert "a cache may have served them" in outcome.caveats[0]


def test_questions_give_a_quality(project):
    said = {"blue": "Blue", "It is 1,200.": 1200, "-4": "4", "red": ["green", "pink"]}
    file = write_lines(project, "q.jsonl", *({"prompt": f"Say {each}", "answer": said[each]} for each in said))
    outcome = measured(project, questions=file, quality=0.75)
    assert [outcome.metrics[name] for name in ("accuracy", "exact_match", REACHED)] == [0.5, 0.25, 0]
    assert not mark("<think>blue?</think> red", ("blue",))["accuracy"]
    assert mark("blue? No.</think> red", ("blue", "no")) == {"accuracy": False, "exact_match": False}
    assert not any("by chance" in each for each in outcome.warnings)
    file = write_lines(project, "q.jsonl", {"prompt": "Say B is a good choice", "answer": "A"})
    assert "by chance" in measured(project, questions=file, requests=1).warnings[0]


def test_the_search_ends_below_the_server_s_capacity_with_a_run_of_its_own(project):
    """One slot of 25 ms serves 40 requests a second at most."""
    load = {"rate": "highest", "slo": {"ttft_ms": 300}, "requests": 20, "min_seconds": 1, "output_tokens": 2}
    outcome = measured(project, "--slots", 1, "--ttft-ms", 24, **load)
    rate, tried = outcome.metrics["highest_rate"], outcome.series["rates_tried"]
    assert tried[-1] == (rate, True) and any(other > rate and not held for other, held in tried)
    assert rate < 40 * 1.3 and outcome.metrics["slo_share"] == 1


def test_a_bound_that_no_rate_keeps_gives_a_reason_and_no_rate(project):
    outcome = measured(project, rate="highest", slo={"ttft_ms": 1}, requests=1, min_seconds=0, output_tokens=2)
    assert "missed at every rate" in outcome.unmeasured["highest_rate"] and "highest_rate" not in outcome.metrics


def test_a_server_beyond_the_loopback_address_is_noticed():
    def table(address):
        return f"header\n 0: {address}:1F40 00000000:0000 0A rest\n"

    found = [subject.listens_beyond_loopback(table(each), 8000) for each in ("0100007F", "00000000", "0" * 32)]
    assert found == [False, True, True] and not subject.listens_beyond_loopback(table("00000000"), 8001)
