"""Pure definitions and arithmetic: no I/O."""
