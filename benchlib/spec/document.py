"""YAML as a tree of texts that know where they were written.

No scalar is interpreted here. Only its option can say whether `2.10` is a version or an amount.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn, Self

import yaml

from benchlib.core.contracts import Refusal
from benchlib.core.settings import DEEPEST, TOO_DEEP, Settings, texts_in

# Characters that a page or a word processor puts in the place of spaces and quotes. YAML reads them as letters.
_SPACE = "[\u00a0\u2000-\u200b\u202f\u3000]"
_QUOTE = "[\u2018\u2019\u201a\u201c\u201d\u201e]"
_CAUSES = {
    re.compile(_SPACE): "no-break spaces, as text pasted from a page does; retype them as plain spaces",
    # Within a word it is an apostrophe.
    re.compile(
        rf"(?<!\w){_QUOTE}|{_QUOTE}(?!\w)"
    ): "curly quotes, as text pasted from a page does; retype them as plain ones",
}

_LARGEST_FILE = 256 * 1024
_MOST_VALUES = 200_000
_MOST_CHARACTERS = 16 * 1024 * 1024
_PLAIN_TAGS = ("tag:yaml.org,2002:str", "tag:yaml.org,2002:seq", "tag:yaml.org,2002:map")


def _pasted_lines(text: str) -> Iterator[tuple[int, str]]:
    """For a spec that has a problem: the first line with each sort, outside comments."""
    lines = [re.split(r"(?:^| )#", line)[0] for line in text.split("\n")]
    for pattern, cause in _CAUSES.items():
        if numbers := [number for number, line in enumerate(lines, 1) if pattern.search(line)]:
            others = f", like {len(numbers) - 1} more," if numbers[1:] else ""
            yield numbers[0], f"this line{others} holds {cause}"


def pasted_texts(settings: Settings) -> Iterator[str]:
    """For a valid spec, whose program would get them as they are."""
    for name, value in settings.items():
        for pattern, cause in _CAUSES.items():
            if any(map(pattern.search, texts_in(value))):
                yield f"`{name}` holds {cause}, unless they are meant"


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class Text(str):
    place: Place
    quoted: bool

    def __new__(cls, text: str, place: Place, quoted: bool = False) -> Self:
        node = super().__new__(cls, text)
        node.place, node.quoted = place, quoted
        return node

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


class Items(list["Node"]):
    def __init__(self, items: "list[Node]", place: Place) -> None:
        super().__init__(items)
        self.place = place


class Pairs(dict[str, "Node"]):
    """Its keys are Texts."""

    def __init__(self, place: Place) -> None:
        super().__init__()
        self.place = place

    def entries(self) -> "list[tuple[Text, Node]]":
        return [(key if isinstance(key, Text) else Text(key, self.place), node) for key, node in self.items()]


Node = Text | Items | Pairs


class Problems:
    """Everything wrong with a spec, so that one look shows it all."""

    def __init__(self) -> None:
        self._found: dict[tuple[Place, str], None] = {}
        # Harmless alone, and the likely cause if anything is wrong.
        self.suspects: list[tuple[Place, str]] = []

    def add(self, place: Place, message: str) -> None:
        self._found[place, message] = None

    def refusal(self) -> Refusal:
        in_order = sorted([*self.suspects, *self._found], key=lambda found: found[0].line)
        return Refusal(*(f"{place}: {message}" for place, message in in_order))

    def refuse(self, place: Place, message: str) -> NoReturn:
        """For a problem that reading cannot carry on past."""
        self.add(place, message)
        raise self.refusal()

    def refuse_if_any(self) -> None:
        if self._found:
            raise self.refusal()


def read_file(path: Path, problems: Problems) -> Node:
    try:
        with path.open("rb") as stream:
            content = stream.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise Refusal(f"{path}: cannot read it: {error.strerror}; name a YAML spec") from None
    if len(content) > _LARGEST_FILE:
        raise Refusal(f"{path}:1: a spec is limited to {_LARGEST_FILE // 1024} KiB; split it into several")
    problems.suspects = [
        (Place(str(path), line), cause) for line, cause in _pasted_lines(content.decode(errors="replace"))
    ]
    return parse(content, Place(str(path), 1), problems)


def text_of(path: Path) -> str:
    """Of a file that has been read, in the encoding that YAML finds."""
    content = path.read_bytes()
    return content.decode(yaml.reader.Reader(content).encoding or "utf-8").removeprefix("\ufeff")


def parse(content: bytes | str, start: Place, problems: Problems) -> Node:
    """`start.line` is 0 for text that has no lines to point at, such as a command-line argument."""
    builder = _Builder(start, problems)
    try:
        root = yaml.compose(content, Loader=_ShallowLoader)
        return Text("", start) if root is None else builder.build(root)
    except yaml.MarkedYAMLError as error:
        problems.add(*_syntax_problem(error, builder))
    except yaml.reader.ReaderError as error:
        line = content[: error.position].count(b"\n") if isinstance(content, bytes) else 0
        problems.add(builder.place(line), f"this is not plain UTF-8 text ({error.reason}); save the file as UTF-8")
    except OverflowError:
        problems.add(
            start,
            f"the spec is too large: with its aliases expanded it exceeds {_MOST_VALUES:,} values "
            f"or {DEEPEST} levels; use fewer aliases",
        )
    raise problems.refusal()


def escaped_scalars(text: str) -> dict[str, str]:
    """Those of a valid document that have escapes, as they are written, with their values."""
    tokens = yaml.scan(text, yaml.BaseLoader) if "\\" in text else ()
    quoted = (token for token in tokens if isinstance(token, yaml.ScalarToken) and token.style == '"')
    spans = ((token.start_mark, token.end_mark, token.value) for token in quoted)
    found = {text[start.index + 1 : end.index - 1]: value for start, end, value in spans if start and end}
    return {written: value for written, value in found.items() if "\\" in written}


class _ShallowLoader(yaml.BaseLoader):
    _depth = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        if self._depth > DEEPEST:
            raise yaml.MarkedYAMLError(problem=TOO_DEEP, problem_mark=self.get_event().start_mark)  # type: ignore[no-untyped-call]
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


def _syntax_problem(error: yaml.MarkedYAMLError, builder: "_Builder") -> tuple[Place, str]:
    what = ": ".join(filter(None, [error.context, error.problem]))
    unclosed = any(kind in what for kind in ("flow sequence", "flow mapping", "quoted scalar", "simple key"))
    mark = (error.context_mark if unclosed else None) or error.problem_mark
    if mark and what == TOO_DEEP:
        return builder.place(mark.line), f"the spec is too large: {what}; flatten it"
    fix = "check this line's indentation, brackets and quotes"
    if "'`'" in what:
        fix = "remove the backticks"
    elif "'\\t'" in what:
        fix = "use spaces, not tabs"
    elif "single document" in what:
        fix = "keep one spec in a file"
    elif "'|'" in what or "'>'" in what or "block scalar" in what:
        fix = 'a bare `|` or `>` is YAML syntax, and a command meets no shell: write [sh, -c, "a | b"]'
    elif "'{'" in what or "'<scalar>'" in what:
        fix += '; an argument with a placeholder needs quotes, as in "--lr={lr}"'
    return builder.place(mark.line if mark else 0), f"this is not valid YAML ({what}); {fix}"


class _Builder:
    def __init__(self, start: Place, problems: Problems) -> None:
        self._start, self._problems = start, problems
        self._values = self._characters = 0

    def place(self, line: int) -> Place:
        return Place(self._start.file, self._start.line and line + 1)

    def build(self, node: yaml.Node, depth: int = 0) -> Node:
        """Aliases can make it deeper than it was written."""
        self._values += 1
        self._characters += len(node.value)
        if self._values > _MOST_VALUES or self._characters > _MOST_CHARACTERS or depth > DEEPEST:
            raise OverflowError
        place = self.place(node.start_mark.line)
        if node.tag not in _PLAIN_TAGS:
            self._problems.add(place, f"the tag {node.tag} means nothing in a spec; remove it, or quote the value")
        if isinstance(node, yaml.ScalarNode):
            if "\0" in node.value:
                self._problems.refuse(
                    place, "no path or argument can hold a NUL; use single quotes to keep \\0 as typed"
                )
            return Text(node.value, place, quoted=node.style is not None)
        if isinstance(node, yaml.SequenceNode):
            return Items([self.build(item, depth + 1) for item in node.value], place)
        return self._mapping(node, place, depth + 1)

    def _mapping(self, node: yaml.Node, place: Place, depth: int) -> Pairs:
        pairs = Pairs(place)
        merged: list[Node] = []
        for key_node, value_node in node.value:
            key, value = self.build(key_node, depth), self.build(value_node, depth)
            if not isinstance(key, Text):
                self._problems.add(key.place, "a key must be a plain name; put quotes around text with braces")
            elif key == "<<" and not key.quoted:
                merged += value if isinstance(value, Items) else [value]
            elif key in pairs:
                first = next(known for known, _ in pairs.entries() if known == key)
                self._problems.add(key.place, f"duplicate key `{key}`, first on line {first.place.line}; keep one")
            else:
                pairs[key] = value
        for source in merged:
            if not isinstance(source, Pairs):
                self._problems.add(source.place, "`<<` merges mappings only; give it an alias of a mapping")
                continue
            pairs.update({key: value for key, value in source.items() if key not in pairs})
        return pairs
