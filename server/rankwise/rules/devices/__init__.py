"""Ranks that end up on the wrong GPU."""
