"""How a dataset lies on disk. Each module defines COMPONENT, a Format."""
