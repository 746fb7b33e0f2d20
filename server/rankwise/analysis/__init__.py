"""Follows a program on several ranks at once and records facts. Knows nothing about rules or fixes."""
