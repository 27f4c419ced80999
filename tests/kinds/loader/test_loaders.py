"""The built-in loaders and datasets, on real libraries."""

import io
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from project import Project, reasons
from sklearn.datasets import load_digits, load_sample_images

from benchlib.ml.datasets.random import Random
from benchlib.ml.modalities.images import pipeline

ALL_CHECKS = {"count", "batch size", "ids", "order", "labels", "shape", "dtype", "pixels"}


def test_both_loaders_deliver_the_real_digits(tmp_path):
    project = Project(tmp_path / "a #1? {b}")
    project.write(
        "spec.yaml",
        """
        kind: loader
        dataset: digits
        epochs: 2
        matrix: {loader: [pytorch, webdataset], workers: [0, 2]}
        repeats: 1
        compare: {axis: loader}
        """,
    )
    assert [each["format"] for each in project.plan()["conversions"]] in (["files", "tar"], ["tar", "files"])
    project.run()
    records = project.records().values()
    assert len(records) == 4 and project.verdicts() == ["inconclusive"] * 2
    for record in records:
        assert (record["status"], set(record["checks"]), record["unchecked"]) == ("ok", ALL_CHECKS, {})
        series, metrics = record["series"], record["metrics"]
        assert series["epoch_samples"] == [1797, 1797]
        assert metrics["samples_per_s"] == pytest.approx(2 * 1797 / sum(series["epoch_seconds"]))
        assert sum(map(sum, series["batch_wait_seconds"])) <= sum(series["epoch_seconds"])
        assert {"python", "torch", "pillow"} <= set(record["versions"])

    stored = []
    for shard in project.folder.glob("results/data/digits-tar-*/payload/*.tar"):
        with tarfile.open(shard) as tar:
            members = [tar.extractfile(member).read() for member in tar]
        for data, label in zip(members[::2], members[1::2], strict=True):
            ink = (np.asarray(Image.open(io.BytesIO(data))) / 255 * 16).round()
            stored.append((int(label), ink.ravel().tolist()))
    digits = load_digits()
    assert sorted(stored) == sorted(zip(digits.target.tolist(), digits.data.tolist(), strict=True))

    assert "2 converted datasets" in project.call_warm("clean")
    assert project.measured_by(is_warm=True) == ([], set())
    assert not list(project.folder.glob("results/data/digits*"))


@pytest.mark.slow
def test_an_image_folder_as_people_have_them(project):
    for number in range(20):
        project.image(f"photos/{'cat' if number % 2 else 'dog'}/{number}.jpg", number, (30 + number, 40))
    project.image("photos/cat/grey.PNG", 20, mode="L")
    project.image("photos/cat/more/clear.png", 21, mode="RGBA")
    project.image("photos/dog/print.JPEG", 22, mode="CMYK")
    for junk in (".DS_Store", "cat/._0.jpg", "dog/notes.txt", "dog/broken.jpg"):
        project.write(f"photos/{junk}", b"not an image")
    project.write(
        "spec.yaml",
        """
        kind: loader
        dataset: {name: imagefolder, path: photos}
        image_size: 16
        batch_size: 8
        workers: 2
        cache: cold
        data_dir: photos/converted
        matrix: {loader: [pytorch, webdataset]}
        repeats: 1
        """,
    )
    output = project.run_warm()
    assert "dog/broken.jpg" in output and "prefetch covers the whole epoch" in output
    assert [(row["status"], row["samples"]) for row in project.table("trials")] == [("ok", "23")] * 2
    originals = {path.read_bytes() for path in project.folder.glob("photos/[cd][ao][tg]/**/*.*")}
    copies = [path.read_bytes() for path in project.folder.glob("photos/converted/*-files-*/payload/0/*")]
    assert len(copies) == 23 and set(copies) <= originals
    for record in project.records().values():
        read = record["metrics"]["storage_read_bytes"]
        assert read > 0 or any("cold trial" in warning for warning in record["warnings"])

    moved = Project(shutil.move(project.folder, project.folder.with_name("elsewhere")))
    for path in moved.folder.rglob("*"):
        path.touch()
    assert moved.plan()["to_run"] == 0
    moved.image("photos/cat/1.jpg", 99)
    new, why = moved.measured_by(is_warm=True)
    assert len(new) == 2 and why == {"the dataset changed"}
    (moved.folder / "photos/cat/1.jpg").rename(moved.folder / "photos/dog/1.jpg")
    assert reasons(moved.plan()) == {"the dataset changed"}


