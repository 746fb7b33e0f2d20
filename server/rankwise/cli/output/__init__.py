"""The forms in which `rankwise check` prints findings: one module each."""
