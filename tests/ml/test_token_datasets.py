"""Text, token files and generated tokens give the blocks that they should, or a message with the place of the fault."""

import gzip
import json
import pickle
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from token_corpus import DOCUMENTS, json_lines, write_corpus, write_tokenizer

from benchlib.core.contracts import Failure, Invalid, Unsupported
from benchlib.ml import catalog
from benchlib.ml.contracts.converted import Converted, Sample
from benchlib.ml.datasets.text import documents
from benchlib.ml.modalities.tokens import MODALITY, tokens_in
from benchlib.store import files

TOKENS = np.random.default_rng(0).integers(50257, size=1000)


def opened(project, name, **options):
    dataset = catalog.dataset(name)
    return dataset.open({key: each.default for key, each in dataset.options.items()} | options, project.folder)


def delivered(items):
    """Each block without its padding, as a loader prepares it."""
    data = Converted(None, "encoded", details=items.details)
    prepare, blocks = MODALITY.prepare(data, {}, None), []
    for index in range(len(items)):
        _, inputs, length = prepare(sample := Sample(index, *items[index]))
        assert MODALITY.labels(data).label(inputs, length) == sample.label and not inputs[length:].any()
        blocks.append(inputs[:length].tolist())
    return blocks


def counted(project, array, name="a.npy", **options):
    np.save(project.folder / name, array) if name.endswith(".npy") else array.tofile(project.folder / name)
    items = opened(project, "tokens", path=name, dtype=array.dtype.name, **options)
    assert b"".join(items[index][0] for index in range(len(items))) == array.tobytes()
    return sum(tokens_in(items[index][1]) for index in range(len(items)))


@pytest.mark.parametrize("name", ["a.npy", "a.bin"])
@pytest.mark.parametrize("length", [96, 64, 1024])
@pytest.mark.parametrize("pad", [0, 50256])
@pytest.mark.parametrize("is_leading", [False, True])
def test_padding_in_a_token_file_is_kept_but_not_counted(project, name, length, pad, is_leading):
    random = np.random.default_rng(0)
    rows, lengths = random.integers(1, 50256, (200, 96)).astype("uint16"), random.integers(20, 97, 200)
    rows[:, 10] = pad  # alone it is a real token, such as the end of a document
    rows[np.arange(96) >= lengths[:, None]] = pad
    rows = rows[:, ::-1].copy() if is_leading else rows
    assert counted(project, rows, name, sequence_length=length) == lengths.sum()


def test_a_loader_earns_nothing_for_a_files_padding(project):
    np.save(project.folder / "rows.npy", np.pad(TOKENS.reshape(50, 20), [(0, 0), (0, 12)], constant_values=50256))
    project.write(
        "spec.yaml",
        "kind: loader\ndataset: {name: tokens, path: rows.npy}\nsequence_length: 32\nloader: memmap\nrepeats: 1",
    )
    project.run_warm()
    (row,) = project.table("trials")
    assert (row["status"], float(row["tokens"]), float(row["padding_share"])) == ("ok", 1000, 12 / 32)


def test_runs_within_text_are_tokens_unless_the_spec_names_them(project):
    random = np.random.default_rng(0)
    code = np.concatenate([[*random.integers(300, 999, random.integers(1, 40)), *[220] * 8] for _ in range(500)])
    assert counted(project, code) == len(code)
    assert counted(project, code, pad_token=220) == len(code) - 8 * 500
    assert counted(project, np.zeros(2048, "uint16")) == 2048
    half = np.pad(TOKENS[:512], (0, 512))
    assert (counted(project, half), counted(project, half, pad_token=-1)) == (512, 1024)


def cut(tokens, length):
    return [list(tokens[start : start + length]) for start in range(0, len(tokens), length)]


@pytest.mark.parametrize("sort", ["bytes", "spaces", "words"])
@pytest.mark.parametrize("when", ["conversion", "loading"])
def test_text_gives_the_tokenizers_tokens_packed_or_padded(project, sort, when):
    write_corpus(project.folder / "corpus")
    truth = write_tokenizer(project.folder / "tokenizer", sort)
    options = {"path": "corpus", "tokenizer": "tokenizer", "tokenize_at": when}
    for length in (7, 64):
        packed = opened(project, "text", sequence_length=length, **options)
        assert delivered(packed) == cut(list(chain(*truth)), length)
    padded = opened(project, "text", sequence_length=64, packing="padded", documents=25, **options)
    assert delivered(padded) == [block for document in truth[:25] for block in cut(document, 64)]
    if when == "loading":  # a long document is not tokenised whole for each of its blocks
        stored = sum(len(text) for index in range(len(packed)) for text, *_ in json.loads(packed[index][0]))
        assert stored < 1.25 * sum(map(len, DOCUMENTS))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.TXT", "\ufeffone\r\n\r\n  \r\ntwö\r\n".encode()),
        ("a.txt", "one\rtwö".encode()),
        ("a.jsonl", b"\xef\xbb\xbf" + json_lines(["one", "", "twö"], "Text").replace("\n", "\r\n\r\n").encode()),
        ("a.json.gz", gzip.compress(json_lines(["one", "twö"]).encode())),
    ],
    ids=range(4),  # gzip's bytes hold the time, and all workers must find the same names
)
def test_files_as_people_save_them(project, name, content):
    assert list(documents(project.write(name, content), "text", "line")) == ["one", "twö"]


