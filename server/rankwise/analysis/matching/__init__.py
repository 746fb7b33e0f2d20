"""Compares the ranks' sequences of collectives."""
