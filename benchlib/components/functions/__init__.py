"""What `kind: function` calls. None is built in: each is the user's own, as file.py:name or behind an entry point."""
