"""What consumes the batches. Each module defines COMPONENT, a Model, and imports torch only in build()."""
