"""The Penn Treebank as language models use it, or any text whose words are parted by spaces."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from benchlib.core.contracts import Invalid
from benchlib.core.options import TEXT, Option
from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Dataset, Items
from benchlib.store.inputs import locate

_DEFAULT_PATH = "~/.cache/benchlib/ptb/ptb.train.txt"


class PennTreebank(Dataset):
    summary = "Your copy of the Penn Treebank's ptb.train.txt, or any UTF-8 text with a sentence to a line."
    only_for = "step"
    modality = "words"
    options: ClassVar = {"path": Option(TEXT, "The file.", _DEFAULT_PATH, is_path=True)}

    def files(self, options: Settings, folder: Path) -> dict[str, Path]:
        file = locate(options["path"], folder)
        return {"text": file} if file.is_file() else {}

    def review(self, options: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        if options["path"] != _DEFAULT_PATH and not self.files(options, folder):
            yield "path", f"there is no file {locate(options['path'], folder)}; name a text such as ptb.train.txt"

    def likely_mistakes(self, options: Settings, folder: Path) -> Iterator[str]:
        if not self.files(options, folder):
            yield f"there is no {_DEFAULT_PATH}, and benchlib does not download it; set `dataset.path` to your copy"

    def stand_in(self, options: Settings, folder: Path) -> Items | None:
        lines = [[f"word{place * line % 97}" for place in range(20)] for line in range(128)]
        return None if self.files(options, folder) else lines

    def open(self, options: Settings, folder: Path) -> Items:
        file = locate(options["path"], folder)
        try:
            lines = file.read_text("utf-8-sig").splitlines()
        except UnicodeError as error:
            raise Invalid(f"{file} is not UTF-8 ({error}); save it as that") from None
        return [words for line in lines if (words := line.split())]


COMPONENT = PennTreebank()
