"""What the trials that compute with torch share."""
