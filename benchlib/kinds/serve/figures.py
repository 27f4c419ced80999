"""A load's replies as metrics."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, quantiles
from typing import Any

from benchlib.core.settings import Settings
from benchlib.core.tasks import TIMED, Outcome
from benchlib.kinds.serve.checks import completed
from benchlib.kinds.serve.client import Load
from benchlib.kinds.serve.options import BOUNDS
from benchlib.kinds.serve.replies import Fate, Reply

# Each percentile, with the fewest values that have one beyond it.
_PERCENTILES = {50: 2, 90: 10, 99: 100}
_ONE_CHUNK = "each answer came in one chunk"
_SLO_SHARE = 0.99
_MOST_VALUES_KEPT = 10_000


def request_counts(replies: list[Reply]) -> dict[str, float]:
    return {f"requests_{fate}": sum(each.fate == fate for each in replies) for fate in Fate}


def add_figures(load: Load, replies: list[Reply], settings: Settings, outcome: Outcome) -> None:
    """The time of a lost request counts, and its tokens do not."""
    whole, seconds = completed(replies), load.end - load.start
    tokens = sum(each.tokens for each in whole)
    read = sum(each.claimed_prompt_tokens or each.prompt_tokens for each in whole)
    outcome.metrics |= {
        "output_tokens_per_s": tokens / seconds,
        "input_tokens_per_s": read / seconds,
        "requests_per_s": len(whole) / seconds,
        "seconds_per_million_tokens": 1e6 * seconds / tokens,
        "output_tokens_per_request": tokens / len(whole),
        "input_tokens_per_request": read / len(whole),
        "tokens_per_chunk": tokens / sum(len(each.chunks) for each in whole),
        "requests_resent": sum(each.exchange.is_resent for each in replies),
        "client_lag_ms": 1000 * load.lag_seconds,
        "client_cpu_us_per_token": 1e6 * load.cpu_seconds / tokens,
    }
    if cached := [each.cached_tokens for each in whole if each.cached_tokens is not None]:
        outcome.metrics["cached_tokens_per_request"] = fmean(cached)
    else:
        outcome.unmeasured["cached_tokens_per_request"] = "the server does not say what it had cached"
    for metric in BOUNDS:
        values = [value for each in whole if (value := getattr(each, metric)) is not None]
        _add_spread(metric.removesuffix("_ms"), values, outcome)
        outcome.series[metric] = [round(each, 3) for each in values[:_MOST_VALUES_KEPT]]
    gaps = [1000 * (later - earlier) for each in whole for earlier, later in pairwise(each.chunks)]
    _add_spread("chunk_gap", gaps, outcome)
    outcome.metrics |= {"chunk_gap_max_ms": max(gaps)} if gaps else {}
    if not gaps and tokens > len(whole):
        outcome.caveats.append("sent each answer in one chunk, so its first token came with its last")
    if settings["slo"]:
        _add_goodput(replies, seconds, settings["slo"], outcome)
    outcome.series[TIMED] = [[load.start, load.end]]


def _add_spread(name: str, values: Sequence[float], outcome: Outcome) -> None:
    if values:
        outcome.metrics[f"{name}_ms"] = fmean(values)
    else:
        outcome.unmeasured[f"{name}_ms"] = _ONE_CHUNK
    cuts = quantiles(values, n=100, method="inclusive") if len(values) > 1 else []
    for percent, fewest in _PERCENTILES.items():
        if len(values) >= fewest:
            outcome.metrics[f"{name}_p{percent}_ms"] = cuts[percent - 1]
        else:
            why = f"it takes {fewest} values; raise `requests`" if values else _ONE_CHUNK
            outcome.unmeasured[f"{name}_p{percent}_ms"] = why


def _add_goodput(replies: list[Reply], seconds: float, slo: dict[str, Any], outcome: Outcome) -> None:
    good = [each for each in replies if _is_within(each, slo)]
    outcome.metrics |= {
        "goodput_requests_per_s": len(good) / seconds,
        "goodput_tokens_per_s": sum(each.tokens for each in good) / seconds,
        "slo_share": len(good) / len(replies),
    }
    if not keeps_slo(replies, slo):
        outcome.caveats.append(f"kept the SLO for less than {100 * slo.get('share', _SLO_SHARE):g}% of its requests")


def keeps_slo(replies: list[Reply], slo: dict[str, Any]) -> bool:
    return bool(sum(_is_within(each, slo) for each in replies) / len(replies) >= slo.get("share", _SLO_SHARE))


def _is_within(reply: Reply, slo: dict[str, Any]) -> bool:
    if reply.fate != Fate.COMPLETED or reply.ttft_ms is None:
        return False
    # A server that holds an answer back until it is whole must not escape the bound on each token.
    pace = reply.tpot_ms or (reply.latency_ms / reply.tokens if reply.tokens > 1 else 0)
    met = {"ttft_ms": reply.ttft_ms, "tpot_ms": pace, "latency_ms": reply.latency_ms}
    return all(met[name] <= slo[name] for name in BOUNDS if name in slo)
