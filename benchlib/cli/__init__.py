"""The benchlib command."""
