"""`resume: true`, on loaders whose faults are known and on the libraries that offer a saved state."""

import pytest
from below_workflow import loader_task, measured, outcome_of
from libraries import CHOSEN
from project import SUPPORT

PLANTED = f"resume: true\nsource: {SUPPORT}\nloader: {{name: planted_resumes.py:Counting, %s}}\n"
WITH_STATE = {"datasets", "grain", "litdata", "streaming", "torchdata"}


def test_the_time_to_the_next_batch_reaches_the_table_and_the_terminal(project):
    project.write("spec.yaml", "kind: loader\nrepeats: 1\n" + PLANTED % "fault: slow")
    assert "resume, s" in project.run_warm()
    (row,), (record,) = project.table("trials"), project.records().values()
    assert 0.3 <= float(row["resume_seconds"]) < 3 and float(row["resume_after_batches"]) == 6
    assert "resume" in record["checks"] and sum(record["series"]["epoch_seconds"]) < 0.3


@pytest.mark.parametrize(
    ("options", "more", "reason"),
    [
        ("fault: starts again", "", "repeated samples: after a resume at batch 6, 48 came again"),
        ("fault: starts again, ids: false", "", "the epoch had 144 in place of 96"),
        ("fault: starts again", "batches: 2", "at batch 2, 16 came again"),
        ("fault: shuffles anew", "", "repeated samples"),
        ("fault: skips", "", "lost samples: after a resume at batch 6, the epoch ended after 88"),
        ("fault: skips, ids: false", "", "lost samples"),
        ("fault: skips", "ranks: 2", "at batch 3, the epoch ended after 80"),
    ],
)
def test_going_on_from_the_wrong_place_is_invalid(project, options, more, reason):
    outcome = outcome_of(project, loader_task(project, PLANTED % options + more))
    assert outcome["status"] == "invalid" and reason in outcome["reason"] and not outcome["metrics"]


@pytest.mark.parametrize(
    ("options", "more", "reason"), [("ids: false", "", "no ids"), ("ids: true", "batches: 2", "short")]
)
def test_what_could_not_be_checked_is_said(project, options, more, reason):
    outcome = measured(project, loader_task(project, PLANTED % options + more))
    assert "resume" not in outcome["checks"] and reason in outcome["unchecked"]["resume"]


@pytest.mark.parametrize("loader", CHOSEN)
def test_a_library_resumes_or_says_that_it_cannot(project, loader):
    spec = f"loader: {loader}\nresume: true\ndataset: {{name: random, samples: 203, size: 8}}\nbatch_size: 8\n"
    ways = ["shuffle: false\nranks: 2"] if loader == "datasets" else ["workers: 2", "workers: 0\nranks: 2"]
    if loader not in WITH_STATE:
        outcome = outcome_of(project, loader_task(project, spec + "workers: 1"))
        assert outcome["status"] == "unsupported" and "offers no saved state" in outcome["reason"]
        return
    for way in ways:
        assert "resume" in measured(project, loader_task(project, spec + way))["checks"]
