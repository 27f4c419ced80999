"""Optimizers. Each module defines COMPONENT, an Optimizer, and imports torch only in build()."""
