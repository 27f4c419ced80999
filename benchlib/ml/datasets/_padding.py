"""Finding the padding in token files, which do not say that they have any.

Text repeats tokens too, as spaces in code do. Only padding's runs all end, or all begin, on a regular grid of rows.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

_SHORTEST_RUN, _SHORTEST_ROW = 4, 8
_FEWEST_TO_SHOW_A_ROW, _CANDIDATES = 3, 3


class Padding(NamedTuple):
    token: int
    # The length of the padded rows. With 0, the token is padding wherever it stands.
    row: int = 0
    is_leading: bool = False

    def marks(self, tokens: Any, start: int) -> Any:
        """For the tokens from that place in their file. One that stands alone within a row may end a document."""
        is_pad = tokens == self.token
        if not self.row:
            return is_pad
        is_edge = (np.arange(start, start + len(tokens)) + (not self.is_leading)) % self.row == 0
        around = np.pad(is_pad, 1)
        return is_pad & (is_edge | around[:-2] | around[2:])


def runs_in(tokens: Any, start: int, is_last: bool) -> Any:
    """The token, start and end of each run in this part of a file, without those that the part's borders may cut."""
    borders = np.flatnonzero(np.concatenate([[True], tokens[1:] != tokens[:-1], [True]]))
    starts, ends = borders[:-1], borders[1:]
    is_whole = ((starts > 0) | (start == 0)) & ((ends < len(tokens)) | is_last) & (len(starts) > 1)
    kept = is_whole & (ends - starts >= _SHORTEST_RUN)
    return np.stack([tokens[starts[kept]].astype(np.int64), starts[kept] + start, ends[kept] + start], 1)


def find_padding(parts: Iterable[Any], likely_rows: Iterable[int]) -> Padding | None:
    """From the parts' runs. Where those are too few to show a row's length, it must be one of the likely ones."""
    runs, likely = np.concatenate(list(parts)), list(likely_rows)
    tokens, which = np.unique(runs[:, 0], return_inverse=True)
    for token in tokens[np.argsort(-np.bincount(which, runs[:, 2] - runs[:, 1]), kind="stable")[:_CANDIDATES]]:
        _, starts, ends = runs[runs[:, 0] == token].T
        for aligned, others, is_leading in ((ends, starts, False), (starts, ends, True)):
            grid = int(np.gcd.reduce(aligned))
            shown = [grid] if len(np.unique(aligned)) >= _FEWEST_TO_SHOW_A_ROW else []
            for row in (*likely, *shown):
                if row >= _SHORTEST_ROW and grid % row == 0 and (others % row).any():
                    return Padding(int(token), row, is_leading)
    return None
