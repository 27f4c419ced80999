"""What-if answers where the parts are planted."""

from types import SimpleNamespace

import pytest
from project import browse

from benchlib.results.predictions import added_seconds, what_ifs

DATA = """
    import time, torch

    class Slow(torch.utils.data.Dataset):
        def __len__(self):
            return 40
        def __getitem__(self, index):
            time.sleep(0.04)
            return torch.zeros(3, 4, 4), 0
"""


@pytest.mark.slow
def test_a_loader_is_predicted_from_its_parts(project):
    project.write("data.py", DATA)
    model = "{name: emulated, seconds_per_batch: 0.04}"
    project.write("spec.yaml", f"kind: loader\ndataset: data.py:Slow\nmodel: {model}\nbatch_size: 2\nrepeats: 1")
    project.run()
    ratios = {row["what_if"]: float(row["ratio"]) for row in project.table("predictions")}
    # 1.6 s of loading and 0.8 s of compute, in turn. Two workers halve the first, and overlap it with the second.
    assert ratios["an accelerator twice as fast"] == pytest.approx(2.4 / 2.0, rel=0.05)
    assert ratios["2 workers"] == pytest.approx(2.4 / 0.88, rel=0.15)
    with browse(project.report) as page:
        assert "predictions, not measurements" in page.inner_text("body")
        assert page.locator(".predictions tbody").count() == len(ratios)


@pytest.mark.parametrize(("stall", "factor"), [(0.0, 1), (0.5, 2)])
def test_a_trial_with_no_fetch_stall_counts_towards_the_gain_from_a_cache(stall, factor):
    record = SimpleNamespace(metrics={"stall_seconds": 1, "fetch_stall_seconds": stall}, settings={}, observed={})
    assert dict(what_ifs(record)) == {"all the data fits in the cache": factor}


def event(rank, name, start, length, **more):
    return {"ph": "X", "pid": rank, "name": name, "ts": 1000 * start, "dur": 1000 * length, **more}


@pytest.mark.parametrize(("second_bucket", "added_ms"), [(50, 5), (12, 10)])
def test_a_replay_hides_transfers_that_overlap_the_backward_pass(second_bucket, added_ms):
    """Two buckets of 10 ms take 15 ms each on four ranks. The first delays the second only if that is ready early."""
    end = max(second_bucket, 20) + 10
    buckets = [(10, 10), (second_bucket, end - second_bucket)]
    events = [event(rank, "gloo:all_reduce", *bucket) for rank in (1, 2) for bucket in buckets]
    events.append(event(1, "Optimizer.step#SGD.step", end + 1, 1, cat="user_annotation"))
    assert added_seconds({"traceEvents": events}, 2, 4) == pytest.approx(added_ms / 1000)