def test_an_empty_file_in_a_corpus_is_named(project):
    project.write("corpus/a.txt", "one")
    project.write("corpus/b.jsonl", b"")
    (doubt,) = catalog.dataset("text").likely_mistakes({"path": "corpus"}, project.folder)
    assert doubt.startswith("found nothing in b.jsonl;")


def test_plain_text_splits_at_paragraphs_or_not_at_all(project):
    path = project.write("a.txt", b"one\ntwo\n\n \nthree\n")
    assert list(documents(path, "text", "paragraph")) == ["one\ntwo", "three"]
    assert list(documents(path, "text", "file")) == ["one\ntwo\n\n \nthree"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "one\ntwö".encode("cp1252"), "a.txt, line 2: this is not UTF-8"),
        ("a.txt", "one".encode("utf-16-le"), "a.txt, line 1: this is not UTF-8"),
        ("a.jsonl", b'{"text": "one"}\n\n{"text": "tw', "a.jsonl, line 3: this is not JSON"),
        ("a.json", b'[{"text": "one"}]', "a.json, line 1: this is no JSON object"),
        ("a.jsonl", b'{"text": "one"}\n{"body": "two"}', "line 2: there is no `text`, only body; set `dataset.column`"),
        ("a.jsonl", b'{"text": ["one"]}', "line 1: `text` is list, not text"),
        ("a.jsonl", b'{"text": [1, 2]}', "line 1: `text` holds tokens, not text; .* set `count`"),
        ("a.jsonl", b'{"text": "\\ud83d"}', "line 1: `text` holds half of a surrogate pair"),
        ("a.jsonl.gz", gzip.compress(json_lines(DOCUMENTS).encode())[:-900], r"a.jsonl.gz, line \d\d: cannot read on"),
        ("a.parquet", b"PAR1 and no more", "a.parquet, from row 1: cannot read it as Parquet"),
    ],
    ids=range(10),
)
def test_a_damaged_text_is_named_with_its_line(project, name, content, message):
    with pytest.raises(Invalid, match=message):
        list(documents(project.write(name, content), "text", "line"))


def test_a_damaged_parquet_file_is_named_with_its_row(project):
    pq.write_table(pa.table({"text": ["one", "two", None]}), path := project.folder / "a.parquet")
    with pytest.raises(Invalid, match=r"a\.parquet, row 3: `text` is null"):
        list(documents(path, "text", "line"))
    pq.write_table(pa.table({"text": list(map(str, range(1024)))}), path, row_group_size=256)
    with path.open("r+b") as stream:
        stream.seek(pq.read_metadata(path).row_group(2).column(0).data_page_offset)
        stream.write(b"\xff" * 16)
    with pytest.raises(Invalid, match=r"a\.parquet, from row 513: cannot read"):
        list(documents(path, "text", "line"))


@pytest.mark.parametrize(
    ("columns", "options", "advice"),
    [
        ({"input_ids": [[1, 2]], "label": [0]}, {}, "reads only images; to measure tokens where they lie"),
        ({"input_ids": [[1, 2]]}, {"image": "input_ids", "label": "none"}, "to measure tokens where they lie"),
        ({"text": ["one"]}, {}, "use the dataset `text`"),
        ({"image": [b"x"], "input_ids": [[1, 2]]}, {}, "or write `label: none`"),
    ],
)
def test_shards_without_images_point_to_the_right_way(project, columns, options, advice):
    pq.write_table(pa.table(columns), project.folder / "a.parquet")
    with pytest.raises((Failure, Unsupported), match=advice):
        opened(project, "parquet", path="a.parquet", **options)


def test_token_files_give_every_token(project):
    TOKENS.astype("uint16").tofile(project.folder / "train.bin")
    assert delivered(opened(project, "tokens", path="train.bin", dtype="uint16", sequence_length=64)) == cut(TOKENS, 64)

    header = np.array([20240520, 1, 300, *[0] * 253], "int32")
    project.write("shards/a.bin", header.tobytes() + TOKENS[:300].astype("uint16").tobytes())
    np.save(project.folder / "shards/b.npy", TOKENS[300:].reshape(7, 100).astype(">i4"))
    blocks = delivered(opened(project, "tokens", path="shards", sequence_length=64))
    assert blocks == cut(TOKENS[:300], 64) + cut(TOKENS[300:], 64)


@pytest.mark.parametrize("written", ["uint16", "uint32", "int64"])
@pytest.mark.parametrize("said", ["uint16", "uint32", "int64"])
@pytest.mark.parametrize("vocabulary", [256, 50257, 200_000])
def test_a_wrong_dtype_is_seen(project, written, said, vocabulary):
    tokens = np.random.default_rng(0).integers(vocabulary, size=1000).astype(written)
    tokens.tofile(project.folder / "train.bin")
    options = {"path": "train.bin", "dtype": said, "sequence_length": 64}
    if written == said:
        assert delivered(opened(project, "tokens", **options)) == cut(tokens, 64)
        return
    with pytest.raises(Invalid, match=rf"wrong dtype.*read as {said}.*train\.bin"):
        delivered(opened(project, "tokens", **options))


