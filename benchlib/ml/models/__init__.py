"""What trains or answers. Each module defines COMPONENT, a Model, and imports torch only in build()."""
