"""What `step` and `kernel` share."""
