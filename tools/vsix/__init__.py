"""Builds the VSIX: `python -m tools.vsix [--target PLATFORM]`."""
