"""The user's own text, through a tokenizer."""

import gzip
import json
import os
import tempfile
import zlib
from array import array
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from benchlib.core.clock import time
from benchlib.core.contracts import Failure, Invalid
from benchlib.core.options import TEXT, Option, choice, whole
from benchlib.core.settings import Settings, load_json
from benchlib.ml.contracts.columns import TOKENS_ADVICE
from benchlib.ml.contracts.loading import Items
from benchlib.ml.datasets._corpus import PACKING, SEQUENCE_LENGTH, Corpus, blocks_for, details_of
from benchlib.store.inputs import locate

_CHARACTERS_AT_ONCE = 1 << 19
# Tokens around a cut through a document, which let the tokenizer see the whole of a word that is cut.
_MARGINS = (0, 8, 64)
_PLAIN, _JSON_LINES = (".txt", ".text", ".raw"), (".jsonl", ".ndjson", ".json")
_SUFFIXES = (*_PLAIN, *_JSON_LINES, ".parquet", ".txt.gz", ".jsonl.gz", ".json.gz")
_ROWS_AT_ONCE, _BUFFER_BYTES = 256, 1 << 20
# A model's weights may lie beside these.
_TOKENIZER_SUFFIXES = (".json", ".txt", ".model")
_BYTES_PER_TOKEN = 4
# The option, which no spec writes, by which `kind: inference` asks for the texts themselves.
AS_SENTENCES = "as_sentences"


class Passage(NamedTuple):
    # Its file and line, for a message.
    place: str
    # One, or a pair.
    texts: Sequence[str]


def auto_tokenizer(name: str, folder: Path) -> Any:
    from transformers import AutoTokenizer

    try:
        own = locate(name, folder)
        loaded = AutoTokenizer.from_pretrained(str(own) if own.is_dir() else name, trust_remote_code=False)
        tokenizer = loaded.backend_tokenizer
    except (OSError, ValueError, AttributeError, RecursionError) as error:
        fault = str(error).strip().splitlines()[0]
        raise Failure(f"cannot load the tokenizer {name}: {fault}; check `dataset.tokenizer`") from None
    if tokenizer.get_vocab_size() <= len(loaded.all_special_ids):  # which is what a folder without its files gives
        raise Failure(f"the tokenizer {name} has no vocabulary; check `dataset.tokenizer`")
    return loaded


def _load_tokenizer(name: str, folder: Path) -> tuple[Any, list[int]]:
    """With the token that ends a document, if it has one."""
    loaded = auto_tokenizer(name, folder)
    tokenizer = loaded.backend_tokenizer
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer, [token for token in (loaded.eos_token_id, loaded.sep_token_id) if token is not None][:1]


@dataclass
class _Document:
    text: str
    # With the one that ends it.
    tokens: list[int]
    # Each token's characters, where the text is kept.
    offsets: list[tuple[int, int]]


# A document, and the range of its tokens that lies in a block.
_Part = tuple[_Document, int, int]


class _Tokenised:
    """Its blocks wait in a temporary file, since the corpus may not fit in memory."""

    def __init__(self, texts: Iterable[str], tokenizer: Any, end: list[int], options: Settings) -> None:
        import numpy as np

        from benchlib.ml.modalities.tokens.preparation import packed

        vocabulary, started = max(tokenizer.get_vocab().values()) + 1, time.perf_counter()
        self._tokenizer, self._end, self._keeps_text = tokenizer, end, options["tokenize_at"] == "loading"
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the dataset)
        self._places, self._labels = array("q", [0]), array("q")
        blocks = blocks_for(options, vocabulary)
        for parts in _cut(self._documents(texts), blocks.length, options["packing"] == "packed"):
            data, label = blocks.stored(np.concatenate([doc.tokens[start:stop] for doc, start, stop in parts]))
            if self._keeps_text:
                data = json.dumps([self._passage(*part) for part in parts], ensure_ascii=False).encode()
            self._places.append(self._places[-1] + self._file.write(data))
            self._labels.append(label)
        self._file.flush()
        if not self._labels:
            raise Invalid("the corpus holds no text; check `dataset.path` and `dataset.column`")
        self.details = details_of(blocks, vocabulary)
        if self._keeps_text:
            self.details |= {"tokenizer": packed(tokenizer), "end": end}
        else:
            self.details["tokenising_seconds"] = time.perf_counter() - started

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> tuple[bytes, int]:
        start, stop = self._places[index : index + 2]
        return os.pread(self._file.fileno(), stop - start, start), self._labels[index]

    def _documents(self, texts: Iterable[str]) -> Iterator[_Document]:
        encode = self._tokenizer.encode_batch if self._keeps_text else self._tokenizer.encode_batch_fast
        for batch in _batches(texts):
            for text, encoding in zip(batch, encode(batch, add_special_tokens=False), strict=True):
                yield _Document(text, encoding.ids + self._end, encoding.offsets if self._keeps_text else [])

    def _passage(self, document: _Document, start: int, stop: int) -> tuple[str, int, int]:
        """A short text that gives these tokens again, and their range among its own."""
        text, offsets, wanted = document.text, document.offsets, document.tokens[start:stop]
        for margin in _MARGINS if len(wanted) < len(document.tokens) else ():
            before, last = start - margin - 1, stop + margin - 1
            passage = text[offsets[before][1] if before >= 0 else 0 : offsets[last][1] if last < len(offsets) else None]
            tokens = self._tokenizer.encode(passage, add_special_tokens=False).ids + self._end
            for first in range(2 * margin + 1):
                if tokens[first : first + len(wanted)] == wanted:
                    return passage, first, first + len(wanted)
        return text, start, stop


