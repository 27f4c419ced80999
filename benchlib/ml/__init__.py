"""What the ML kinds share. Commands, functions and servers need none of it."""
