"""Reading a metric from a program's log with the spec's `pattern`, with numbers as any country prints them."""

import math
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from benchlib.core.contracts import Invalid
from benchlib.core.options import choice, whole
from benchlib.core.text import plain_text

# No country writes its decimals after one of these. The last stands for such a space in another encoding.
_SPACERS = " _'\u2019\u00a0\u2009\u202f\ufffd"
_MARKS = {"point": (".", ","), "comma": (",", ".")}


def _grammar(decimal: str, other: str) -> re.Pattern[str]:
    # India's groups have two digits, but for the last.
    grouped = rf"[1-9]\d{{0,2}}(?P<gap>[{other}{_SPACERS}])(?:(?:\d{{3}}(?P=gap))*|(?:\d\d(?P=gap))*)\d{{3}}"
    fraction = rf"[{decimal}]\d+"
    return re.compile(rf"[-+]?(?:{grouped}(?:{fraction})?|(?:\d+(?:{fraction})?|{fraction})(?:[eE][-+]?\d+)?)")


_GRAMMARS = {name: _grammar(*marks) for name, marks in _MARKS.items()}


_ONE = {"last": slice(-1, None), "first": slice(1)}
_SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    "median": statistics.median,
    "mean": statistics.fmean,
    "harmonic_mean": statistics.harmonic_mean,
    "min": min,
    "max": max,
    "sum": math.fsum,
}
KEYS = {
    "pattern": {"type": "string", "minLength": 1},
    "take": choice(*_ONE, *_SUMMARIES),
    "skip": whole(0),
    "decimal": choice("point", "comma", dot="point", **{".": "point", ",": "comma"}),
    "stream": choice("stdout", "stderr"),
}
_LONGEST_LINE = 16 << 20
_LONGEST_BAR, _SAME_BAR = 150, 0.7
_PUNCTUATION = ".,"
_UNIT = re.compile(r" ?([kKMGT]?i?(?:B|b|bit|it)(?:/s)?|[nuµμm]?s(?:/it|/step)?|sec|min|h)(?![^\W\d])")
_MULTIPLIER = re.compile(r"[kKMG](?!i?[Bb])| [kKMG]\b")
_NO_NUMBER = re.compile(r"\b(nan|inf|infinity)\b", re.IGNORECASE)


def readings(text: str) -> dict[str, float]:
    """Its value under each decimal mark with which it is a number."""
    text, found = text.replace("\u2212", "-"), {}
    for name, (decimal, other) in _MARKS.items():
        if _GRAMMARS[name].fullmatch(text):
            found[name] = float(re.sub(f"[{other}{_SPACERS}]", "", text).replace(decimal, "."))
    return found


def _decimal_mark(texts: Iterable[str]) -> str | None:
    """The one that these numbers show, if they show one and only one."""
    shown = {name for text in texts if len(found := readings(text)) == 1 for name in found}
    return shown.pop() if len(shown) == 1 else None


class _Match(NamedTuple):
    number: str
    found: re.Match[str]
    # Whether it was drawn over an earlier match.
    is_redrawn: bool
    # How its line ended up, if that no longer matched.
    drawn_over_by: str = ""

    @property
    def is_outdated(self) -> bool:
        """Its progress bar went on in another form, as tqdm's does from it/s to s/it."""
        old, new = (re.sub(r"[\d\s#]|[^ -~]", "", text)[-_LONGEST_BAR:] for text in (self.line, self.drawn_over_by))
        return bool(self.drawn_over_by) and SequenceMatcher(None, old, new).ratio() > _SAME_BAR

    @property
    def line(self) -> str:
        return self.found.string.strip()

    @property
    def unit(self) -> str:
        """One that follows it, and that the pattern leaves open."""
        unit = _UNIT.match(self.found.string, self.found.end(1))
        return unit[1] if unit and self.found.end() <= unit.start(1) else ""


def problems(keys: Mapping[str, object]) -> Iterator[str]:
    if "pattern" not in keys:
        yield from (f"metric.{key} says how a `pattern` is read; add one, or remove it" for key in keys)
        return
    try:
        groups = re.compile(pattern := str(keys["pattern"])).groups
    except (re.error, OverflowError, RecursionError) as error:
        yield f"metric.pattern is no regular expression: {error}; correct it"
        return
    if groups != 1:
        fix = "write the others as (?:…)" if groups else r"put it in parentheses, as in 'rate: ([\d.,]+)'"
        yield f"metric.pattern needs one group for the number, and has {groups}; {fix}"
    if "\b" in pattern:
        yield r"in double quotes, YAML reads the \b in metric.pattern as a backspace; use single quotes"


