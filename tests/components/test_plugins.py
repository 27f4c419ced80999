"""Users' own loaders and datasets."""

import os
import re
import shutil
from dataclasses import dataclass

import numpy as np
import pytest
from below_workflow import loader_task, measured, outcome_of
from project import SUPPORT, Project, reasons

from benchlib.core.contracts import Invalid
from benchlib.ml.loading.counting import find_counter

FAULTS = {
    "drops": "dropped samples: an epoch delivered 99 of 100",
    "duplicates": "duplicate samples: 1 came more than once",
    "mislabels": "wrong labels: 1 of 100",
    "unshuffled": "not shuffled:",
    "interleaved": "not shuffled:",
    "within_batches": "each batch held neighbouring samples",
    "same_order": "two epochs had the same order",
    "pixels": "wrong pixels",
    "dtype": "wrong dtype",
    "shape": "wrong shape",
    "batch_size": "wrong batch size",
}


def outcomes(project, by):
    return {row[by]: row for row in project.table("trials")}


def test_a_faulty_loader_is_invalid_with_the_cause(project):
    project.write("faulty.py", (SUPPORT / "faulty_loaders.py").read_text())
    project.write(
        "spec.yaml",
        f"""
        kind: loader
        dataset: {{name: digits, limit: 100}}
        loader: faulty.py:make
        batch_size: 10
        epochs: 2
        matrix: {{loader.fault: [none, {", ".join(FAULTS)}]}}
        repeats: 1
        """,
    )
    project.run_warm(status=1)
    found = outcomes(project, "loader.fault")
    assert found["none"]["status"] == "ok"
    for fault, cause in FAULTS.items():
        assert (found[fault]["status"], found[fault]["samples_per_s"]) == ("invalid", ""), fault
        assert cause in found[fault]["reason"]


EXISTING = """
    import torch
    from torch.utils.data import DataLoader, Dataset, IterableDataset

    class Reviews(Dataset):
        def __len__(self):
            return 50

        def __getitem__(self, index):
            return {"tokens": torch.full((7,), index), "text": "fine", "meta": {"stars": 3}}

    class Unsharded(IterableDataset):
        def __iter__(self):
            return (torch.full((3,), index) for index in range(100))

    def make(batch_size=4, num_workers=0):
        return DataLoader(Reviews(), batch_size=batch_size, num_workers=num_workers, shuffle=True)

    def unsharded():
        return DataLoader(Unsharded(), batch_size=10, num_workers=2)

    ready = DataLoader(Reviews(), batch_size=16, drop_last=True)
"""


def test_an_existing_dataloader_is_measured_unchanged(project):
    project.write("mine/data.py", EXISTING)
    project.write(
        "spec.yaml",
        """
        kind: loader
        matrix: {loader: [mine/data.py:make, "mine.data:ready", mine/data.py:unsharded]}
        repeats: 1
        """,
    )
    project.write(
        "swept.yaml",
        """
        kind: loader
        workers: 2
        batch_size: 25
        matrix: {loader: [mine/data.py:make, "mine.data:ready"]}
        repeats: 1
        """,
    )
    project.run("spec.yaml", "swept.yaml", status=1)
    made, ready, unsharded = project.table("trials")
    assert (made["status"], made["samples"], ready["status"], ready["samples"]) == ("ok", "50", "ok", "48")
    assert "batch_size" not in made
    assert unsharded["status"] == "invalid" and "every worker delivered the same" in unsharded["reason"]
    swept, ignored = project.table("trials", "swept")
    (record,) = (each for each in project.records().values() if each["trial"] == swept["trial"])
    assert len(record["series"]["batch_wait_seconds"][0]) == 2
    assert ignored["status"] == "unsupported" and "takes no `workers`" in ignored["reason"]
    assert "ids, order, labels, shape, dtype, pixels: the batches carry no ids" in project.report.read_text()


@pytest.mark.parametrize(
    ("lines", "samples"),
    [
        ("loader: {name: sized.py:make, samples: 992}", 992),
        ("loader: {name: sized.py:make, samples: 8001, drop_last: true}", 8001),
        ("loader: {name: sized.py:make, samples: 8000}\nbatches: 40", 1280),
        ("loader: {name: sized.py:in_batches, samples: 8001}", 8001),
    ],
)
def test_a_loader_with_a_length_says_its_samples_an_epoch_apart_from_documented_dropping(project, lines, samples):
    project.write(
        "sized.py",
        """
        from torch.utils.data import BatchSampler, DataLoader

        def make(samples, drop_last=False):
            return DataLoader(range(samples), 32, drop_last=drop_last)

        def in_batches(samples):
            return DataLoader(range(samples), batch_sampler=BatchSampler(range(samples), 32, drop_last=True))
        """,
    )
    assert measured(project, loader_task(project, lines))["observed"]["samples an epoch"] == samples


