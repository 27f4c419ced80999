"""Rivals that are alive together and take turns, so that they meet the same machine."""