@dataclass
class LogMetric:
    """A reason quotes the log last and in whole lines: the launcher masks its secrets, and only then cuts it."""

    pattern: str
    take: str = "last"
    skip: int = 0
    decimal: str | None = None
    stream: str | None = None

    def read(self, outputs: Mapping[str, Path]) -> tuple[float, str]:
        """The value, and the unit that was printed after it. Raises Invalid."""
        streams = {name: path for name, path in outputs.items() if self.stream in (None, name)}
        matches = self._of_one_stream(streams)
        if len(matches) == 1 and matches[0].is_redrawn and self.take != "last":
            raise Invalid(
                "only carriage returns part its matches, so they are one line; use `take: last`, or print newlines"
            )
        if not (counted := matches[self.skip :][_ONE.get(self.take, slice(None))]):
            raise Invalid(f"`skip: {self.skip}` leaves none of the {len(matches)} matches; lower it")
        shown = self.decimal or _decimal_mark({match.number for match in matches})
        values = [self._value(match, shown) for match in counted]
        if len(units := {match.unit or "none" for match in counted}) > 1:
            raise Invalid(f"its matches have unlike units ({', '.join(sorted(units))}); write one into the pattern")
        if self.take == "harmonic_mean" and min(values) < 0:
            raise Invalid("a harmonic mean takes no negative numbers; choose another `take`")
        try:
            return _SUMMARIES.get(self.take, max)(values), counted[0].unit
        except OverflowError:
            return math.inf, ""

    def _of_one_stream(self, streams: Mapping[str, Path]) -> list[_Match]:
        """The two streams are kept apart, so nobody knows how their lines interleave."""
        found = [matches for name, path in streams.items() if (matches := list(self._matches(name, path)))]
        if not found:
            raise Invalid(f"its pattern matches no line of {' or '.join(streams)}. {self._nearest(streams)}")
        if len({tuple(match.number for match in matches) for matches in found}) > 1:
            raise Invalid("its pattern matches in both stdout and stderr; add `stream: stdout` or `stream: stderr`")
        return found[0]

    def _matches(self, stream: str, path: Path) -> Iterator[_Match]:
        """A line that is drawn again and again, as a progress bar is, counts once: as it last matched."""
        pattern, latest, unmatched = re.compile(self.pattern), list[_Match](), ""
        for drawing, ends_line in chain(_drawings(stream, path), [("", True)]):
            captures = (capture for capture in pattern.finditer(drawing) if capture[1])
            found = (_Match(capture[1].strip().rstrip(_PUNCTUATION), capture, bool(latest)) for capture in captures)
            if numbers := [match for match in found if match.number] or _no_numbers(pattern, drawing):
                latest, unmatched = numbers, ""
            elif drawing.strip():
                unmatched = drawing.strip()
            if ends_line:
                yield from (match._replace(drawn_over_by=unmatched) for match in latest)
                latest = []

    def _nearest(self, streams: Mapping[str, Path]) -> str:
        words = re.findall(r"[^\W\d]{3,}", re.sub(r"\\.|\[.*?\]|\?P<\w+>", " ", self.pattern).lower())
        nearest, most = "", 0
        for name, path in reversed(list(streams.items())):
            for drawing, _ in _drawings(name, path):
                if drawing.strip() and (shared := sum(word in drawing.lower() for word in words)) >= most:
                    nearest, most = drawing.strip(), shared
        return f"The {'nearest' if most else 'last'} is: {nearest}" if nearest else "Nothing was printed there"

    def _value(self, match: _Match, shown: str | None) -> float:
        number, quoted = match.number, f"The line is: {match.line}"
        if _NO_NUMBER.fullmatch(number):
            raise Invalid(f"`{number}` is no number, and the program printed that for it. {quoted}")
        if match.is_outdated:
            raise Invalid(
                "its pattern matches only an earlier state of a progress bar; let the program keep to one unit. "
                f"The bar ends as: {match.drawn_over_by}"
            )
        if rest := self._cut_off(match):
            raise Invalid(
                f"its pattern takes `{number}` and leaves out the `{rest}` beside it; widen the group if that is "
                f"part of the number, or else write it beside the group. {quoted}"
            )
        if not (found := readings(number + _exponent(match))):
            raise Invalid(f"`{number}` is no number; let the pattern's group hold the number alone. {quoted}")
        if self.decimal and self.decimal not in found:
            raise Invalid(f"`{number}` is no number with a decimal {self.decimal}; correct `decimal`. {quoted}")
        if len(set(found.values())) == 1:
            return next(iter(found.values()))
        if mark := shown or self._only_mark(match):
            return found[mark]
        raise Invalid(
            f"`{number}` is ambiguous; add `decimal: point` to read {found['point']:g}, "
            f"or `decimal: comma` to read {found['comma']:g}. {quoted}"
        )

    def _only_mark(self, match: _Match) -> str | None:
        """Whoever writes a group that takes points and no commas expects decimal points."""
        line, (start, end) = match.found.string, match.found.span(1)
        swapped = line[:start] + line[start:end].replace(".", ",") + line[end:]
        again = re.compile(self.pattern).match(swapped, match.found.start())
        return None if again and again.span(1) == (start, end) else "point"

    def _cut_off(self, match: _Match) -> str:
        """What lies beside the group and looks like more of the number, unless the pattern spells it out there."""
        number, line = match.number, match.found.string
        start = line.index(number, match.found.start(1))
        before, after = line[max(start - 8, 0) : start], line[start + len(number) :][:8]
        # Only a group of three digits can follow a space within a number.
        ahead = r"\d|\d[.,:hm]|\d[eE][-+]?|(?<![\w-])[-\u2212]|(?<![\w.])\."
        ahead += rf"|(?<![\d.,])\d{{1,3}}[{_SPACERS}]" if re.match(r"\d{3}(?!\d)", number) else ""
        behind = r"\d+|[.,:]\d+|[hm]\d[\d.]*[ms]"
        behind += (
            rf"|[{_SPACERS}]\d{{3}}(?!\d)" if re.fullmatch(rf"[-+]?\d{{1,3}}([{_SPACERS}]\d{{3}})*", number) else ""
        )
        rest = re.search(f"(?:{ahead})$", before)
        if rest and not re.search(rf"{_spelled(rest[0][-1])}(?:[+*]|\{{[\d,]+\}})?\((?!\?[:=!<])", self.pattern):
            return rest[0]
        is_open = match.found.end() == match.found.end(1)
        rest = re.match(behind, after) or (_MULTIPLIER.match(after) if is_open else None)
        return rest[0] if rest and not re.search(rf"\)(?:\(\?[:=])?{_spelled(rest[0][0])}", self.pattern) else ""


