"""What runs a training step. Each module defines COMPONENT, a Framework, and imports its library only in open()."""
