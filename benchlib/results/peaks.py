"""Replacing a measurement of the machine's peak that a stall spoiled."""

from dataclasses import replace

from benchlib.components import registry
from benchlib.results.measured import Measured

_PEAKS = {"tflops": "peak_tflops", "gb_per_s": "peak_gb_per_s"}
# Undisturbed measurements lie within a tenth of the best. Their noise stays in the shares' intervals.
_LOWEST_OF_BEST = 0.9


def restore_peaks(measured: Measured) -> None:
    """A peak is measured in a fraction of a second, so a short stall can halve it, and double the share of it."""
    if not measured.valid or registry.kind(measured.valid[0].kind).runs_program:
        return
    best = {peak: max(values.values()) for peak in _PEAKS.values() if (values := measured.values(peak))}
    measured.records = [replace(record, metrics=_under(best, record.metrics)) for record in measured.records]


def _under(best: dict[str, float], metrics: dict[str, float]) -> dict[str, float]:
    restored = {peak: most for peak, most in best.items() if metrics.get(peak, most) < _LOWEST_OF_BEST * most}
    if not restored:
        return metrics
    metrics = metrics | restored
    shares = {rate: metrics[rate] / metrics[peak] for rate, peak in _PEAKS.items() if {rate, peak} <= metrics.keys()}
    derived = {"utilisation": shares.get("tflops", 0), "roofline_share": max(shares.values(), default=0)}
    return metrics | {name: share for name, share in derived.items() if name in metrics}