def _no_numbers(pattern: re.Pattern[str], line: str) -> list[_Match]:
    """A pattern for digits passes over a NaN, and an earlier match would then stand in for it."""
    found = []
    for word in _NO_NUMBER.finditer(line):
        for digits in ("1", "1.11"):
            tried = pattern.finditer(line[: word.start()] + digits + line[word.end() :])
            if any(match.start(1) == word.start() for match in tried):
                found.append(_Match(word[0], word, False))
                break
    return found


def _spelled(character: str) -> str:
    """Finds the character in a pattern. A digit never counts, and a bare point there means anything."""
    if character.isspace():
        return rf"(?:{character}|\\s)"
    return "(?!)" if character.isdigit() else r"\\\." if character == "." else rf"\\?{re.escape(character)}"


def _exponent(match: _Match) -> str:
    """Python and C switch to one by themselves, so a pattern need not foresee it."""
    found = re.compile(r"[eE][-+]?\d+").match(match.found.string, match.found.end(1))
    return found[0] if found else ""


def _drawings(stream: str, path: Path) -> Iterator[tuple[str, bool]]:
    """Each state of each line, and whether it is the line's last."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as log:
        for piece in iter(partial(log.readline, _LONGEST_LINE + 1), ""):
            if len(piece) > _LONGEST_LINE:
                raise Invalid(f"a line of {stream} is over {_LONGEST_LINE >> 20} MiB long; break it, or set `stream`")
            *earlier, last = plain_text(piece.rstrip("\r\n")).split("\r")
            yield from ((drawing, False) for drawing in earlier)
            yield last, piece.endswith("\n")
