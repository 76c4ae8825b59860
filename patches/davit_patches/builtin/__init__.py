"""Davit's own patches, one to a file. The catalog finds them; nothing imports them by name."""
