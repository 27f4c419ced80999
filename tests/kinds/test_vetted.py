"""After its first valid trial, a configuration skips what does not vary, and still checks what it times."""

import pytest
from compute_trial import measure
from kernel_cases import GEMM, NORM, own, planted
from kernel_trials import measure_all

from benchlib.core.fingerprints import RETURNED


def function(name, earlier, make_inputs="numbers"):
    named = {"function": f"planted_functions.py:{name}", "make_inputs": f"planted_functions.py:{make_inputs}"}
    return measure("function", earlier=earlier, min_seconds=0, **named)


def test_a_function_keeps_its_metrics_and_fingerprints_and_is_not_searched_for_memos():
    first = function("honest", None)
    later = function("honest", first.metrics)
    assert later.metrics.keys() == first.metrics.keys() and later.series[RETURNED] == first.series[RETURNED]
    assert "new inputs" in first.checks and "new inputs" not in later.checks
    assert "fresh inputs" in function("in_place", first.metrics).checks
    assert function("words", first.metrics, "text").status == "ok"


def test_a_kernel_carries_its_constants_over_and_is_still_held_to_its_reference():
    earlier = {"seconds_per_call": 1e-3, "gb_per_s": 2, "flops": 1000, "peak_tflops": 5, "peak_gb_per_s": 1e6}
    cases = {
        "honest": {"kernel": own("torch:mm", shapes=[[16, 16]] * 2, reference="torch:mm")},
        "wrong only on unusual inputs": {"kernel": NORM, "operator": planted("clamps_outliers")},
        "tiring": {"kernel": GEMM, "operator": planted("tires_after_ten_calls"), "min_seconds": 0.1},
        "stale": {"kernel": GEMM, "operator": planted("remembers_by_shape")},
    }
    honest, *others = measure_all(cases, earlier=earlier).values()
    assert [outcome.status for outcome in others] == ["ok", "invalid", "invalid"]
    assert honest.checks == ["finite", "reference"]
    carried = [honest.metrics[name] for name in ("flops", "flops_per_byte", "peak_tflops", "peak_gb_per_s")]
    assert carried == pytest.approx([1000, 1000 / 2e6, 5, 1e6])
    assert set(honest.measured_once) == {"peak_tflops", "peak_gb_per_s", "utilisation", "roofline_share"}