def test_limits_bounds_and_what_a_library_cannot_do(project):
    project.write(
        "spec.yaml",
        """
        kind: loader
        dataset: {name: random, samples: 1e6, size: 16, limit: 40}
        loader: webdataset
        batch_size: 4
        shuffle: no
        include: [{batches: 3}, {workers: 25}, {target: "cuda:0"}]
        repeats: 1
        """,
    )
    project.run_warm()
    whole, bounded, crowded, gpu = project.table("trials")
    assert (whole["samples"], bounded["samples"]) == ("40", "12")
    assert (crowded["status"], crowded["samples_per_s"]) == ("unsupported", "") and "shards (24)" in crowded["reason"]
    assert gpu["status"] == "unsupported"
    assert "cut short" in project.report.read_text()


def test_a_smoke_run_shrinks_the_data(project):
    project.write("spec.yaml", "kind: loader\ndataset: {name: random, samples: 1e7, size: 8}\nepochs: 1000")
    project.run_warm("spec.yaml", "--smoke")
    assert [row["samples"] for row in project.table("trials")] == ["128"]


def test_another_interpreter_needs_no_benchlib_and_a_missing_library_is_unsupported(project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.folder / "other"], check=True)
    (site,) = project.folder.glob("other/lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(name in entry.name for name in ("webdataset", "benchlib", "sklearn", "yaml", "psutil")):
            (site / entry.name).symlink_to(entry)
    project.write(
        "spec.yaml",
        """
        kind: loader
        dataset: {name: digits, limit: 50}
        python: other/bin/python
        matrix: {loader: [pytorch, webdataset]}
        compare: {axis: loader}
        repeats: 1
        """,
    )
    project.run_warm()
    assert [(row["status"], row["reason"]) for row in project.table("trials")] == [
        ("ok", ""),
        ("unsupported", "webdataset is not installed; run: pip install webdataset"),
    ]


def test_generated_images_are_as_large_as_photographs():
    crops = [
        photo[top : top + 224, left : left + 224]
        for photo in load_sample_images().images
        for top in (0, 200)
        for left in (0, 200, 400)
    ]
    real = np.mean([len(pipeline.encode(crop, "JPEG", quality=90)) for crop in crops])
    options = {"samples": 40, "size": 224, "classes": 10}
    dataset = Random().open(options, Path())
    sizes = [len(dataset[index][0]) for index in range(40)]
    assert np.mean(sizes) == pytest.approx(real, rel=0.3)
    assert sum(sizes) == pytest.approx(Random().extent(options, Path())[1], rel=0.2)
    assert max(sizes) > 1.5 * min(sizes) and dataset[3] == dataset[3]


def test_loading_all_decoders_leaves_the_common_ones_first():
    code = "from benchlib.ml.modalities.images.preparation import Image; print(*Image.ID)"
    formats = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split()
    assert {"JPEG", "PNG"} <= set(formats[:7]) and "WEBP" in formats


def test_the_image_pipeline_is_torchvisions_resize_and_crop():
    from torchvision import transforms

    photo = Image.fromarray(load_sample_images().images[0][:400, :600])
    expected = np.asarray(transforms.CenterCrop(100)(transforms.Resize(100)(photo))).transpose(2, 0, 1)
    assert abs(pipeline.to_array(photo, 100).astype(int) - expected).max() <= 1
