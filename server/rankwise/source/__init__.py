"""Bytes and notebooks to syntax trees, with positions. Knows nothing about ranks."""