def test_a_sampler_inside_a_batch_sampler_is_told_the_epoch_and_gives_the_count(project):
    project.write(
        "inner.py",
        """
        import torch
        from torch.utils.data import BatchSampler, DataLoader, DistributedSampler

        class Told(DistributedSampler):
            def __iter__(self):
                with open(__file__.replace("inner.py", "epochs.txt"), "a") as told:
                    print(self.epoch, file=told)
                return super().__iter__()

        def make(kept=40):
            batches = BatchSampler(Told(range(40), num_replicas=1, rank=0, shuffle=False), 8, drop_last=False)
            collate = lambda rows: torch.tensor([row for row in rows if row < kept])
            return DataLoader(range(40), batch_sampler=batches, collate_fn=collate)
        """,
    )
    whole = measured(project, loader_task(project, "loader: inner.py:make\nepochs: 3"))
    assert "count" in whole["checks"] and (project.folder / "epochs.txt").read_text().split() == ["0", "1", "2"]
    lossy = outcome_of(project, loader_task(project, "loader: {name: inner.py:make, kept: 39}"))
    assert lossy["status"] == "invalid" and "delivered 39 of 40" in lossy["reason"]


def test_batches_whose_shape_misleads_are_counted_rightly_or_flagged(project):
    project.write(
        "odd.py",
        """
        import time
        import torch
        from torch.nn.utils.rnn import pad_sequence
        from torch.utils.data import DataLoader, IterableDataset
        from benchlib import Batch

        class Noisy(IterableDataset):
            def __iter__(self):
                return (torch.rand(4) for _ in range(64))

        def time_first():
            # The first batch is as long as it is wide, and only the later ones give it away.
            return DataLoader([torch.ones(8 if n < 8 else 30) for n in range(70)], 8, collate_fn=pad_sequence)

        def two_crops():
            return DataLoader(range(70), 8, collate_fn=lambda items: Batch(None, items * 2, None))

        def noisy():
            return DataLoader(Noisy(), 4, num_workers=2)

        def both():
            return time_first(), time_first()

        def eager():
            time.sleep(0.2)
            return iter([[0, 1]])
        """,
    )
    loaders = ", ".join(f"odd.py:{name}" for name in ("time_first", "two_crops", "noisy", "both", "eager"))
    project.write("spec.yaml", f"kind: loader\nmatrix: {{loader: [{loaders}]}}\ncompare: {{axis: loader}}\nrepeats: 1")
    output = project.run_warm(status=1)
    assert [row["samples"] for row in project.table("trials")] == ["70", "140", "128", "", "2"]
    assert "each worker may be reading the whole iterable dataset" in output and "several loaders" in output
    assert "ran with batch_size 4, and the baseline with 8" in output
    assert re.search(
        r"140\b.*, and the baseline\D*70", project.headline("samples_per_s", "loader")["odd.py:two_crops"]["note"]
    )
    assert "took longer to set up" in project.headline("samples_per_s", "loader")["odd.py:eager"]["note"]


@pytest.mark.slow
def test_what_a_plugins_options_name_counts_unless_it_writes_there(project):
    project.write(
        "mine.py",
        """
        import os, tempfile

        def make(files, root, logs):
            os.makedirs(logs, exist_ok=True)
            tempfile.mkstemp(dir=logs)
            yield [0]

        def rows(path):
            return open(path).read().split()
        """,
    )
    for name in ("a.csv", "parts/1.csv", "images/1.jpg"):
        project.write(name, "1 2")
    options = f"files: [{project.folder}/a.csv, parts/*.csv], root: images, logs: logs"
    project.write("spec.yaml", f"kind: loader\nloader: {{name: mine.py:make, {options}}}\nrepeats: 2")
    project.write("data.yaml", "kind: loader\ndataset: {name: mine.py:rows, path: a.csv}\nrepeats: 1")
    project.run_warm("spec.yaml", "data.yaml")
    moved = Project(shutil.move(project.folder, project.folder.with_name("moved")))
    moved.edit("spec.yaml", str(project.folder), str(moved.folder))
    assert moved.plan("spec.yaml", "data.yaml")["to_run"] == 0
    for name, shown in [("parts/1.csv", "parts/*.csv"), ("images/1.jpg", "images"), ("a.csv", moved.folder / "a.csv")]:
        moved.write(name, "1 2 3")
        assert any(str(shown) in reason for reason in reasons(moved.plan()))
    assert len(moved.plan("data.yaml")["conversions"]) == 1


