"""What is taken from a row: an encoded image and its class. Nothing else here knows that samples are images."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from benchlib.core.contracts import Unsupported
from benchlib.core.nesting import load_json
from benchlib.core.options import TEXT, Option
from benchlib.core.settings import Settings

OPTIONS = {
    "image": Option(TEXT, "The column or member with the encoded image.", "image;img;jpg;jpeg;png;webp;0"),
    "label": Option(TEXT, "The one with its class, such as cls or json.label, or `none`.", "label;cls;class;target;1"),
}
# The libraries' names for values that they would decode or unpickle as they read. benchlib takes their bytes.
KEPT_AS_BYTES = ("jpeg", "png", "image", "pkl", "pickle")
TOKENS_ADVICE = "to measure tokens where they lie, name your own loader as file.py:name, and set `count`"
_TOKEN_NAMES = {"input_ids", "tokens", "token_ids"}
_NO_LABEL = "none"


class Lacking(Exception):
    """A row has no value for this option."""


@dataclass
class Columns:
    """Of the names for each, a row's first with a value counts."""

    content: list[str]
    label: list[str]

    @classmethod
    def of(cls, options: Settings) -> Self:
        content, label = ([name.strip() for name in str(options[option]).split(";")] for option in OPTIONS)
        return cls(content, [] if str(options["label"]).lower() == _NO_LABEL else label)

    def among(self, names: list[str]) -> list[str]:
        """Those of a table's columns that have to be read."""
        wanted = {part for name in self.content + self.label for part in (name, name.partition(".")[0])}
        return [name for name in names if name in wanted]

    def advice(self, names: set[str]) -> str:
        """For rows with these names, from which nothing could be taken."""
        could_be_images = names.intersection(self.content) - _TOKEN_NAMES
        if not could_be_images and _TOKEN_NAMES & {name.partition(".")[0] for name in names}:
            return f"this dataset reads only images; {TOKENS_ADVICE}"
        if not could_be_images and "text" in names:
            return "this dataset reads only images; for text in Parquet or JSON Lines, use the dataset `text`"
        return "name the right ones as the dataset's `image` and `label`, or write `label: none`"

    def take(self, row: Any) -> tuple[bytes, int | str]:
        """This runs on the clock."""
        row = as_mapping(row)
        content = _first(row, self.content, "image")
        if isinstance(content, dict):  # Hugging Face's Image, which may hold only a path
            content = _first(content, ["bytes"], "image")
        if not isinstance(content, bytes | bytearray | memoryview):
            raise Unsupported(f"its image is a {type(content).__name__}, not the bytes of a file such as a JPEG")
        return bytes(content), _class(_first(row, self.label, "label")) if self.label else 0


def as_mapping(row: Any) -> Mapping[str, Any]:
    """The parts of a tuple go by their positions."""
    if isinstance(row, dict):
        return row
    return {str(at): part for at, part in enumerate(row if isinstance(row, tuple | list) else [row])}


def _first(row: Mapping[str, Any], names: list[str], option: str) -> Any:
    for name in names:
        if (value := row.get(name)) is not None or ("." in name and (value := _nested(row, name)) is not None):
            return value
    raise Lacking(option)


def _nested(value: Any, name: str) -> Any:
    for key in name.split("."):
        value = load_json(value) if isinstance(value, bytes | str) else value
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _class(label: Any) -> int | str:
    label = label.item() if getattr(label, "shape", None) in ((), (1,)) else label
    if isinstance(label, int) or (isinstance(label, float) and label.is_integer()):
        return int(label)
    text = label.decode("utf-8-sig", "replace") if isinstance(label, bytes) else label
    if not (isinstance(text, str) and (text := text.strip()).isprintable()):
        raise Unsupported(f"its label is {label!r:.40}, not a whole number or a name")
    if not text:
        raise Lacking("label")
    return int(text) if text.isdecimal() else text
