"""Misuses of accelerate."""
