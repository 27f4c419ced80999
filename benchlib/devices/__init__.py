"""What a trial runs on, a folder for each."""