def _batches(texts: Iterable[str]) -> Iterator[list[str]]:
    batch, characters = [], 0
    for text in texts:
        batch.append(text)
        if (characters := characters + len(text)) >= _CHARACTERS_AT_ONCE:
            yield batch
            batch, characters = [], 0
    yield batch


def _cut(documents: Iterable[_Document], length: int, is_packed: bool) -> Iterator[list[_Part]]:
    """Each block's parts. A long document goes on in the next block, so no token is lost."""
    parts, room = list[_Part](), length
    for document in documents:
        start = 0
        while start < len(document.tokens):
            stop = min(start + room, len(document.tokens))
            parts.append((document, start, stop))
            room, start = room - (stop - start), stop
            if not (room and is_packed):
                yield parts
                parts, room = [], length
    if parts:
        yield parts


def documents(path: Path, column: str, split_at: str) -> Iterator[str]:
    """Those in a file of plain text, JSON Lines or Parquet, one at a time and without the blank ones."""
    return (texts[0] for _, texts in _passages(path, [column], split_at))


def _passages(path: Path, columns: Sequence[str], split_at: str) -> Iterator[Passage]:
    name = path.name.lower().removesuffix(".gz")
    if name.endswith(_PLAIN):
        found = _plain(path, split_at)
    else:
        found = _json_lines(path, columns) if name.endswith(_JSON_LINES) else _parquet(path, columns)
    return (passage for passage in found if any(text and not text.isspace() for text in passage.texts))


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each with its place, for a message."""
    number, opener = 0, gzip.open if path.suffix.lower() == ".gz" else open
    try:
        # A strict decoder would fail a whole buffer ahead of the faulty line.
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as stream:
            for number, line in enumerate(stream, 1):
                place = f"{path}, line {number}"
                if not _is_unicode(line) or (number == 1 and "\0" in line):
                    raise Invalid(f"{place}: this is not UTF-8 text; save the file as UTF-8")
                yield place, line.removesuffix("\n")
    except (OSError, EOFError, zlib.error) as error:
        raise Invalid(f"{path}, line {number + 1}: cannot read on ({error}); restore the file") from None


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeError:
        return False
    return True


def _plain(path: Path, split_at: str) -> Iterator[Passage]:
    if split_at == "line":
        return (Passage(place, [line]) for place, line in _lines(path))
    runs = (list(run) for _, run in groupby(_lines(path), lambda row: split_at == "paragraph" and not row[1].strip()))
    return (Passage(run[0][0], ["\n".join(line for _, line in run).strip("\n")]) for run in runs)


def _json_lines(path: Path, columns: Sequence[str]) -> Iterator[Passage]:
    for place, line in _lines(path):
        if not line.strip():
            continue
        try:
            row = load_json(line)
        except json.JSONDecodeError as error:
            fault = f"{error.msg.lower()}: column {error.colno}"
            raise Invalid(f"{place}: this is not JSON ({fault}); write one whole object on each line") from None
        if not isinstance(row, dict):
            raise Invalid(f'{place}: this is no JSON object; write one on each line, like {{"{columns[0]}": "…"}}')
        yield Passage(place, [_text(row[_named(column, row, place)], column, place) for column in columns])


def _parquet(path: Path, columns: Sequence[str]) -> Iterator[Passage]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise Failure(f"reading {path.name} needs pyarrow; run: pip install pyarrow") from None
    number = 0
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
            names = [_named(column, file.schema_arrow.names, str(path)) for column in columns]
            for batch in file.iter_batches(_ROWS_AT_ONCE, columns=names, use_threads=False):
                for row in batch.to_pylist():
                    number += 1
                    place = f"{path}, row {number}"
                    yield Passage(place, [_text(row[name], name, place) for name in names])
    except (OSError, UnicodeError, pyarrow.ArrowException) as error:
        fault = " ".join(str(error).split())
        raise Invalid(f"{path}, from row {number + 1}: cannot read it as Parquet ({fault}); restore the file") from None


def _named(column: str, names: Collection[str], place: str) -> str:
    found = column if column in names else next((name for name in names if name.lower() == column.lower()), None)
    if found is None:
        raise Invalid(f"{place}: there is no `{column}`, only {', '.join(names) or 'nothing'}; set `dataset.column`")
    return found


def _text(value: Any, column: str, place: str) -> str:
    if isinstance(value, list) and value and isinstance(value[0], int):
        raise Invalid(f"{place}: `{column}` holds tokens, not text; {TOKENS_ADVICE}")
    if not isinstance(value, str):
        found = "null" if value is None else type(value).__name__
        raise Invalid(f"{place}: `{column}` is {found}, not text; repair it, or set `dataset.column`")
    if not _is_unicode(value):
        raise Invalid(f"{place}: `{column}` holds half of a surrogate pair, which is no character; repair it")
    return value


class Text(Corpus):
    summary = "Your own plain text, JSON Lines or Parquet, through a Hugging Face tokenizer."
    libraries = ("transformers", "tokenizers")
    suffixes = _SUFFIXES
    options: ClassVar = {
        "path": Option(TEXT, "A file, a folder or a glob.", required=True, is_path=True),
        "tokenizer": Option(TEXT, "Its name on the hub, or a folder. Default for inference: the model's."),
        "column": Option(TEXT, "Where JSON Lines and Parquet have their text.", "text"),
        "pair_column": Option(TEXT, "For inference on pairs of texts: where they have the second."),
        "split_at": Option(choice("line", "paragraph", "file"), "What a document is in plain text.", "line"),
        "documents": Option(whole(1), "Read only the first so many."),
        "tokenize_at": Option(choice("conversion", "loading"), "Once beforehand, or on the clock.", "conversion"),
        **SEQUENCE_LENGTH,
        **PACKING,
    }

    def modality_of(self, options: Settings) -> str:
        return "sentences" if options.get(AS_SENTENCES) else self.modality

    def files(self, options: Settings, folder: Path) -> dict[str, Path]:
        own = sorted(locate(options["tokenizer"], folder).glob("*")) if options["tokenizer"] else []
        tokenizer = {f"/tokenizer/{path.name}": path for path in own if path.suffix in _TOKENIZER_SUFFIXES}
        return self.sources(options, folder) | tokenizer

    def review(self, options: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        yield from super().review(options, folder)
        yield from self._review_use(options, folder)
        if not options["tokenizer"]:
            return
        if (named := locate(options["tokenizer"], folder)).is_file():
            yield "tokenizer", f"{named.name} is only a part of a tokenizer; name the folder that holds it"
        elif options["tokenizer"].startswith((".", "/", "~")) and not named.is_dir():
            yield "tokenizer", f"there is no folder {named}; write its path relative to the spec file"
        if not find_spec("transformers"):
            yield "tokenizer", "a tokenizer needs transformers; run: pip install transformers"

    def _review_use(self, options: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        if not options.get(AS_SENTENCES):
            if not options["tokenizer"]:
                yield "tokenizer", "`dataset.tokenizer` is missing; add it"
            if options["pair_column"]:
                yield "pair_column", "only `kind: inference` takes pairs of texts; remove `pair_column`"
            return
        for name in ("packing", "tokenize_at"):
            if options[name] != self.options[name].default:
                yield name, f"inference tokenises each text by itself, off the clock; remove `{name}`"
        names = (path.name.lower().removesuffix(".gz") for path in self.sources(options, folder).values())
        if options["pair_column"] and any(name.endswith(_PLAIN) for name in names):
            yield "pair_column", "plain text has no columns; remove `pair_column`, and put a tab between the two texts"

    def extent(self, options: Settings, folder: Path) -> tuple[int, int]:
        if options.get(AS_SENTENCES):  # they are read in place
            return 0, 0
        size = sum(path.stat().st_size for path in self.sources(options, folder).values())
        return -(-size // (_BYTES_PER_TOKEN * options["sequence_length"])), size

    def open(self, options: Settings, folder: Path) -> Items:
        paths = self.sources(options, folder).values()
        if options.get(AS_SENTENCES):
            columns = list(filter(None, (options["column"], options["pair_column"])))
            found = chain.from_iterable(_passages(path, columns, options["split_at"]) for path in paths)
            stripped = (Passage(place, [text.strip() for text in texts]) for place, texts in found)
            return list(islice(stripped, options["documents"]))
        texts = chain.from_iterable(documents(path, options["column"], options["split_at"]) for path in paths)
        tokenizer, end = _load_tokenizer(options["tokenizer"], folder)
        return _Tokenised(islice(texts, options["documents"]), tokenizer, end, options)


COMPONENT = Text()
