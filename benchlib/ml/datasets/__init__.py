"""Built-in datasets. Each module defines COMPONENT, a Dataset."""
