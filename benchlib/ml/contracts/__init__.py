"""What the ML components promise one another, and the kinds that use them."""
