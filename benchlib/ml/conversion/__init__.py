"""Reading a dataset once, and writing it in a format."""
