"""The sorts of data, a folder for each."""
