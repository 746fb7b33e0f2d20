"""Sources of evidence. Each turns what it can learn of a job into the same snapshots."""