def test_throughput_covers_the_whole_epoch_and_its_first_batch(project):
    project.write(
        "slow.py",
        """
        import time

        def endless(rate, version, tag):
            assert (rate * 1000, f"{version}", version, tag) == (1, "2.10", 2.1, "on")
            time.sleep(0.5)
            while True:
                yield {"text": ["word"] * 10}
        """,
    )
    project.write(
        "spec.yaml",
        """
        kind: loader
        loader: {name: slow.py:endless, rate: 1e-3, version: 2.10, tag: on}
        batches: 5
        epochs: 2
        repeats: 1
        """,
    )
    project.run_warm()
    (trial,) = project.table("trials")
    assert (trial["samples"], trial["loader.version"], trial["loader.rate"]) == ("100", "2.10", "1e-3")
    assert 88 < float(trial["samples_per_s"]) <= 100
    assert 0.5 <= float(trial["first_batch_seconds"]) < 0.57


def test_a_plugin_that_fails_gets_its_status(project):
    project.write(
        "bad.py",
        """
        import os, sys, time

        def crashes():
            raise KeyError("image")
        def hangs():
            time.sleep(600)
        def dies():
            os.kill(os.getpid(), 9)
        def exits():
            sys.exit(0)
        def hoards():
            return bytearray(2**60)
        def empty():
            return iter([])
        def nothing():
            pass
        """,
    )
    expected = {
        "crashes": ("error", "KeyError: 'image'"),
        "hangs": ("timeout", "timeout of 3 s"),
        "dies": ("error", "SIGKILL"),
        "exits": ("error", "exited before"),
        "hoards": ("oom", "MemoryError"),
        "empty": ("invalid", "no samples"),
        "nothing": ("invalid", "not an iterable"),
        "absent": ("error", "no attribute 'absent'"),
    }
    loaders = ", ".join(f"bad.py:{name}" for name in expected)
    project.write("spec.yaml", f"kind: loader\nmatrix: {{loader: [{loaders}]}}\ntimeout: 3\nrepeats: 1")
    project.run_warm(status=1)
    for loader, row in outcomes(project, "loader").items():
        status, cause = expected[loader.removeprefix("bad.py:")]
        assert row["status"] == status and cause in row["reason"], row


@pytest.mark.slow
def test_an_edited_plugin_or_import_reruns_what_depends_on_it(project):
    project.write(
        "mine.py",
        """
        import importlib, os
        import helper

        def make():
            if os.fork() == 0:  # as a DataLoader's worker would
                importlib.import_module("late" + "comer")
                os._exit(0)
            os.wait()
            yield [0] * helper.SIZE
        """,
    )
    project.write("other.py", "def make():\n    yield [0]")
    project.write("helper.py", "SIZE = 2")
    project.write("latecomer.py", "")
    project.write("spec.yaml", "kind: loader\nmatrix: {loader: [mine.py:make, other.py:make]}\nrepeats: 1")
    project.run_warm()
    project.write("unrelated.py", "")
    for name, text in [("mine.py", "\n# edited"), ("helper.py", "\nSIZE = 30"), ("latecomer.py", "\n# edited")]:
        project.write(name, (project.folder / name).read_text() + text + "\n")
        new, why = project.measured_by(is_warm=True)
        assert [record["settings"]["loader"] for record in new] == ["mine.py:make"]
        assert why == {f"{name} changed"}
    assert outcomes(project, "loader")["mine.py:make"]["samples"] == "30"

    project.edit("spec.yaml", "repeats", "compare: {axis: loader}\nrepeats")
    project.run_warm()
    project.write("latecomer.py", "")
    assert reasons(project.plan()) == {"latecomer.py changed", "shares its rounds with another: latecomer.py changed"}


