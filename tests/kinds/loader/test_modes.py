"""Ranks, models, transforms, the diagnosis and the metrics, each against planted truth."""

import json
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from libraries import chosen
from PIL import Image, ImageDraw
from sklearn.datasets import load_sample_images
from torchvision.transforms import v2

from benchlib.kinds.loader.metrics import shuffle_quality
from benchlib.ml.contracts.converted import Sample
from benchlib.ml.contracts.loading import ImageTransform
from benchlib.ml.modalities.images import pipeline
from benchlib.ml.modalities.images.preparation import Standard
from benchlib.report.details import Diagnosis
from benchlib.testing import samples

PLANTS = """
    import time
    import torch
    from PIL import Image
    from torch.utils.data import DataLoader

    class Pictures:
        targets = [0, 1] * 32

        def __init__(self, read=0.0, own_transform=0.0):
            self.read = read
            self.transform = lambda image: time.sleep(own_transform) or image

        def __len__(self):
            return 64

        def __getitem__(self, index):
            time.sleep(self.read)
            return self.transform(Image.new("RGB", (8, 8))), index % 2

    def weighted(dataset, batch_size=32):
        assert len(dataset.targets) == 64
        yield from DataLoader(dataset, batch_size, collate_fn=lambda items: torch.ones(len(items)))

    def slow(image):
        time.sleep(0.02)
        return image
"""


@pytest.mark.parametrize(("first", "remedy"), [(0.55, "while workers start"), (0.1, "Add workers")])
def test_more_workers_are_no_remedy_for_the_time_that_they_take_to_start(first, remedy):
    trial = SimpleNamespace(status="ok", metrics={"first_batch_seconds": first, "cpu_cores": 5})
    result = SimpleNamespace(trials=[trial], setting=lambda name: {"workers": "14"}.get(name, ""))
    assert remedy in Diagnosis(result, "", {"compute": 3.6, "preparation stall": 0.6}, 16, False).sentence


def test_each_planted_bottleneck_is_diagnosed(project):
    project.write("specs/plants.py", PLANTS)
    plants = {
        "fetch": "dataset: {name: plants.py:Pictures, read: 0.02}",
        "preparation": "dataset: {name: random, size: 8, samples: 64}\ncache: cold\ntransform: plants.py:slow",
        "preparation inside": "dataset: {name: plants.py:Pictures, own_transform: 0.02}",
        "fetch by my loader": "dataset: {name: plants.py:Pictures, read: 0.02}\nloader: plants.py:weighted\n"
        "transform: train",
        "compute": "dataset: {name: random, size: 8, samples: 64}",
    }
    for name, lines in plants.items():
        speed = 20 if name == "compute" else 640
        model = f"model: {{name: emulated, samples_per_s: {speed}}}"
        project.write(f"specs/{name}.yaml", f"kind: loader\nbatch_size: 8\nrepeats: 1\n{model}\n{lines}")
    output = project.run("specs")
    for name in plants:
        (trial,), cause = project.table("trials", name), name.split()[0]
        parts = {
            part: float(trial[column] or 0)
            for part in ("compute", "preparation", "fetch")
            for column in [f"{part}_seconds" if part == "compute" else f"{part}_stall_seconds"]
        }
        assert sum(parts.values()) == pytest.approx(float(trial["first_epoch_seconds"]))
        assert max(parts, key=parts.get) == cause and parts[cause] == pytest.approx(
            64 * (0.05 if cause == "compute" else 0.02), rel=0.25
        )
        assert float(trial["accelerator_utilisation"]) == pytest.approx(parts["compute"] / sum(parts.values()))
        assert output.partition(f"\n{name}\n")[2].partition("The bottleneck is ")[2].startswith(cause)
    unmeasured = project.headline("fetch_stall_seconds", "metric", "compute")["fetch_stall_seconds"]
    assert (unmeasured["value"], unmeasured["n"]) == ("", "0") and "cache: cold" in unmeasured["note"]
    assert output.count("`transform` and `image_size` did nothing") == 1
    assert "Where an epoch" in project.report.read_text()


