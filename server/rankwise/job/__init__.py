"""Starts a launcher, knows its ranks, and explains hangs and failures. Knows nothing of DAP or debugpy."""
