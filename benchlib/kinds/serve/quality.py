"""How many of the user's questions the server answers rightly."""

import re
import unicodedata
from statistics import fmean

from benchlib.core.contracts import Invalid
from benchlib.core.settings import Settings
from benchlib.core.tasks import REACHED, Outcome
from benchlib.kinds.serve.checks import losses
from benchlib.kinds.serve.replies import Reply

# A number is one word with its sign and its decimals, so that 4 is found in neither -4 nor 4.5.
# Chinese and Japanese have no spaces, so each of their characters is a word.
_WORD = re.compile(r"(?<!\w)-?\d+(?:[.,]\d+)*(?![a-z\d])|[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
# Some chat templates end the prompt with the opening tag, so that the reply has only the closing one.
_REASONING = re.compile(r"^.*</think>|<think>.*", re.DOTALL)
_LETTER_BY_CHANCE = (
    "some replies hold their one-letter answer among other words, perhaps by chance; set `quality_metric: exact_match`"
)


def add_quality(replies: list[Reply], settings: Settings, outcome: Outcome) -> None:
    if lost := losses(replies, "questions"):
        raise Invalid(lost)
    marks = [mark(reply.answer, reply.exchange.prompt.answers) for reply in replies]
    outcome.metrics |= {name: fmean(marked[name] for marked in marks) for name in marks[0]}
    outcome.checks.append("answers")
    if any(reply.finish_reason == "length" and not its["accuracy"] for reply, its in zip(replies, marks, strict=True)):
        outcome.warnings.append("some wrong answers ended at their limit; give the questions more `output_tokens`")
    name, target = settings["quality_metric"], settings["quality"]
    if name == "accuracy" and any(map(_may_be_chance, replies)):
        outcome.warnings.append(_LETTER_BY_CHANCE)
    if target:
        outcome.metrics[REACHED] = int(outcome.metrics[name] >= target)
    if target and not outcome.metrics[REACHED]:
        outcome.reason = f"missed the target of {target:g}: its {name} is {outcome.metrics[name]:.4g}"


def _may_be_chance(reply: Reply) -> bool:
    """The answer A is found in "B is a good choice"."""
    letters = tuple(answer for answer in reply.exchange.prompt.answers if re.fullmatch("[a-z]", _words(answer)))
    marks = mark(reply.answer, letters)
    return marks["accuracy"] and not marks["exact_match"]


def mark(reply: str, answers: tuple[str, ...]) -> dict[str, bool]:
    said, right = _words(_REASONING.sub("", reply)), list(map(_words, answers))
    return {"accuracy": any(f" {answer} " in f" {said} " for answer in right), "exact_match": said in right}


def _words(text: str) -> str:
    """A text that has none, such as `>=`, stands for itself."""
    plain = _THOUSANDS.sub("", unicodedata.normalize("NFKC", text).casefold().replace("\N{MINUS SIGN}", "-"))
    return " ".join(_WORD.findall(plain) or plain.split())
