"""Altair charts. `catalog` says which of them a spec gets."""
