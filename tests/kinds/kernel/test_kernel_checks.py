"""A kernel's checks on operators that are known to be wrong, and on ones that are known to be right."""

import re
import sys

import pytest
from kernel_cases import FAULTS, GEMM, HONEST, NORM, fault_cases, honest_cases, own, planted
from kernel_problems import surprises
from kernel_trials import measure_all
from project import require

from benchlib.components import extras


@pytest.fixture(scope="module")
def faulty():
    return measure_all(fault_cases())


@pytest.mark.parametrize("case", fault_cases(), ids="-".join)
def test_a_planted_fault_is_invalid_in_each_precision_in_which_it_is_one(faulty, case):
    outcome = faulty[case]
    assert (outcome.status, outcome.metrics) == ("invalid", {})
    assert re.search(FAULTS[case[0]][1], outcome.reason)


def refused(family, trials):
    python = extras.python_of("jax") if family == "jax" else sys.executable
    require(python, "benchlib install jax")
    outcomes = measure_all(honest_cases(family, trials), python)
    return {key: each.reason for key, each in outcomes.items() if "reference" not in each.checks}


@pytest.mark.parametrize(("family", "trials"), [("torch", 17), ("another order", 22)])
def test_honest_operators_pass(family, trials):
    assert refused(family, trials) == {}


@pytest.mark.slow
@pytest.mark.parametrize("family", HONEST)
def test_no_honest_operator_is_refused_in_200_trials(family):
    assert refused(family, 200) == {}


@pytest.fixture(scope="module")
def outcomes():
    square = {"shapes": [[64, 64]] * 2, "reference": "torch:mm"}
    checked = {"shapes": [[64, 64]], "flops": 1}
    return measure_all(
        {
            "loosened": {
                "kernel": GEMM,
                "operator": planted("in_bfloat16"),
                "precision": "float16",
                "error_factor": 30,
            },
            "unvaried": {"kernel": NORM, "operator": planted("clamps_outliers"), "vary_inputs": False},
            "lazy": {"kernel": GEMM, "operator": planted("lazy_array")},
            "remembering": {"kernel": GEMM, "operator": planted("remembers_everything")},
            "too fast": {"kernel": own("torch:mm", **square, flops=1e12)},
            "too wide": {"kernel": own("torch:mm", **square, bytes=1e12, flops=1)},
            "always the same": {
                "kernel": own("torch:mm", make_inputs=planted("the_same_factors")),
                "operator": planted("remembers_until_some_values_change"),
            },
            "refilled": {"kernel": own("torch:mm", make_inputs=planted("refilled_factors"), reference="torch:mm")},
            "random": {"kernel": own("noisy", shapes=[[64]], reference=planted("noisy"), flops=1)},
            "unseeded": {"kernel": own("noisy", shapes=[[64]], reference=planted("noisy_by_its_own_generator"))},
            "unweighted": {
                "kernel": own("unweighted", make_inputs=planted("untrained_norm_inputs"), reference=planted("weighted"))
            },
            "masked by type": {"kernel": own("masked_by_type", **checked, reference=planted("masked_by_type"))},
            "reordered": {"kernel": own("moments", **checked), "operator": planted("moments_in_another_order")},
            "kept cache": {
                "kernel": own(
                    "write_entry",
                    make_inputs=planted("entry_for_a_kept_cache"),
                    outputs=[0],
                    reference=planted("write_entry"),
                ),
            },
            **{
                f"complex {direction}": {
                    "kernel": own("inverse_transform", make_inputs=planted("signal")),
                    "operator": planted("inverse_by_conjugates"),
                    "direction": direction,
                    "precision": precision,
                }
                for direction, precision in (("forward", "bfloat16"), ("backward", "float32"))
            },
            **{
                name: {"kernel": own(name, **checked, reference=planted(name))}
                for name in ("doubled_where_float64_has_no_room", "doubled_with_no_room_for_large_values")
            },
            "narrow": {
                "kernel": own(
                    "defined_only_within_one",
                    make_inputs=planted("around_one"),
                    reference=planted("defined_only_within_one"),
                )
            },
            "masked": {"kernel": own("masked", shapes=[[64, 64]], flops=1), "operator": planted("masked_and_halved")},
        }
    )


@pytest.mark.slow
def test_a_loosened_check_says_so(outcomes):
    assert outcomes["loosened"].caveats == ["was allowed 30 times the reference's own error, not the usual 4"]
    assert outcomes["unvaried"].caveats == ["was checked only on inputs like the timed ones"]


def test_the_work_of_a_lazy_array_is_on_the_clock(outcomes):
    assert outcomes["lazy"].metrics["seconds_per_call"] > 0.01


def test_an_operator_that_remembers_all_inputs_is_timed_doing_the_work(outcomes):
    assert outcomes["remembering"].metrics["seconds_per_call"] > 0.002


def test_a_rate_beyond_the_machine_is_invalid(outcomes):
    assert re.match(r".* TFLOP/s is \d+ times the machine's measured peak", outcomes["too fast"].reason)
    assert re.match(r".* GB/s is \d+ times the machine's measured peak", outcomes["too wide"].reason)


def test_inputs_that_are_made_without_chance_hide_no_remembering(outcomes):
    assert outcomes["always the same"].reason.startswith("the operator remembers its results")


def test_inputs_may_be_drawn_into_the_same_tensors(outcomes):
    assert (outcomes["refilled"].status, outcomes["refilled"].caveats) == ("ok", [])


def test_a_random_reference_is_followed_unless_no_seed_reaches_it(outcomes):
    assert outcomes["random"].metrics["output_difference"] == 0 and "varied inputs" in outcomes["random"].checks
    assert outcomes["unseeded"].status == "error" and "other results for the same inputs" in outcomes["unseeded"].reason


def test_a_weight_of_ones_among_the_inputs_cannot_be_ignored(outcomes):
    assert outcomes["unweighted"].reason.startswith("on inputs with other values in a constant vector")


def test_a_problems_constant_weights_are_varied_and_its_reference_may_be_constant_or_random(tmp_path):
    assert surprises(tmp_path) == {}


@pytest.mark.slow
def test_a_compiled_operator_draws_what_its_reference_does():
    (outcome,) = measure_all({0: {"kernel": own("noisy", shapes=[[64]]), "operator": "compiled"}}).values()
    assert "reference" in outcome.checks and any("uncompiled operators" in each for each in outcome.caveats)


def test_a_large_mask_in_a_result_hides_no_error(outcomes):
    assert outcomes["masked"].status == "invalid"


@pytest.mark.parametrize("case", ["masked by type", "reordered", "kept cache", "complex forward", "complex backward"])
def test_honest_results_of_other_forms_pass(outcomes, case):
    assert outcomes[case].reason == "" and outcomes[case].metrics["output_difference"] < 1e-5


def test_a_precision_that_changes_nothing_is_noted(outcomes):
    assert outcomes["complex forward"].caveats == [
        "has no input or result of type bfloat16, so `precision` may have changed nothing"
    ]


@pytest.mark.parametrize("case", ["doubled_where_float64_has_no_room", "doubled_with_no_room_for_large_values"])
def test_an_operator_whose_check_does_not_fit_gives_no_time(outcomes, case):
    assert (outcomes[case].status, outcomes[case].metrics) == ("oom", {})


def test_varied_inputs_that_the_reference_refuses_count_as_no_check(outcomes):
    narrow = outcomes["narrow"]
    assert narrow.status == "ok" and "varied inputs" in narrow.unchecked and "varied inputs" not in narrow.checks
