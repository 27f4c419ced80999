"""A load's replies as metrics."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, quantiles
from typing import Any

from benchlib.core.settings import Settings
from benchlib.core.tasks import TIMED, Outcome
from benchlib.kinds.serve import BOUNDS
from benchlib.kinds.serve.checks import completed
from benchlib.kinds.serve.client import Load
from benchlib.kinds.serve.replies import Fate, Reply

# Each percentile, with the fewest values that have one beyond it.
_PERCENTILES = {50: 2, 90: 10, 99: 100}
_AT_ONCE = "the answers came all at once, or had only one token"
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
        "tokens_per_chunk": tokens / sum(len(reply.chunks) for reply in whole),
        "requests_resent": sum(reply.exchange.is_resent for reply in replies),
        "client_lag_ms": 1000 * load.lag_seconds,
        "client_cpu_us_per_token": 1e6 * load.cpu_seconds / tokens,
    }
    if cached := [reply.cached_tokens for reply in whole if reply.cached_tokens is not None]:
        outcome.metrics["cached_tokens_per_request"] = fmean(cached)
    else:
        outcome.unmeasured["cached_tokens_per_request"] = "the server does not say what it had cached"
    streamed = _streamed(whole)
    for metric in BOUNDS:
        shown_by = streamed if metric == "tpot_ms" else whole
        values = [value for reply in shown_by if (value := getattr(reply, metric)) is not None]
        _add_spread(metric.removesuffix("_ms"), values, outcome)
        outcome.series[metric] = [round(ms, 3) for ms in values[:_MOST_VALUES_KEPT]]
    gaps = [1000 * (later - earlier) for reply in streamed for earlier, later in pairwise(reply.chunks)]
    _add_spread("chunk_gap", gaps, outcome)
    outcome.metrics |= {"chunk_gap_max_ms": max(gaps)} if gaps else {}
    if not streamed:
        outcome.caveats.append("sent answers all at once, so their first token came with their last")
    if settings["slo"]:
        _add_goodput(replies, seconds, settings["slo"], outcome)
    outcome.series[TIMED] = [[load.start, load.end]]


def _streamed(whole: list[Reply]) -> list[Reply]:
    """Those that show the server's pace. Where most were held back, the others are bursts that something delayed."""
    streamed = [reply for reply in whole if not reply.was_held_back]
    return streamed if 2 * len(streamed) >= len(whole) else []


def _add_spread(name: str, values: Sequence[float], outcome: Outcome) -> None:
    if values:
        outcome.metrics[f"{name}_ms"] = fmean(values)
    else:
        outcome.unmeasured[f"{name}_ms"] = _AT_ONCE
    cuts = quantiles(values, n=100, method="inclusive") if len(values) > 1 else []
    for percent, fewest in _PERCENTILES.items():
        if len(values) >= fewest:
            outcome.metrics[f"{name}_p{percent}_ms"] = cuts[percent - 1]
        else:
            why = f"it takes {fewest} values; raise `requests`" if values else _AT_ONCE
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
