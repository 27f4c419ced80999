"""What can be plugged in, a folder for each family, and how it is found."""