@pytest.mark.slow
def test_ranks_train_one_model_on_unequal_shares(project):
    project.write(
        "nets.py",
        """
        import torch
        from torch import nn

        def linear(classes):
            return nn.Sequential(nn.Flatten(), nn.Linear(192, classes))

        class Frozen(nn.Linear):
            def __init__(self):
                super().__init__(1, 10)

            def forward(self, inputs):
                return 0 * super().forward(inputs.mean((1, 2, 3))[:, None])
        """,
    )
    project.write(
        "spec.yaml",
        """
        kind: loader
        dataset: {name: random, size: 8, samples: 50}
        loader: {name: webdataset, shard_size: 17}
        batch_size: 8
        model: nets.py:linear
        matrix: {ranks: [2]}
        include: [{ranks: 1, model: resnet18}, {ranks: 1, model: nets.py:Frozen}]
        repeats: 1
        """,
    )
    project.run_warm(status=1)
    shared, real, frozen = project.table("trials")
    assert [(row["status"], row["samples"]) for row in (shared, real)] == [("ok", "50")] * 2
    assert 0.5 < float(real["accelerator_utilisation"]) <= 1
    assert (frozen["status"], frozen["reason"]) == ("invalid", "the model's weights did not change")


@pytest.mark.slow
def test_a_users_loader_must_shard_itself_over_ranks(project):
    project.write(
        "mine.py",
        """
        import torch
        from torch.utils.data import BatchSampler, DataLoader, DistributedSampler

        def sharded():
            return DataLoader(range(41), 4, sampler=DistributedSampler(range(41)))

        def unsharded(dataset):
            return DataLoader(dataset, 4, shuffle=True)

        def unsharded_without_ids():
            return DataLoader(range(41), 4)

        def over_the_specs(dataset):
            return DataLoader(dataset, 4, sampler=DistributedSampler(dataset))

        def one_share():
            return DataLoader(range(40), 4, sampler=DistributedSampler(range(40), num_replicas=4, rank=0))

        def same_share():
            return DataLoader(range(40), 4, sampler=DistributedSampler(range(40), num_replicas=2, rank=0))

        def each_the_whole():
            sampler = DistributedSampler(range(40), num_replicas=1, rank=0)
            return DataLoader(range(40), batch_sampler=BatchSampler(sampler, 4, False))

        def seeded_by_rank(rank):
            return DataLoader(range(40), 4, sampler=DistributedSampler(range(40), seed=rank))

        def in_batches():
            return DataLoader(range(40), batch_sampler=BatchSampler(DistributedSampler(range(40)), 4, False))

        def own_batches():
            first = 20 * torch.distributed.get_rank()
            return DataLoader(range(40), batch_sampler=[range(at, at + 4) for at in range(first, first + 20, 4)])

        def own_part(rank):
            part = range(20 * rank, 20 * rank + 20)
            return DataLoader(part, 4, sampler=DistributedSampler(part, num_replicas=1, rank=0, seed=rank))
        """,
    )
    project.write(
        "spec.yaml",
        """
        kind: loader
        ranks: 2
        loader: mine.py:sharded
        include:
          - {loader: mine.py:unsharded, dataset: &data {name: random, size: 8, samples: 40}}
          - {loader: mine.py:unsharded_without_ids}
          - {loader: mine.py:over_the_specs, dataset: *data, transform: train}
          - {loader: mine.py:one_share, ranks: 1}
          - {loader: mine.py:in_batches}
          - {loader: mine.py:own_part}
          - {loader: mine.py:own_batches}
          - {loader: mine.py:same_share}
          - {loader: mine.py:each_the_whole}
          - {loader: mine.py:seeded_by_rank}
        repeats: 1
        """,
    )
    project.run_warm(status=1)
    sharded, unsharded, anonymous, augmented, share, *others = project.table("trials")
    assert {(trial["status"], trial["samples"]) for trial in others[:3]} == {("ok", "40")}
    for trial, why in zip(others[3:], ["num_replicas=2 and rank=0", "num_replicas=1", "the same seed"], strict=True):
        assert trial["status"] == "invalid" and why in trial["reason"]
    assert anonymous["status"] == "invalid" and "every rank reads the whole dataset" in anonymous["reason"]
    assert (augmented["samples"], share["samples"]) == ("40", "10")
    assert (sharded["samples"], sharded["padded_samples"]) == ("41", "1")
    assert unsharded["status"] == "invalid" and "does every rank read the whole dataset?" in unsharded["reason"]


