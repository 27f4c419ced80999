"""Our CSV files as pandas frames. pandas' own reader would take the label 2.10 for 2.1, and `none` or NA for a gap."""

import pandas as pd

_TEXT = {"trial", "configuration", "other", "reason", "note", "verdict", "host"}


def frame_of(rows: list[dict[str, str]]) -> pd.DataFrame:
    texts = pd.DataFrame(rows, dtype=object)
    return pd.DataFrame({name: _typed(str(name), cells.mask(cells == "")) for name, cells in texts.items()})


def _typed(name: str, cells: "pd.Series[str]") -> "pd.Series[float] | pd.Series[str] | pd.Series[bool]":
    """Numbers only where that loses nothing of what was written."""
    if name in _TEXT:
        return cells
    if cells.isin(["true", "false"]).all():
        return cells == "true"
    numbers = pd.to_numeric(cells, errors="coerce")
    pairs = zip(cells.dropna(), numbers[cells.notna()], strict=True)
    return numbers if all(text in (f"{value:.12g}", f"{value:.0f}", str(value)) for text, value in pairs) else cells