@pytest.mark.parametrize(
    ("save", "found"),
    [
        (lambda stream: np.savez(stream, TOKENS), "a zip archive"),
        (lambda stream: pickle.dump(TOKENS, stream), "a pickle"),
        (lambda stream: stream.write(gzip.compress(TOKENS.tobytes())), "compressed with gzip"),
    ],
)
def test_the_bytes_of_a_container_do_not_pass_for_tokens(project, save, found):
    with (project.folder / "train.bin").open("wb") as stream:
        save(stream)
    with pytest.raises(Invalid, match=rf"train\.bin is {found}.*numpy\.save"):
        opened(project, "tokens", path="train.bin", dtype="uint16")


def test_a_stray_token_is_named_with_its_place(project):
    np.save(project.folder / "train.npy", np.where(np.arange(1000) == 777, -100, TOKENS))
    with pytest.raises(Invalid, match=r"token 777 of .*train\.npy is -100"):
        delivered(opened(project, "tokens", path="train.npy", sequence_length=64))


@pytest.mark.parametrize("packing", ["packed", "padded"])
def test_generated_tokens_are_as_many_as_asked_for(project, packing):
    blocks = delivered(opened(project, "random-tokens", tokens=1001, sequence_length=10, packing=packing, vocabulary=7))
    assert len(blocks) == {"packed": 101, "padded": 201}[packing] and all(blocks)
    assert sum(map(len, blocks)) == 1001 and set(chain(*blocks)) == set(range(7))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("dataset: {name: tokens, path: absent.bin, dtype: uint16}", "there is no file at"),
        ("dataset: {name: tokens, path: odd.bin}", "odd.bin does not say how wide its tokens are; add `dtype`"),
        ("dataset: {name: tokens, path: odd.bin, dtype: uint16}", "odd.bin is cut short at token 2"),
        ("dataset: {name: tokens, path: whole.npy, dtype: uint16}", "whole.npy says that it holds int64, not uint16"),
        ("dataset: {name: tokens, path: cut.npy}", "cut.npy is cut short"),
        ("dataset: {name: text, path: linked, tokenizer: gpt2}", "b.txt is a link to a missing file"),
        ("dataset: {name: text, path: odd.bin, tokenizer: gpt2}", "cannot read odd.bin; name .txt"),
        ("dataset: {name: text, path: linked/a.txt, tokenizer: ./mine}", "there is no folder"),
        ("dataset: {name: tokens, path: lit, dtype: uint16}", "chunk-0-0.bin is a LitData chunk"),
        ("dataset: {name: litdata, path: lit}", "lit holds tokens, and this dataset reads only images; to measure"),
        ("dataset: random-tokens\nfilter: [a]", "tokens have no classes"),
        ("dataset: random-tokens\ntransform: train", "no transform applies to tokens"),
        ("dataset: {name: random-tokens, sequence_length: 8}\nsequence_length: 16", "set for the dataset too"),
        ("dataset: digits\nsequence_length: 16", "`sequence_length` needs the dataset text"),
        ("dataset: digits\ncount: input_ids", "digits holds no tokens to count"),
    ],
)
def test_a_spec_that_cannot_work_is_refused(project, lines, message):
    project.write("odd.bin", bytes(5))
    project.write("lit/chunk-0-0.bin", bytes(8))
    project.write("lit/index.json", json.dumps({"chunks": [{}], "config": {"item_loader": "TokensLoader"}}))
    np.save(project.folder / "whole.npy", TOKENS)
    project.write("cut.npy", (project.folder / "whole.npy").read_bytes()[:-8])
    project.write("linked/a.txt", "one").with_name("b.txt").symlink_to("gone.txt")
    project.write("spec.yaml", f"kind: loader\n{lines}")
    assert message in project.quick("check", "spec.yaml", status=2)


@pytest.mark.parametrize(
    ("name", "options"),
    [("train.bin", "name: tokens, dtype: uint16"), ("a.jsonl", "name: text, tokenizer: openai-community/gpt2")],
)
def test_planning_reads_no_file_whole_a_second_time(project, monkeypatch, name, options):
    def bytes_read():
        with open("/proc/self/io") as stream:
            return int(stream.readline().split()[1])

    size = 1 << 26
    with (project.folder / name).open("wb") as stream:
        stream.truncate(size)
    dataset = f"dataset: {{{options}, path: {name}}}"
    project.write(
        "spec.yaml", f"kind: loader\n{dataset}\nmatrix:\n  loader: [pytorch, memmap]\n  sequence_length: [8, 16]"
    )
    monkeypatch.setattr(files, "_SETTLED_NS", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.folder.parent / "cache"))
    for times in (1, 0):  # the second plan finds the hash remembered
        before = bytes_read()
        project.quick("plan", "spec.yaml")
        assert (bytes_read() - before) // size == times
