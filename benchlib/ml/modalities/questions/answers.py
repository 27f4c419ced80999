"""SQuAD 1.1's two scores of an answer's text."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def score_answers(given: Sequence[str], accepted: Sequence[Sequence[str]]) -> dict[str, float]:
    """Means over the questions, each judged by the accepted answer that suits it best."""
    pairs = [(_words(answer), list(map(_words, truths))) for answer, truths in zip(given, accepted, strict=True)]
    return {
        "f1": fmean(max(_f1(words, truth) for truth in truths) for words, truths in pairs),
        "exact_match": fmean(words in truths for words, truths in pairs),
    }


def _words(text: str) -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split()


def _f1(words: list[str], truth: list[str]) -> float:
    shared = (Counter(words) & Counter(truth)).total()
    return 2 * shared / (len(words) + len(truth)) if shared else 0.0  # unlike in SQuAD 2.0, even if both are empty
