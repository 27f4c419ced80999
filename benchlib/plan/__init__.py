"""Stage 2: configurations become keyed trials, either cached or to run."""
