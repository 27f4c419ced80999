"""Datasets in their published layouts, held to torchvision's readers and to known truth."""

import functools
import gzip
import hashlib
import http.server
import io
import json
import os
import pickle
import re
import shutil
import struct
import threading
from pathlib import Path

import numpy as np
import pytest
import torchvision
from PIL import Image
from project import CHECKOUT, require
from sklearn.datasets import load_digits

from benchlib.core.contracts import Invalid
from benchlib.ml import catalog, origin
from benchlib.ml.modalities.boxes import packing
from benchlib.ml.modalities.images import pipeline
from benchlib.spec.load import load_specs
from benchlib.testing import samples

FASHION = Path("/usr/share/datasets/fashion-mnist")


def opened(project, dataset):
    (spec,) = load_specs([project.write("spec.yaml", f"kind: loader\ndataset: {dataset}")])
    settings = spec.configurations[0].settings
    return catalog.dataset(settings["dataset"]).open(origin.dataset_options(settings), project.folder)


def contents(items, indices=None):
    pairs = (items[index] for index in indices or range(len(items)))
    return [(np.asarray(pipeline.decode(data)).tolist(), label) for data, label in pairs]


def idx_files(count=60):
    digits = load_digits()
    pixels, labels = (digits.images[:count] * 15).astype("u1"), digits.target[:count].astype("u1")
    files = {
        "train-images-idx3-ubyte": struct.pack(">4I", 0x803, count, 8, 8) + pixels.tobytes(),
        "train-labels-idx1-ubyte": struct.pack(">2I", 0x801, count) + labels.tobytes(),
    }
    return files, list(zip(pixels.tolist(), labels.tolist(), strict=True))


@pytest.mark.parametrize("spelling", ["{}", "{}.gz", "MNIST/raw/{}", "dotted", "upper"])
def test_mnist_as_it_is_found(project, spelling):
    files, truth = idx_files()
    for name, content in files.items():
        name = {"dotted": name.replace("-idx", ".idx"), "upper": f"{name}.gz".upper()}.get(
            spelling, spelling.format(name)
        )
        project.write(f"data/{name}", gzip.compress(content) if name.lower().endswith(".gz") else content)
    assert contents(opened(project, "{name: MNIST, path: data}")) == truth


def test_the_real_fashion_mnist_is_what_torchvision_reads(project):
    require(FASHION.is_dir(), "Debian's dataset-fashion-mnist")
    for archive in FASHION.iterdir():
        project.write(f"FashionMNIST/raw/{archive.stem}", gzip.decompress(archive.read_bytes()))
    for split, count in (("train", 60_000), ("test", 10_000)):
        theirs = torchvision.datasets.FashionMNIST(project.folder, train=split == "train")
        ours, some = opened(project, f"{{name: FashionMNIST, path: {FASHION}, split: {split}}}"), range(0, count, 997)
        assert len(ours) == count
        assert contents(ours, some) == [(theirs.data[index].tolist(), theirs[index][1]) for index in some]
    assert list(catalog.dataset("fashion-mnist").names) == theirs.classes


def cifar_batches():
    pixels = np.stack([np.asarray(image.resize((32, 32))) for image in samples.crops(20)])
    rows, labels = pixels.transpose(0, 3, 1, 2).reshape(20, -1), [number % 10 for number in range(20)]
    batches = {f"data_batch_{n + 1}": (rows[4 * n : 4 * n + 4], labels[4 * n : 4 * n + 4]) for n in range(5)}
    return batches, list(zip(pixels.tolist(), labels, strict=True))


@pytest.mark.parametrize("layout", ["python", "binary", "archive"])
def test_cifar10_in_each_published_form(project, layout):
    batches, truth = cifar_batches()
    for name, (rows, labels) in batches.items():
        if layout == "binary":
            project.write(f"data/cifar-10-batches-bin/{name}.bin", np.column_stack([np.uint8(labels), rows]).tobytes())
        else:
            project.write(f"data/cifar-10-batches-py/{name}", pickle.dumps({"data": rows, "labels": labels}, 2))
    if layout == "archive":
        shutil.make_archive(
            project.folder / "data/cifar-10-python", "gztar", project.folder / "data", "cifar-10-batches-py"
        )
        shutil.rmtree(project.folder / "data/cifar-10-batches-py")
    assert contents(opened(project, "{name: CIFAR-10, path: data}")) == truth


def test_a_cifar_pickle_runs_no_code(project):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(project.folder / "ran"),)

    project.write("data/test_batch", pickle.dumps(Payload()))
    with pytest.raises(Invalid, match="test_batch does not hold a CIFAR-10 batch"):
        opened(project, "{name: cifar10, path: data, split: test}")
    assert not (project.folder / "ran").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-9], "is cut short"),
        (lambda content: b"<html>Not found</html>", "is not an IDX file"),
        (lambda content: content[:7] + b"\1" + content[8:], "has 1 images, but"),
    ],
)
def test_a_damaged_idx_file_is_named(project, damage, message):
    for name, content in idx_files()[0].items():
        project.write(f"data/{name}", damage(content) if "images" in name else content)
    with pytest.raises(Invalid, match=f"train-images-idx3-ubyte {message}"):
        contents(opened(project, "{name: mnist, path: data}"))


