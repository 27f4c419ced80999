"""What a spec can measure. Each module defines COMPONENT, a Kind."""