@pytest.mark.slow
def test_a_detector_trains_on_boxes_and_a_filter_picks_their_images(project):
    samples.write_coco(project.folder / "coco", 8)
    project.write(
        "spec.yaml",
        "kind: loader\ndataset: {name: coco, path: coco}\nfilter: [cat]\nbatch_size: 1\nrepeats: 1\ndiagnose: no\n"
        "model: {name: torchvision, architecture: ssdlite320_mobilenet_v3_large}",
    )
    project.run_warm()
    (record,) = project.records().values()
    assert record["metrics"]["samples"] == 2 and {"loss", "weights", "boxes"} <= set(record["checks"])


@pytest.mark.parametrize("loader", chosen("pytorch", "dali", "ffcv"))
def test_boxes_follow_a_random_crop_and_flip(project, loader):
    """Each image is black with one white box, and the model looks whether the box it is given is that."""
    generator, annotations = random.Random(0), []
    for number in range(40):
        left, top = generator.randint(0, 70), generator.randint(0, 40)
        image = Image.new("RGB", (120, 80))
        ImageDraw.Draw(image).rectangle((left, top, left + 39, top + 29), "white")
        project.write(f"coco/train2017/{number}.jpg", pipeline.encode(np.asarray(image), "JPEG", quality=95))
        annotations.append({"image_id": number, "bbox": [left, top, 40, 30], "category_id": 1})
    listed = [{"id": number, "file_name": f"{number}.jpg"} for number in range(40)]
    content = {"images": listed, "annotations": annotations, "categories": [{"id": 1, "name": "box"}]}
    project.write("coco/annotations/instances_train2017.json", json.dumps(content))
    project.write(
        "judge.py",
        """
        import torch

        class Judge(torch.nn.Linear):
            def __init__(self):
                super().__init__(1, 1)

            def forward(self, images, targets):
                for image, target in zip(images, targets):
                    painted = torch.zeros(64, 64, dtype=torch.bool)
                    for left, top, right, bottom in target["boxes"].round().int():
                        painted[top:bottom, left:right] = True
                    assert (painted != (image[0] > 0.2)).float().mean() < 0.04, "a box is off its object"
                return {"loss": self.weight.sum()}
        """,
    )
    lines = f"loader: {loader}\ntransform: train\nmodel: judge.py:Judge\nimage_size: 64\nbatch_size: 8\nrepeats: 1"
    project.write("spec.yaml", f"kind: loader\ndataset: {{name: coco, path: coco}}\n{lines}")
    project.run_warm()
    assert project.table("trials")[0]["samples"] == "40"


def test_the_standard_transform_is_torchvisions():
    photo = Image.fromarray(load_sample_images().images[0][:400, :600])
    sample = Sample(0, pipeline.encode(np.asarray(photo), "PNG"), 0)
    theirs = v2.Compose(
        [
            v2.Resize((50, 50)),
            v2.ToImage(),
            v2.ToDtype(torch.float32, True),
            v2.Normalize(ImageTransform.MEAN, ImageTransform.DEVIATION),
        ]
    )
    assert Standard(ImageTransform(50, "none", normalise=True))(sample).inputs == pytest.approx(
        theirs(photo).numpy(), abs=1e-5
    )

    random.seed(0)
    torch.manual_seed(0)
    ours = np.array([pipeline.window(600, 400, "random") for _ in range(3000)])
    drawn = [
        v2.RandomResizedCrop.get_params(photo, ImageTransform.CROP_AREA, ImageTransform.CROP_ASPECT)
        for _ in range(3000)
    ]
    windows = np.array([(left, top, left + width, top + height) for top, left, height, width in drawn])
    assert ours.mean(0) == pytest.approx(windows.mean(0), abs=8) and ours.std(0) == pytest.approx(windows.std(0), abs=8)
    plain = Standard(ImageTransform(8))(sample).inputs
    flipped = [Standard(ImageTransform(8, flip=True))(sample).inputs for _ in range(100)]
    assert 30 < sum((each == plain[..., ::-1]).all() for each in flipped) < 70