def test_an_entry_point_is_a_loader_and_its_library_version_counts(project):
    project.write("site-packages/acme.py", "def batches():\n    yield [0, 1, 2]")
    project.write("site-packages/acme-1.0.dist-info/METADATA", "Name: acme\nVersion: 1.0")
    project.write("site-packages/acme-1.0.dist-info/RECORD", "acme.py,,")
    project.write("site-packages/acme-1.0.dist-info/entry_points.txt", "[benchlib.loaders]\nacme = acme:batches")
    project.write("spec.yaml", "kind: loader\nloader: acme\nrepeats: 1")
    installed = {"env": os.environ | {"PYTHONPATH": str(project.folder / "site-packages")}}
    assert "acme (plug-in)" in project.call("list", **installed)
    project.run(**installed)
    assert project.table("trials")[0]["samples"] == "3"
    project.edit("site-packages/acme-1.0.dist-info/METADATA", "1.0", "1.1")
    assert reasons(project.plan(**installed)) == {"acme changed from 1.0 to 1.1"}


@pytest.mark.slow
def test_a_torch_dataset_goes_through_the_builtin_loaders(project):
    project.write("texts.py", EXISTING)
    project.write(
        "pictures.py",
        """
        import io
        from PIL import Image

        def decoded(count):
            return [(Image.new("L", (6, 6), index), index) for index in range(count)]

        def encoded():
            buffers = [io.BytesIO() for _ in range(30)]
            for buffer, (image, _) in zip(buffers, decoded(30)):
                image.save(buffer, "PNG")
            return [(buffer.getvalue(), 1) for buffer in buffers]

        def broken():
            raise OSError("the disk is not mounted")
        """,
    )
    project.write(
        "spec.yaml",
        """
        kind: loader
        matrix:
          dataset: [texts.py:Reviews, {name: pictures.py:decoded, count: 30, limit: 20}, pictures.py:encoded,
                    pictures.py:broken]
          loader: [pytorch, webdataset]
        exclude: [{dataset: pictures.py:decoded, loader: webdataset}, {dataset: pictures.py:encoded, loader: pytorch}]
        compare: {axis: loader}
        repeats: 1
        """,
    )
    project.run_warm(status=1)
    trials = project.table("trials")
    assert [row["samples"] for row in trials] == ["50", "50", "20", "30", "", ""]
    assert all(row["status"] == "error" and "the disk is not mounted" in row["reason"] for row in trials[4:])
    checks = {record["settings"]["dataset"]: record["checks"] for record in project.records().values()}
    assert "ids" in checks["texts.py:Reviews"] and "pixels" in checks["pictures.py:encoded"]
    notes = [row["note"] for row in project.table("summary") if row["metric"] == "samples_per_s"]
    assert "work is not timed" in notes[1] and "work is not timed" not in notes[0]
    assert not list(project.folder.glob("results/data/*draft*"))
    project.edit("texts.py", "return 50", "return 60")
    assert reasons(project.plan()) == {"texts.py changed; the dataset changed", "retry after error"}


@dataclass
class Fields:
    inputs: object
    name: str = "train"


def array(*shape):
    return np.zeros(shape)


@pytest.mark.parametrize(
    ("batch", "batch_size"),
    [
        (array(5, 3), None),
        ((array(5, 3), array(5, 3)), None),
        ([array(5, 3, 8, 8), array(5)], None),
        ({"x": array(5, 2), "names": ["a"] * 5, "epoch": 1}, None),
        ({"inner": {"x": array(5, 2)}}, 64),
        ({"weights": array(9), "x": array(5, 2)}, 5),
        (Fields(array(5, 2)), None),
        (["text"] * 5, None),
        ([{"label": 1}] * 5, None),
        ([array(3, 8, 8)] * 5, 5),
        ([array(5, 9)] * 3, 5),
        (((array(3, 8, 8),) * 5, ({"boxes": array(2, 4)},) * 5), 5),
    ],
)
def test_samples_are_counted_in_any_batch(batch, batch_size):
    assert find_counter(batch, batch_size)(batch) == 5


@pytest.mark.parametrize("batch", [[array(3, 8, 8)] * 5, {"weights": array(9), "x": array(5, 2)}, 7, "text"])
def test_an_ambiguous_batch_is_not_guessed_at(batch):
    with pytest.raises(Invalid, match="set batch_size"):
        find_counter(batch, None)
