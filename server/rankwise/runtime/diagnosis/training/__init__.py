"""Compares the readings of `--verify` across ranks and steps, and finds what is wrong with the training."""