@pytest.mark.slow
def test_other_decoders_and_transforms_are_checked_as_far_as_they_can_be(project):
    samples.write_folder(project.folder / "photos", 60)
    project.write(
        "mine.py",
        """
        from dataclasses import replace
        from torchvision.transforms import v2
        from torch.utils.data import DataLoader

        def augment(image_size, angle):
            return v2.Compose([v2.RandomRotation(angle), v2.Resize((image_size, image_size)), v2.ToImage()])

        def lazy(dataset, batch_size):
            dataset.prepare.standard = replace(dataset.prepare.standard, flip=False)
            return DataLoader(dataset, batch_size, shuffle=True)
        """,
    )
    project.write(
        "spec.yaml",
        """
        kind: loader
        dataset: {name: imagefolder, path: photos}
        image_size: 32
        batch_size: 8
        loader.decoder: torchvision
        loader: pytorch
        include:
          - {loader.decoder: pillow, transform: {name: mine.py:augment, angle: 20}}
          - {loader: mine.py:lazy, transform: {flip: true}}
        repeats: 1
        """,
    )
    project.run_warm(status=1)
    decoder, augmented, lazy = project.table("trials")
    assert 0 < float(decoder["pixel_difference"]) < 1.5 and augmented["status"] == "ok"
    assert "pixels: your transform has random steps" in project.report.read_text()
    assert lazy["status"] == "invalid" and lazy["reason"].startswith("no random steps")


def test_shuffle_quality_follows_the_mixing():
    generator, stored = random.Random(0), range(12_800)

    def in_blocks(size):
        return [each for start in range(0, len(stored), size) for each in generator.sample(stored[start:][:size], size)]

    assert shuffle_quality(in_blocks(12_800), stored) == pytest.approx(1, abs=0.02)
    # A true shuffle shows 64 * (1 - (63 / 64) ** 64) = 40.6 of 64 parts; a block of 800 holds 4.
    assert shuffle_quality(in_blocks(800), stored) == pytest.approx(4 / 40.6, rel=0.05)
    assert shuffle_quality(list(stored), stored) < 0.04


@pytest.mark.slow
def test_a_small_shuffle_buffer_is_noted_and_conversion_has_no_interval(project):
    project.write(
        "spec.yaml",
        """
        kind: loader
        dataset: digits
        matrix: {loader: [pytorch, {name: webdataset, shuffle_buffer: 30}]}
        compare: {axis: loader}
        repeats: 2
        """,
    )
    project.run_warm()
    quality = project.headline("shuffle_quality", "loader")
    assert float(quality["webdataset"]["value"]) < 0.3 and float(quality["pytorch"]["value"]) > 0.95
    assert "mixes its samples weakly" in project.headline("samples_per_s", "loader")["webdataset"]["note"]
    size = project.headline("disk_bytes", "loader")["webdataset"]
    on_disk = sum(path.stat().st_size for path in project.folder.glob("results/data/*-tar-*/payload/*"))
    assert float(size["value"]) == pytest.approx(on_disk, rel=0.05) and (size["n"], size["low"]) == ("1", "")
    assert project.headline("conversion_seconds", "loader")["webdataset"]["ratio_low"] == ""


def test_waits_cpu_and_memory_cover_the_whole_tree_once(project):
    project.write(
        "tree.py",
        """
        import os, time

        def burn():
            until = time.process_time() + 0.3
            while time.process_time() < until:
                pass

        def make(megabytes):
            shared = b"x" * (megabytes << 20)
            return batches(shared)

        def batches(shared):
            for orphan in (False, True):  # workers that end before the epoch does; nobody waits for the second
                read, write = os.pipe()
                if not os.fork():
                    if not (orphan and os.fork()):
                        burn()
                    os._exit(0)
                os.close(write)
                os.read(read, 1)
                os.wait()
            for _ in range(3):  # workers that share its memory
                if not os.fork():
                    time.sleep(60)
            for number in range(99):
                time.sleep(0.2 if number < 8 else 0)
                yield [0]
        """,
    )
    project.write("spec.yaml", "kind: loader\nloader: tree.py:make\nmatrix: {loader.megabytes: [0, 300]}\nrepeats: 1")
    project.run_warm()
    small, large = project.table("trials")
    assert 0.58 < float(small["cpu_seconds"]) < 0.8
    assert float(large["peak_memory_bytes"]) - float(small["peak_memory_bytes"]) == pytest.approx(300 << 20, rel=0.1)
    assert float(small["batch_wait_p50_ms"]) < 2 and 200 <= float(small["batch_wait_p95_ms"]) < 230
    assert float(small["first_batch_seconds"]) >= 0.8 and small["later_epoch_seconds"] == ""
