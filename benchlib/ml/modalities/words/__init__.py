"""Lines of words, on which a language model's step is timed."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from benchlib.core.contracts import Unsupported
from benchlib.ml.contracts.converted import Converted
from benchlib.ml.modalities import Modality, Pairs

_END_OF_LINE = "<eos>"


class Words(Modality):
    is_encoded, step_inputs = False, "words"

    def pairs(self, data: Converted, read: Callable[[int], Any], chosen: Sequence[int], shape: Any, most: int) -> Pairs:
        """Words are numbered by frequency, and those beyond the vocabulary share its last number."""
        import numpy as np

        words, length = [word for index in sorted(chosen) for word in (*read(index), _END_OF_LINE)], shape[0]
        if len(words) <= length:
            raise Unsupported(f"the text has {len(words)} words, and a sample needs {length + 1}; name a longer one")
        ranks = {word: min(rank, most - 1) for rank, (word, _) in enumerate(Counter(words).most_common())}
        numbers = np.array([ranks[word] for word in words])
        return (len(words) - 1) // length, lambda index: [numbers[index * length + step :][:length] for step in (0, 1)]


MODALITY = Words()
