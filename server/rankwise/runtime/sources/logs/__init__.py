"""Reads a job's logs: `lines` cleans them, `events` finds what happened, `attempts` picks the last run, and `ranks`
makes snapshots of it."""
