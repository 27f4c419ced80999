"""From a dataset to each library's format."""
