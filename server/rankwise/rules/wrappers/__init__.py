"""Models inside DDP and its kin."""
