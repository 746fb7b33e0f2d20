"""Measures `rankwise check` beside pyflakes and TorchFix. Run it as `python -m tools.speed`."""
