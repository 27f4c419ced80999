"""The user's own text, through a tokenizer."""

from collections.abc import Iterator
from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path
from typing import ClassVar

from benchlib.core.options import TEXT, Option, choice, whole
from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Items
from benchlib.ml.datasets._corpus import PACKING, SEQUENCE_LENGTH, Corpus
from benchlib.ml.datasets._tokenising import SUFFIXES, documents
from benchlib.store.inputs import locate

# A model's weights may lie beside these.
_TOKENIZER_SUFFIXES = (".json", ".txt", ".model")
_BYTES_PER_TOKEN = 4


class Text(Corpus):
    summary = "Your own plain text, JSON Lines or Parquet, through a Hugging Face tokenizer."
    libraries = ("transformers", "tokenizers")
    suffixes = SUFFIXES
    options: ClassVar = {
        "path": Option(TEXT, "A file, a folder or a glob.", required=True, is_path=True),
        "tokenizer": Option(TEXT, "Its name on the hub, or a folder.", required=True),
        "column": Option(TEXT, "Where JSON Lines and Parquet have their text.", "text"),
        "split_at": Option(choice("line", "paragraph", "file"), "What a document is in plain text.", "line"),
        "documents": Option(whole(1), "Read only the first so many."),
        "tokenize_at": Option(choice("conversion", "loading"), "Once beforehand, or on the clock.", "conversion"),
        **SEQUENCE_LENGTH,
        **PACKING,
    }

    def files(self, options: Settings, folder: Path) -> dict[str, Path]:
        own = sorted(locate(options["tokenizer"], folder).glob("*"))
        tokenizer = {f"/tokenizer/{path.name}": path for path in own if path.suffix in _TOKENIZER_SUFFIXES}
        return self.sources(options, folder) | tokenizer

    def review(self, options: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        yield from super().review(options, folder)
        if (named := locate(options["tokenizer"], folder)).is_file():
            yield "tokenizer", f"{named.name} is only a part of a tokenizer; name the folder that holds it"
        elif options["tokenizer"].startswith((".", "/", "~")) and not named.is_dir():
            yield "tokenizer", f"there is no folder {named}; write its path relative to the spec file"
        if not find_spec("transformers"):
            yield "tokenizer", "a tokenizer needs transformers; run: pip install transformers"

    def extent(self, options: Settings, folder: Path) -> tuple[int, int]:
        size = sum(path.stat().st_size for path in self.sources(options, folder).values())
        return -(-size // (_BYTES_PER_TOKEN * options["sequence_length"])), size

    def open(self, options: Settings, folder: Path) -> Items:
        from benchlib.ml.datasets._tokenising import Tokenised, load_tokenizer

        own, paths = locate(options["tokenizer"], folder), self.sources(options, folder).values()
        texts = chain.from_iterable(documents(path, options["column"], options["split_at"]) for path in paths)
        tokenizer, end = load_tokenizer(str(own) if own.is_dir() else options["tokenizer"])
        return Tokenised(islice(texts, options["documents"]), tokenizer, end, options)


COMPONENT = Text()
