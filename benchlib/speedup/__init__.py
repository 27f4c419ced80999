"""`benchlib speedup`: from the split of a script's step to edits that are proven to help, through runs of specs."""
