"""The terminal. It is apart from `common`, since `check` does without rich."""

from rich.console import Console

_UNFOLDED_WIDTH = 240


def plain_console(stderr: bool = False) -> Console:
    """Users' text is printed as it is, and a table that goes to a file is not folded."""
    console = Console(stderr=stderr, highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = _UNFOLDED_WIDTH
    return console
