"""Starting a task's process, and leaving nothing of it."""
