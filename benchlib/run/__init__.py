"""Stage 3: conversions and trials run in fresh processes and leave records."""
