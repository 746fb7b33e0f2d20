"""Parameters that get no gradient, get it on some ranks only, or get it twice."""
