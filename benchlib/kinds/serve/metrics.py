"""A load's replies as metrics."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, quantiles
from typing import Any

from benchlib.core.settings import Settings
from benchlib.core.tasks import TIMED, Outcome
from benchlib.kinds.serve import BOUNDS
from benchlib.kinds.serve.checks import by_turn, cached_counts, completed
from benchlib.kinds.serve.client import Load
from benchlib.kinds.serve.replies import Fate, Reply

# Each percentile, with the fewest values that have one beyond it.
_PERCENTILES = {50: 2, 90: 10, 99: 100}
_AT_ONCE = "the answers came all at once, or had only one token"
_NO_TEXT = "the answers ended within reasoning that the server keeps to itself; raise `output_tokens`"
_SLO_SHARE = 0.99
_MOST_VALUES_KEPT = 10_000


def request_counts(replies: list[Reply]) -> dict[str, float]:
    return {f"requests_{fate}": sum(reply.fate == fate for reply in replies) for fate in Fate}


def add_figures(load: Load, replies: list[Reply], settings: Settings, outcome: Outcome) -> None:
    """The time of a lost request counts, and its tokens do not."""
    whole, seconds = completed(replies), load.end - load.start
    tokens = sum(reply.tokens for reply in whole)
    read = sum(reply.claimed_prompt_tokens or reply.prompt_tokens for reply in whole)
    outcome.metrics |= {
        "output_tokens_per_s": tokens / seconds,
        "input_tokens_per_s": read / seconds,
        "requests_per_s": len(whole) / seconds,
        "seconds_per_million_tokens": 1e6 * seconds / tokens,
        "output_tokens_per_request": tokens / len(whole),
        "input_tokens_per_request": read / len(whole),
        "textless_tokens_per_request": max(tokens - sum(reply.counted_tokens for reply in whole), 0) / len(whole),
        "requests_resent": sum(reply.exchange.is_resent for reply in replies),
        "client_lag_ms": 1000 * load.lag_seconds,
        "client_cpu_us_per_token": 1e6 * load.cpu_seconds / tokens,
    }
    if chunks := sum(len(reply.chunks) for reply in whole):
        outcome.metrics["tokens_per_chunk"] = (tokens - sum(reply.unseen_reasoning_tokens for reply in whole)) / chunks
    else:
        outcome.unmeasured["tokens_per_chunk"] = _NO_TEXT
    why_none = _AT_ONCE if chunks else _NO_TEXT
    if cached := cached_counts(whole, whole):
        outcome.metrics["cached_tokens_per_request"] = fmean(cached)
    else:
        outcome.unmeasured["cached_tokens_per_request"] = "the server does not say what it had cached"
    streamed = _streamed(whole)
    for metric in BOUNDS:
        shown_by = streamed if metric == "tpot_ms" else whole
        values = [value for reply in shown_by if (value := getattr(reply, metric)) is not None]
        _add_spread(metric.removesuffix("_ms"), values, why_none, outcome)
        outcome.series[metric] = [round(ms, 3) for ms in values[:_MOST_VALUES_KEPT]]
    gaps = [1000 * (later - earlier) for reply in streamed for earlier, later in pairwise(reply.chunks)]
    _add_spread("chunk_gap", gaps, why_none, outcome)
    outcome.metrics |= {"chunk_gap_max_ms": max(gaps)} if gaps else {}
    if not streamed:
        outcome.caveats.append("sent answers all at once, so their first token came with their last")
    if any(reply.exchange.turn > 1 for reply in replies):
        _add_turns(replies, outcome)
    if settings["slo"]:
        _add_goodput(replies, seconds, settings["slo"], outcome)
    outcome.series[TIMED] = [[load.start, load.end]]


def _add_turns(replies: list[Reply], outcome: Outcome) -> None:
    whole = completed(replies)
    turns = {f"turn_{turn}": completed(its) for turn, its in by_turn(replies).items()}
    for name, its in (turns | {"later_turns": [reply for reply in whole if reply.exchange.turn > 1]}).items():
        found: dict[str, Sequence[float]] = {
            f"ttft_{name}_ms": [ms for reply in its if (ms := reply.ttft_ms) is not None],
            f"input_tokens_{name}": [reply.claimed_prompt_tokens or reply.prompt_tokens for reply in its],
            f"cached_tokens_{name}": cached_counts(its, whole),
        }
        for metric, values in found.items():
            if values:
                outcome.metrics[metric] = fmean(values)
            else:
                outcome.unmeasured[metric] = "no reply of that turn shows it" if its else "that turn was always lost"


def _streamed(whole: list[Reply]) -> list[Reply]:
    """Those that show the server's pace. Where most were held back, the others are bursts that something delayed."""
    streamed = [reply for reply in whole if not reply.was_held_back]
    return streamed if 2 * len(streamed) >= len(whole) else []


def _add_spread(name: str, values: Sequence[float], why_none: str, outcome: Outcome) -> None:
    if values:
        outcome.metrics[f"{name}_ms"] = fmean(values)
    else:
        outcome.unmeasured[f"{name}_ms"] = why_none
    cuts = quantiles(values, n=100, method="inclusive") if len(values) > 1 else []
    for percent, fewest in _PERCENTILES.items():
        if len(values) >= fewest:
            outcome.metrics[f"{name}_p{percent}_ms"] = cuts[percent - 1]
        else:
            why = f"it takes {fewest} values; raise `requests`" if values else why_none
            outcome.unmeasured[f"{name}_p{percent}_ms"] = why


def _add_goodput(replies: list[Reply], seconds: float, slo: dict[str, Any], outcome: Outcome) -> None:
    good = _within(replies, slo)
    outcome.metrics |= {
        "goodput_requests_per_s": len(good) / seconds,
        "goodput_tokens_per_s": sum(reply.tokens for reply in good) / seconds,
        "slo_share": len(good) / len(replies),
    }
    if not keeps_slo(replies, slo):
        outcome.caveats.append(f"kept the SLO for less than {100 * slo.get('share', _SLO_SHARE):g}% of its requests")


def keeps_slo(replies: list[Reply], slo: dict[str, Any]) -> bool:
    return bool(len(_within(replies, slo)) / len(replies) >= slo.get("share", _SLO_SHARE))


def _within(replies: list[Reply], slo: dict[str, Any]) -> list[Reply]:
    whole = completed(replies)
    streams = bool(_streamed(whole))
    return [reply for reply in whole if _is_within(reply, slo, is_held=reply.was_held_back or not streams)]


def _is_within(reply: Reply, slo: dict[str, Any], is_held: bool) -> bool:
    if reply.ttft_ms is None:
        return False
    # A server that holds an answer back until it is whole must not escape the bound on each token.
    pace = reply.latency_ms / reply.tokens if is_held and reply.tokens > 1 else reply.tpot_ms or 0
    met = {"ttft_ms": reply.ttft_ms, "tpot_ms": pace, "latency_ms": reply.latency_ms}
    return all(met[name] <= slo[name] for name in BOUNDS if name in slo)
