"""Rankwise finds, fixes and debugs what breaks PyTorch training on several GPUs."""

__version__ = "0.1.0"
