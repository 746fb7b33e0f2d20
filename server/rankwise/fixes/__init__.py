"""Syntax-aware edits. Rules decide whether a fix is right; this package knows how to write it."""
