"""Finding a dataset's files: in a CSV file as people save it, or by their stems."""

import pytest

from benchlib.core.settings import options_of
from benchlib.ml import catalog
from benchlib.spec.load import load_specs

TABLE = "{name: table, path: index.csv, files: [image, mask], label: class}"
CLEAN = "image,mask,class\na/1.jpg,b/1.png,cat\na/2.jpg,b/2.png,big dog\n"


@pytest.fixture
def project(project):
    for name in ("a/1.jpg", "a/2.jpg", "b/1.png", "b/2.png"):
        project.write(name, b"")
    return project


def rows(project, dataset):
    (spec,) = load_specs([project.write("spec.yaml", f"kind: loader\ndataset: {dataset}")])
    settings = spec.configurations[0].settings
    found = catalog.dataset(settings["dataset"]).rows(options_of(settings, "dataset"), project.folder)
    return [(*row.paths, row.label) for row in found]


def refusal(project, dataset, more=""):
    project.write("spec.yaml", f"kind: loader\ndataset: {dataset}\n{more}")
    return project.quick("check", "spec.yaml", status=2)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("/", "\\"),
        "Pets, cats, dogs, and, many, more, commas\n\n" + CLEAN.replace(",", ";").replace("\n", "\n;;\n"),
        ',CLASS,Mask,"Image",note\n0,cat,b/1.png,a/1.jpg,"two\nlines"\n1,"big dog",b/2.png,a/2.jpg',
    ],
)
def test_a_table_is_read_as_people_save_it(project, text):
    project.write("index.csv", text.encode())
    assert rows(project, TABLE) == [("a/1.jpg", "b/1.png", "cat"), ("a/2.jpg", "b/2.png", "big dog")]


def test_a_class_that_is_spelled_in_two_ways_is_joined_or_doubted(project):
    project.write("index.csv", CLEAN.replace("cat", "10.0").replace("big dog", "10"))
    assert [label for *_, label in rows(project, TABLE)] == ["10", "10"]
    options = {"path": "index.csv", "files": ["image"], "label": "class"}
    assert not list(catalog.dataset("table").likely_mistakes(options, project.folder))
    project.write("index.csv", CLEAN.replace("big dog", "Cat"))
    (doubt,) = catalog.dataset("table").likely_mistakes(options, project.folder)
    assert "'cat' in index.csv line 2 and 'Cat' in index.csv line 3 count as two classes" in doubt


def test_repeated_rows_are_doubted(project):
    project.write("index.csv", CLEAN + "a/1.jpg,b/2.png,cat\na/2.jpg,b/2.png,cat\n")
    options = {"path": "index.csv", "files": ["image", "mask"], "label": "class"}
    (doubt,) = catalog.dataset("table").likely_mistakes(options, project.folder)
    assert "index.csv line 5 has the same files as index.csv line 3; each" in doubt


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "\na/1.jpg,b/3.png,cat\n", "index.csv line 5: there is no file"),
        (CLEAN.replace("a/", "").replace("b/", ""), "set `root`"),
        (CLEAN.replace("a/1.jpg", "a"), "is a folder; name one file"),
        (CLEAN.replace("a/", "s3://pets/"), "line 2: s3://pets/1.jpg is a URL"),
        (CLEAN + "a/1.jpg,,cat\n", "index.csv line 4 has no `mask`"),
        (CLEAN + "a/1.jpg,b/1.png,cat,dog\n", "index.csv line 4 has more cells than the header"),
        (CLEAN.replace("cat", '"cat'), "index.csv line 2"),
        (CLEAN.replace("mask", "seg"), "index.csv has no column `mask`, as its header seems to be 'image, seg, class'"),
        (CLEAN.replace("class", "class,Class"), "line 1 has the column `class` twice"),
        ("image,mask,class\n", "has no rows"),
        ("", "it is empty"),
        (CLEAN.replace("cat", "caf\xe9").encode("cp1252"), "index.csv line 2 is not UTF-8 text; save"),
        (CLEAN.encode("utf-16"), "save the table as CSV UTF-8"),
    ],
)
def test_a_mistake_in_a_table_is_named_with_its_line(project, content, message):
    project.write("index.csv", content)
    assert message in refusal(project, TABLE, "filter: [cat]")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("files: [image], masks: [mask]", "`mask` is not among `files`"),
        ("files: [mask], masks: [mask]", "goes with another"),
        ("files: [image], frames: 4", "`frames` would do nothing, since it is for video: `image` is read as image"),
        ("files: [notes], decode: notes:read, seconds: 2", "`seconds` would do nothing, since your `decode`"),
        ("files: [image, image]", "has a name twice"),
        ("files: [notes]", "line 2: notes.txt is not named like an image, audio or video; add `decode"),
        ("files: [notes], decode: gone.py:read", "there is no file"),
        ("files: [notes], decode: read", "names no function"),
    ],
)
def test_a_mistake_in_the_options_is_refused(project, options, message):
    project.write("notes.txt", "")
    project.write("index.csv", "image,mask,notes\na/1.jpg,b/1.png,notes.txt\n")
    assert message in refusal(project, f"{{name: table, path: index.csv, {options}}}")


def test_stems_pair_files_by_subfolder_or_by_ending(project):
    project.write("a/Thumbs.db", "")
    assert rows(project, "{name: stems, path: ., files: [a, b]}") == [(f"a/{n}.jpg", f"b/{n}.png", "") for n in (1, 2)]
    for name in ("cat/x.PNG", "cat/x_mask.png", "dog/x.png", "dog/x_mask.png"):
        project.write(f"pets/{name}", b"")
    assert rows(project, "{name: stems, path: pets, files: [png, mask.png]}") == [
        ("cat/x.PNG", "cat/x_mask.png", "cat"),
        ("dog/x.png", "dog/x_mask.png", "dog"),
    ]


@pytest.mark.parametrize(
    ("extra", "files", "message"),
    [
        ("a/3.jpg", "a, b", "a/3.jpg has no partner in `b`"),
        ("a/3.jpg", "jpg, png", "unless `files` lists their subfolders"),
        ("a/1.png", "a, b", "have the same stem"),
        ("a/3.jpg", "a, c", "lies in a subfolder `c` or ends so"),
    ],
)
def test_files_that_do_not_pair_are_named(project, extra, files, message):
    project.write(extra, b"")
    assert message in refusal(project, f"{{name: stems, path: ., files: [{files}]}}")
