"""Data-loading libraries. Each module defines COMPONENT, a Loader, and imports its library only in open()."""
