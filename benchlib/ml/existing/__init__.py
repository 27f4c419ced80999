"""Shards that the user already has: where they lie, what their rows hold, and how a row is recognised."""
