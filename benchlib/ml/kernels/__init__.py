"""What `kind: kernel` times. Each module defines COMPONENT, a Kernel, and imports torch only in build()."""
