"""Finding existing shards, taking their rows apart, and recognising a row by its content."""

import io
import json
import tarfile

import pytest
from shard_writers import image

from benchlib.core.contracts import Failure, Unsupported
from benchlib.ml import catalog
from benchlib.ml.contracts import columns


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as archive:
        for name, data in members.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def pairs(*labels):
    parts = ({f"{at}.jpg": image(at), f"{at}.cls": label} for at, label in enumerate(labels))
    return {name: data for each in parts for name, data in each.items()}


def opened(folder, **options):
    dataset = catalog.dataset("webdataset")
    return dataset.open(
        {name: each.default for name, each in dataset.options.items()} | {"path": "."} | options, folder
    )


def check(project, dataset, status):
    project.write("spec.yaml", f"kind: loader\ndataset: {{{dataset}}}")
    return project.quick("check", "spec.yaml", status=status)


def test_rows_that_differ_in_one_unseen_byte_are_told_apart(tmp_path):
    plain = bytes(100_000)
    rows = [(plain, 0), (b"\0\1" + plain[2:], 0), (plain, 1), (b"\0\2" + plain[2:], 0), (plain, 0), (b"other", 0)]
    assert columns.quick_mark(*rows[0]) == columns.quick_mark(*rows[1]) == columns.quick_mark(*rows[3])
    quick, whole = ([mark(*row) for row in rows] for mark in (columns.quick_mark, columns.whole_mark))
    assert columns.save(tmp_path, quick, whole, left_out=[3]) == 1
    found = columns.Marks(tmp_path)
    assert [found.id_of(*row) for row in [*rows, (b"stranger", 0)]] == [0, 1, 2, -1, 0, 4, -1]
    assert columns.twins_in(tmp_path) == [[0, 3]]


@pytest.mark.parametrize(
    ("labels", "numbers", "names"),
    [
        ([b"7", b"\xef\xbb\xbf2\r\n", b" 0 "], [7, 2, 0], {}),
        ([b"dog", b"cat\n", b"dog"], [1, 0, 1], {0: "cat", 1: "dog"}),
        ([b"-1", b"-1", b"4"], [0, 0, 1], {0: "-1", 1: "4"}),
    ],
)
def test_labels_are_numbers_or_names_however_they_were_saved(tmp_path, labels, numbers, names):
    write_tar(tmp_path / "a.tar", pairs(*labels))
    rows = opened(tmp_path)
    assert [rows[at] for at in range(3)] == list(zip(map(image, range(3)), numbers, strict=True))
    assert rows.class_names == names


def test_wrong_names_show_the_right_ones(tmp_path):
    write_tar(tmp_path / "a.tar", {"0.left.jpg": image(0), "0.json": b'{"score": 0.5, "kind": 3}'})
    with pytest.raises(Failure, match=r"no row of a.tar has both an image and a label. Its rows have json, left.jpg"):
        opened(tmp_path)
    with pytest.raises(Unsupported, match=r"row 0 of a.tar: its label is 0.5"):
        opened(tmp_path, image="left.jpg", label="json.score")
    assert opened(tmp_path, image="left.jpg", label="json.kind")[0] == (image(0), 3)
    assert opened(tmp_path, image="left.jpg", label="none")[0] == (image(0), 0)


@pytest.mark.parametrize("damage", ["cut between members", "header", "joined", "empty"])
def test_damage_that_tarfile_takes_for_the_end_is_named(tmp_path, damage):
    whole = (shard := write_tar(tmp_path / "a.tar", pairs(b"0", b"1", b"2"))).read_bytes()
    at = whole.index(b"2.jpg")
    damaged, row = {
        "cut between members": (whole[:at], 2),
        "header": (whole[:at] + b"X" + whole[at + 1 :], 2),
        "joined": (whole + whole, 3),
        "empty": (b"", 0),
    }[damage]
    shard.write_bytes(damaged)
    with pytest.raises(Failure, match=f"a.tar cannot be read from row {row} on"):
        opened(tmp_path)


def test_a_tar_whose_samples_are_scattered_is_refused(tmp_path):
    members = pairs(b"0", b"1", b"2")
    write_tar(tmp_path / "a.tar", {name: members[name] for name in ("0.jpg", "1.cls", "1.jpg", "0.cls")})
    with pytest.raises(Failure, match="tar --sort=name: the files of 0 are no neighbours"):
        opened(tmp_path)


@pytest.mark.parametrize(
    ("path", "chosen"),
    [
        ("d", ["s-0.tar", "s-1.tar", "t.TAR"]),
        ("d/s-*", ["s-0.tar", "s-1.tar"]),
        ("d/{t.TAR,s-1.tar}", ["t.TAR", "s-1.tar"]),
        ("d/s-{0..1}.tar", ["s-0.tar", "s-1.tar"]),
        ("d/*/*.tar", ["more/u [1].tar"]),
        ("d/more/u [1].tar", ["u [1].tar"]),
    ],
)
def test_a_path_is_a_folder_a_file_or_a_pattern(tmp_path, path, chosen):
    for name in ("s-0.tar", "s-1.tar", "t.TAR", "._s-0.tar", "s-0.tar.idx", "more/u [1].tar"):
        write_tar(tmp_path / "d" / name, pairs(b"0"))
    assert [each.name for each in opened(tmp_path, path=path).shards] == chosen


def test_a_missing_file_is_named_before_anything_runs(project):
    for number in (0, 1, 3):
        write_tar(project.folder / f"tars/s-{number:03d}.tar", pairs(b"0"))
    output = check(project, "name: webdataset, path: 'tars/s-{000..003}.tar'", 2)
    assert "spec.yaml:2" in output and "tars/s-002.tar is missing; it is file 3 of 4 in `path`" in output
    assert "s-002.tar is missing" in check(project, "name: webdataset, path: tars", 0)

    chunks = [{"filename": f"chunk-{number}.bin", "chunk_size": 1} for number in range(2)]
    project.write("lit/index.json", json.dumps({"chunks": chunks, "config": {}}))
    project.write("lit/chunk-0.bin", "")
    assert "chunk-1.bin is missing; it is file 2 of 2 in index.json" in check(project, "name: litdata, path: lit", 2)
    assert "index.json is no index of this format" in check(project, "name: mds, path: lit", 2)
    assert "name one of its folders: lit" in check(project, "name: litdata, path: .", 2)
    assert "has no .parquet or .pq file" in check(project, "name: parquet, path: tars", 2)
    assert "s3://BUCKET/PREFIX" in check(project, "name: parquet, path: 'gs://bucket/data'", 2)


def test_a_folder_that_mixes_splits_or_lacks_its_last_part_is_doubted(project):
    for name in ("train-00000-of-00002", "test-00000-of-00001"):
        project.write(f"data/{name}.parquet", "")
    output = check(project, "name: parquet, path: data", 0)
    assert "mix the splits test, train" in output and "train-00001-of-00002.parquet is missing" in output
    assert "test-0000" not in output and "splits" not in check(project, "name: parquet, path: data/train-*", 0)
