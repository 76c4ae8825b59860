"""Read, merge and validate the values."""
