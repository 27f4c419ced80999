"""What the kinds' trials share: clocks, ranks, and the guard on memory."""
