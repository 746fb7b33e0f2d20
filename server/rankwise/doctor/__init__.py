"""Checks of the machine, each with its remedy."""