@pytest.mark.parametrize("layout", ["folders", "zips", "saved on Windows", "numbers as text"])
def test_coco_gives_each_image_its_boxes(project, layout):
    root = project.folder / "coco"
    samples.write_coco(root, 9)
    file = root / "annotations/instances_train2017.json"
    content = json.loads(file.read_text())
    content["annotations"].append({"image_id": 0, "bbox": [0, 0, 9, 9], "category_id": 1, "iscrowd": 1})
    if layout == "numbers as text":
        content = json.loads(json.dumps(content), parse_int=str, parse_float=str)
    windows = layout == "saved on Windows"
    file.write_text(
        json.dumps(content, indent=1), "utf-8-sig" if windows else "utf-8", newline="\r\n" if windows else ""
    )
    if layout == "zips":
        for archive, part in (("annotations_trainval2017", "annotations"), ("train2017", "train2017")):
            shutil.make_archive(root / archive, "zip", root, part)
            shutil.rmtree(root / part)
    items = opened(project, "{name: coco, path: coco}")
    assert [len(packing.unpack(items[index][1])) for index in range(9)] == [0, 1, 2, 3, 0, 1, 2, 3, 0]
    data, label = items[2]
    width, height = Image.open(data if isinstance(data, Path) else io.BytesIO(data)).size
    second = [0.3 * width, height / 4, (0.3 + 1 / 3) * width, 0.75 * height, 3]
    assert packing.unpack(label)[1].tolist() == pytest.approx(second)
    assert items.class_names[3] == "bee"


def test_a_coco_box_that_is_no_number_is_named(project):
    samples.write_coco(project.folder / "coco", 2)
    project.edit("coco/annotations/instances_train2017.json", '"bbox": [', '"bbox": [NaN, 1, 2, 3], "was": [')
    with pytest.raises(Invalid, match=r"image 7 has the bbox \[nan, 1, 2, 3\]"):
        opened(project, "{name: coco, path: coco}")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("dataset: {name: cifar10, path: nowhere}", "2: .*nowhere does not hold cifar-10-batches-py.*`download: true`"),
        ("dataset: {name: coco, path: ., split: val}", "2: .*instances_val2017.json"),
        ("dataset: {name: cifar10, download: true}\nfilter: [dgo]", "3: .*no class `dgo`; did you mean dog"),
        ("dataset: digits\nmodel: emulated", "3: an emulated accelerator needs one speed"),
        ("dataset: digits\ndata_dir: gs://bucket", "3: data_dir is a URL that benchlib cannot use"),
    ],
)
def test_mistakes_are_refused_with_their_line(project, lines, message):
    project.write("spec.yaml", f"kind: loader\n{lines}")
    assert re.match(f"spec.yaml:{message}", project.quick("check", "spec.yaml", status=2))


@pytest.fixture
def mirror(project):
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    handler = functools.partial(Handler, directory=project.folder / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


@pytest.mark.slow
def test_a_download_is_verified_shown_and_made_once(project, mirror):
    url, requests = mirror
    archives = {f"{name}.gz": gzip.compress(content) for name, content in idx_files()[0].items()}
    for name, content in archives.items():
        project.write(f"site/{name}", content)
    dataset = f"name: mnist, path: data, download: true, mirror: '{url}'"
    project.write("spec.yaml", f"kind: loader\ndataset: {{{dataset}}}\nrepeats: 1")
    assert project.plan()["to_run"] == 1 and not requests
    assert "not f68b3c2dcbeaaa9fbdd348bbdeb94873" in project.run(status=1)
    assert not list(project.folder.glob("data/*"))

    checksums = {name: hashlib.md5(content).hexdigest() for name, content in archives.items()}
    project.edit("spec.yaml", dataset, f"{dataset}, checksums: {json.dumps(checksums)}")
    assert "downloading train-images-idx3-ubyte.gz: 100%" in project.run()
    assert project.table("trials")[0]["samples"] == "60" and len(requests) == 3
    assert project.plan()["to_run"] == 0


def test_the_checksums_are_those_that_torchvision_knows():
    for name, theirs in (("mnist", torchvision.datasets.MNIST), ("fashion-mnist", torchvision.datasets.FashionMNIST)):
        ours = {
            url: md5
            for split in ("train", "test")
            for url, md5 in catalog.dataset(name).archives({"split": split}).items()
        }
        assert ours == {theirs.mirrors[0] + file: md5 for file, md5 in theirs.resources}
    cifar = torchvision.datasets.CIFAR10
    assert catalog.dataset("cifar10").archives({}) == {cifar.url: cifar.tgz_md5}


def test_splits_taken_for_classes_are_pointed_out(project):
    for split in ("train", "val"):
        project.image(f"imagenet/{split}/n01/1.JPEG", 0)
    project.write("spec.yaml", "kind: loader\ndataset: {name: imagefolder, path: imagenet}")
    assert "set `path` to imagenet/train" in project.quick("check", "spec.yaml")


def test_sixteen_bit_images_keep_their_shades():
    deep = Image.fromarray(np.full((4, 4), 100 * 256, np.uint16))
    assert (pipeline.to_array(deep, 4) == 100).all()


def test_each_study_is_short_and_valid():
    studies = list(CHECKOUT.glob("specs/studies/*.yaml"))
    assert len(load_specs(studies)) == len(studies) > 5
    assert max(len(path.read_text().splitlines()) for path in studies) <= 30
